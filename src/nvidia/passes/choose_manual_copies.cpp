#include <algorithm>
#include <utility>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/row_copy.h"
#include "ir/visit.h"
#include "nvidia/ops/manual_ops.h"
#include "nvidia/passes/passes.h"
#include "nvidia/passes/tma_transfers.h"
#include "support/math.h"

namespace tileweave::nvidia {
namespace {

using ir::CopyGroupOp;
using ir::MbarrierOp;

constexpr int64_t kBulkGranuleBytes = 16;

/// Whether the region is one aligned run of memory. Part of a swizzled matrix never counts as one.
bool is_one_piece(const Region& region, const layout::MemoryLayout& layout, const arith::Facts& facts) {
  const std::vector<int64_t> shape = constants_of(region.buffer->shape);
  const std::vector<int64_t> tile = constants_of(region.extents);
  const int rank = region.buffer->rank();
  const int first_whole = std::min(region.axes.front() + 1, layout.swizzle_bytes() != 0 ? rank - 2 : rank);
  const int64_t granule = std::max<int64_t>(kBulkGranuleBytes / region.buffer->dtype.bytes(), 1);
  return std::equal(tile.begin() + first_whole, tile.end(), shape.begin() + first_whole) &&
         product(tile) % granule == 0 && facts.divides(granule, layout.offset(region.origin));
}

/// `global` with a first column that is known to suit TMA, if only a check as the kernel runs can tell. That goes into
/// `checks`.
Region with_checked_column(Region global, DType stored, const Location& at, const Site& site, Block& checks) {
  const int step =
      stored.is_unpacked() ? kUnpackedRow : std::max(static_cast<int>(kBulkGranuleBytes) * 8 / stored.bits(), 1);
  if (global.origin.empty()) return global;
  Expr& column = global.origin.back();
  const Expr is_aligned = equals(column % step, 0);
  if (site.facts.divides(step, column) || site.facts.proves(logical_not(is_aligned))) return global;
  checks.emplace_back(at, ir::Assert{is_aligned, format("TMA must start at a multiple of {} columns of `{}`", step,
                                                        global.buffer->name)});
  column = column / step * step;
  return global;
}

class CopyChooser {
 public:
  explicit CopyChooser(CompilationUnit& unit) : unit_(unit) {}

  /// Picks instructions, and notes what `complete` needs to know.
  std::optional<Block> choose(const Stmt& stmt, const Site& site) {
    const Location& at = stmt.location();
    if (const auto* copy = stmt.as<ir::PeerCopy>()) return choose_for_peer(*copy, at, site);
    if (const auto* copy = stmt.as<ir::TmaCopy>()) {
      const Region& shared = copy->is_store() ? copy->src : copy->dst;
      has_tma_ = true;
      if (copy->is_store()) stored_.emplace(shared.buffer, site.threads);
      Block block;
      const Region global =
          with_checked_column(copy->is_store() ? copy->dst : copy->src, shared.buffer->dtype, at, site, block);
      const TmaTransfer transfer =
          require_tma(global, shared, unit_.memory_layout(shared.buffer), site.facts, unit_.alignment, at);
      block.emplace_back(at, BoxedTmaCopy{transfer, {stmt}});
      return block;
    }
    if (const auto* copy = stmt.as<ir::TmaRowCopy>()) {
      Block block = check_row_copy(*copy, at, site);
      block.push_back(stmt);
      return block;
    }
    if (stmt.is<ir::AsyncTileCopy>() || stmt.is<ir::AsyncRunCopy>()) {
      for (const ir::Access& access : effects_of(stmt).accesses) {
        if (access.writes()) loaded_.emplace(access.region.buffer, site.threads);
      }
    }
    if (const auto* copy = stmt.as<ir::AsyncRunCopy>()) demand_alignment(*copy, at, site);
    if (const auto* copy = stmt.as<ir::AsyncTileCopy>())
      return Block{{at, ir::AsyncTileCopy{{{at, ir::AsyncCopies{copy->body}}}}}};
    if (const auto* op = stmt.as<MbarrierOp>()) {
      if (op->block) signalled_by_peers_.insert(op->barrier.buffer);
      if (op->kind == MbarrierOp::Kind::ArriveAfterCopies) signalled_by_copies_.insert(op->barrier.buffer);
    }
    return std::nullopt;
  }

  void survey(const Block& body) {
    const ir::Effects effects = effects_of(body);
    for (const ir::Access& access : effects.accesses) {
      const Buffer& buffer = access.region.buffer;
      // Blocks may hand each other data through any tensor that the kernel both writes and reads.
      if (buffer->scope == Scope::Global && access.kind == ir::Access::Kind::Read && unit_.kernel.cluster)
        peers_exchange_ = peers_exchange_ || analysis::may_be_written(buffer, effects, unit_.kernel);
    }
    ir::walk(body, [&](const Stmt& stmt) {
      if (const auto* gemm = stmt.as<ir::Gemm>()) read_asynchronously_.insert({gemm->a.buffer, gemm->b.buffer});
      if (const auto* copy = stmt.as<ir::Copy>(); copy != nullptr && copy->dst.buffer->scope == Scope::Global)
        read_asynchronously_.insert(copy->src.buffer);
    });
    for (const ir::Access& access : effects.accesses) {
      if (access.async_proxy) read_asynchronously_.insert(access.region.buffer);
    }
  }

  /// Tells each wait what it waits for.
  std::optional<Block> complete(const Stmt& stmt, const Site& site) const {
    const Location& at = stmt.location();
    if (const auto* group = stmt.as<CopyGroupOp>(); group != nullptr && group->waits()) {
      CopyGroupOp wait = *group;
      for (const auto& [buffer, threads] : wait.kind == CopyGroupOp::Kind::AwaitLoads ? loaded_ : stored_) {
        if (threads.overlaps(site.threads)) wait.buffers.push_back(buffer);
      }
      return Block{{at, wait}};
    }
    if (const auto* original = stmt.as<MbarrierOp>()) {
      MbarrierOp op = *original;
      const bool waits = op.kind == MbarrierOp::Kind::Wait;
      const bool for_peers = waits && signalled_by_peers_.contains(op.barrier.buffer);
      const bool for_copies = waits && signalled_by_copies_.contains(op.barrier.buffer);
      op.orders_cluster = peers_exchange_ && (op.block || for_peers);
      const auto needs_fence = [&](const auto& entry) { return read_asynchronously_.contains(entry.first); };
      const bool copies_need_fence = for_copies && std::ranges::any_of(loaded_, needs_fence);
      return fenced_if(copies_need_fence || (for_peers && peer_stores_need_fence()), {at, op});
    }
    if (const auto* barrier = stmt.as<ir::ClusterBarrier>())
      return fenced_if(barrier->kind >= ir::ClusterBarrier::Kind::Wait && peer_stores_need_fence(), stmt);
    if (has_tma_ && receives_signal(stmt)) return Block{stmt, {at, GlobalProxyFence{}}};
    return std::nullopt;
  }

 private:
  using Uses = std::set<std::pair<Buffer, layout::ThreadRange>>;

  Block choose_for_peer(ir::PeerCopy copy, const Location& at, const Site& site) {
    if (copy.barrier && can_go_in_bulk(copy, site)) {
      copy.in_bulk = true;
      return {{at, copy}};
    }
    peers_exchange_ = true;
    stored_by_peers_.insert(copy.dst.buffer);
    if (!copy.barrier) return {{at, copy}};
    signalled_by_peers_.insert(copy.barrier.buffer);
    const MbarrierOp arrival{.barrier = std::exchange(copy.barrier, {}), .block = copy.block};
    return {{at, copy}, {at, ir::OneThread{{{at, arrival}}, true}}};
  }

  bool can_go_in_bulk(const ir::PeerCopy& copy, const Site& site) const {
    const layout::MemoryLayout from = unit_.memory_layout(copy.src.buffer);
    const layout::MemoryLayout to = unit_.memory_layout(copy.dst.buffer);
    return from.swizzle_bytes() == to.swizzle_bytes() && is_one_piece(copy.src, from, site.facts) &&
           is_one_piece(copy.dst, to, site.facts);
  }

  /// Returns what has to be checked as the kernel runs.
  Block check_row_copy(const ir::TmaRowCopy& copy, const Location& at, const Site& site) {
    has_tma_ = true;
    if (!copy.barrier) stored_.emplace(copy.tile, site.threads);
    const Expr& width = copy.tile->shape[1];
    Block checks;
    const Region global =
        with_checked_column({copy.tensor, {0, copy.column}, {1, width}, {0, 1}}, copy.tile->dtype, at, site, checks);
    const TmaTransfer row = require_tma(global, {copy.tile, {0, 0}, {1, width}, {0, 1}}, unit_.memory_layout(copy.tile),
                                        site.facts, unit_.alignment, at);
    if (!is_int(width, row.box.back()))
      throw CompileError(at, "the rows of `{}` have {} elements, and TMA moves {} at once", copy.tile->name, width,
                         row.box.back());
    return checks;
  }

  void demand_alignment(const ir::AsyncRunCopy& copy, const Location& at, const Site& site) {
    const Buffer& tensor = copy.src.buffer;
    const int64_t bytes = tensor->dtype.bytes(copy.src.extents.back()->int_value);
    if (!unit_.alignment.is_launch_tensor(tensor) || unit_.alignment.demand_aligned_rows(tensor, bytes, site.facts))
      return;
    throw CompileError(at, "T.ptx_cp_async needs the rows of `{}` to be contiguous, and a multiple of {} bytes apart",
                       tensor->name, bytes);
  }

  bool peer_stores_need_fence() const {
    return std::ranges::any_of(stored_by_peers_,
                               [&](const Buffer& buffer) { return read_asynchronously_.contains(buffer); });
  }

  /// The writer cannot fence data that lands later or elsewhere, so whoever waits for it does.
  static Block fenced_if(bool needed, const Stmt& wait) {
    return needed ? Block{wait, {wait.location(), ir::AsyncProxyFence{}}} : Block{wait};
  }

  CompilationUnit& unit_;
  Uses loaded_, stored_;  // By cp.async, and by TMA.
  std::set<Buffer> signalled_by_peers_, signalled_by_copies_;
  std::set<Buffer> stored_by_peers_, read_asynchronously_;
  bool peers_exchange_ = false;  // By ordinary stores.
  bool has_tma_ = false;
};

}  // namespace

void choose_manual_copies(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  const ir::Effects effects = effects_of(body);
  if (!effects.synchronizes && !effects.opaque) return;
  CopyChooser chooser(unit);
  const Site start = Site::at_start(unit);
  body = rewrite(body, start, [&](const Stmt& stmt, const Site& site) { return chooser.choose(stmt, site); });
  chooser.survey(body);
  body = rewrite(body, start, [&](const Stmt& stmt, const Site& site) { return chooser.complete(stmt, site); });
}

}  // namespace tileweave::nvidia
