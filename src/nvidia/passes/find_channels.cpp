#include "nvidia/passes/find_channels.h"

#include <algorithm>
#include <span>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/passes/tma_transfers.h"
#include "passes/schedule/pipelining.h"

namespace tileweave::nvidia {
namespace {

int64_t count_accesses(const ir::Effects& effects, const Buffer& buffer) {
  return std::ranges::count_if(effects.accesses,
                               [&](const ir::Access& access) { return storage_of(access.region.buffer) == buffer; });
}

bool only_tensor_cores_read(const Stmt& stmt, const Buffer& buffer) {
  const ir::Effects effects = effects_of(stmt);
  return std::ranges::all_of(
      effects.accesses, [&](const ir::Access& access) { return access.region.buffer != buffer || access.async_proxy; });
}

/// The statements that move data in a fill: itself, or the pieces of an `AssembleTile`.
Block pieces_of(const Stmt& fill) {
  if (!fill.is<ir::AssembleTile>()) return {fill};
  Block pieces;
  ir::walk(fill.as<ir::AssembleTile>()->body, [&](const Stmt& stmt) {
    if (stmt.is_collective()) pieces.push_back(stmt);
  });
  return pieces;
}

/// What a fill reads and writes. Of an `AssembleTile`, the source is that of its first piece.
ir::Copy as_copy(const Stmt& fill) {
  if (const auto* unfold = fill.as<ir::Unfold>()) return {Region::whole(unfold->image), unfold->dst};
  ir::Copy copy = *pieces_of(fill).front().as<ir::Copy>();
  if (fill.is<ir::AssembleTile>()) copy.dst = Region::whole(copy.dst.buffer);
  return copy;
}

using Transfers = std::map<const void*, TmaTransfer>;  // By the identity of a piece.

struct Fill {
  Stmt copy;
  Transfers transfers;
  int block = 0;  // A number for the one that holds it and its readers.
  size_t first_reader = 0, last_reader = 0;

  /// What the producer runs.
  Block loads(const ir::ChannelRef& channel) const {
    const Block body = copy.is<ir::AssembleTile>() ? copy.as<ir::AssembleTile>()->body : Block{copy};
    const std::function<Block(const Block&)> convert = [&](const Block& block) {
      Block result;
      for (const Stmt& stmt : block) {
        const auto transfer = transfers.find(stmt.identity());
        result.push_back(transfer != transfers.end() ? Stmt(stmt.location(), ChannelLoad{channel, transfer->second})
                                                     : unrolled(map_blocks(stmt, convert)));
      }
      return result;
    };
    return convert(body);
  }

  /// So that the loads that find the pieces, such as page numbers, are in flight together.
  static Stmt unrolled(const Stmt& stmt) {
    if (!stmt.is<ir::For>()) return stmt;
    const ir::For& loop = *stmt.as<ir::For>();
    return {stmt.location(), ir::For{loop.var, loop.extent, loop.body, ir::LoopKind::Unrolled}};
  }
};

using Timing = std::vector<std::tuple<int, size_t, size_t>>;

struct Candidate {
  Location at;  // Of a fill.
  std::vector<Fill> fills;
  int64_t accesses = 0;
  int depth = 0;
  layout::ThreadRange consumers;
  bool read_by_lanes = false;

  /// Buffers that agree on this share their barriers.
  Timing timing() const {
    Timing result;
    for (const Fill& fill : fills) result.emplace_back(fill.block, fill.first_reader, fill.last_reader);
    return result;
  }
};

class ChannelFinder {
 public:
  ChannelFinder(const CompilationUnit& unit, const Strategy& strategy, const analysis::Variance& unknown,
                Remarks& remarks)
      : unit_(unit),
        remarks_(remarks),
        strategy_(strategy),
        unknown_(unknown),
        exposed_(analysis::exposed_buffers(unit.kernel.body)),
        communicates_(analysis::synchronizes_beyond_cluster(unit.kernel.body)),
        found_{.alignment = unit.alignment} {
    exposed_.merge(analysis::manually_timed_buffers(unit.kernel.body));
    // Roles that their author has scheduled are left as they are.
    serves_ranges_ = !communicates_ && !contains(unit.kernel.body, &Stmt::is<ir::MbarrierOp>);
  }

  ChannelSet find() && {
    search(unit_.kernel.body, Site::at_start(unit_), 0);
    std::map<Buffer, int64_t> accesses;
    for (const ir::Access& access : effects_of(unit_.kernel.body).accesses)
      ++accesses[storage_of(access.region.buffer)];
    std::erase_if(candidates_, [&](const auto& entry) {
      if (entry.second.accesses == accesses[entry.first]) return false;
      remarks_
          .against(entry.second.at, "TMA")("`{}` is also written otherwise, or read outside this copy's block",
                                           entry.first->name)
          .help("give the copy a buffer of its own");
      return true;
    });
    if (std::ranges::none_of(candidates_, [](const auto& entry) { return entry.second.depth > 0; })) {
      for (const auto& [buffer, candidate] : candidates_)
        remarks_.against(candidate.at,
                         "TMA")("it takes a producer, which only a pipelined loop that TMA can feed is worth");
      return {};
    }

    release_together();
    std::map<Timing, std::shared_ptr<ir::Channel>> by_timing;
    for (auto& [buffer, candidate] : candidates_) {
      std::shared_ptr<ir::Channel>& channel = by_timing[candidate.timing()];
      const int slots = candidate.depth > 0 ? candidate.depth : strategy_.outer_stages;
      if (!channel) found_.assignment.channels.push_back(channel = make_channel(buffer, slots, candidate));
      channel->buffers.push_back(buffer);
      channel->read_by_lanes = channel->read_by_lanes || candidate.read_by_lanes;
      for (const Fill& fill : candidate.fills) {
        found_.assignment.handoffs.emplace(fill.copy.identity(),
                                           passes::Handoff{channel, fill.loads(channel), as_copy(fill.copy).src.buffer,
                                                           fill.first_reader, fill.last_reader});
      }
    }
    return std::move(found_);
  }

 private:
  /// Each release by lanes costs a fence. So rings that they begin to read at once are released at once, as one
  /// channel.
  void release_together() {
    std::map<std::pair<int, size_t>, std::vector<Candidate*>> by_first_reader;
    for (auto& [buffer, candidate] : candidates_) {
      if (candidate.fills.size() == 1 && candidate.depth > 1 && candidate.read_by_lanes)
        by_first_reader[{candidate.fills.front().block, candidate.fills.front().first_reader}].push_back(&candidate);
    }
    for (const auto& [start, rings] : by_first_reader) {
      size_t last = 0;
      for (const Candidate* ring : rings) last = std::max(last, ring->fills.front().last_reader);
      for (Candidate* ring : rings) ring->fills.front().last_reader = last;
    }
  }

  void search(const Block& block, Site site, int depth) {
    const int block_number = blocks_++;
    std::map<Buffer, size_t> last_uses;
    if (std::ranges::any_of(block, fills_shared_tile)) {
      for (size_t position = 0; position < block.size(); ++position) {
        for (const Buffer& buffer : ir::buffers_of({block[position]})) last_uses[buffer] = position;
      }
    }
    for (size_t position = 0; position < block.size(); site.step_over(block[position++])) {
      const Stmt& stmt = block[position];
      if (fills_shared_tile(stmt))
        consider(std::span(block).first(last_uses.at(as_copy(stmt).dst.buffer) + 1), block_number, position, site,
                 depth);
      if (stmt.is<ir::AssembleTile>()) continue;
      const bool splits = unknown_.diverges(stmt) || stmt.is<layout::ThreadScope>();
      if (splits && !(serves_ranges_ && passes::deals_out_warps(stmt, site))) {
        refuse_fills_in(stmt);
        continue;
      }
      int index = 0;
      for_each_block(stmt, [&](const Block& nested) {
        const int own_depth = passes::pipeline_depth(stmt, strategy_);
        search(nested, site.inside(stmt, index++), own_depth > 0 ? own_depth : depth);
      });
    }
  }

  void refuse_fills_in(const Stmt& control) const {
    if (!remarks_.wanted) return;
    for_each_block(control, [&](const Block& nested) {
      ir::walk(nested, [&](const Stmt& stmt) {
        if (fills_shared_tile(stmt))
          remarks_.against(stmt.location(),
                           "TMA")("whether it runs depends on the thread, or on what the kernel computes");
      });
    });
  }

  bool producer_can_do(const Stmt& stmt, const Refusal& refuse) const {
    const ir::Copy copy = as_copy(stmt);
    const Buffer& tensor = copy.src.buffer;
    const Buffer& buffer = copy.dst.buffer;
    bool is_known = true;
    const auto check = [&](const Stmt& part) {
      for_each_expr(part, [&](const Expr& expr) { is_known = is_known && !unknown_.varies(expr); });
    };
    stmt.is<ir::AssembleTile>() ? ir::walk({stmt}, check) : check(stmt);
    for (const Stmt& piece : pieces_of(stmt)) {
      if (!as_copy(piece).allow_tma) return refuse("the copy asks for none");
      if (as_copy(piece).src.buffer != tensor)
        return refuse("the pieces of `{}` come from several tensors", buffer->name);
    }
    if (stmt.is<ir::AssembleTile>() && communicates_)
      return refuse("`{}` is filled in pieces, in a kernel that waits or signals", buffer->name);
    if (!is_known) return refuse("the tile's position depends on the thread, or on what the kernel computes");
    if (unknown_.varies(tensor)) return refuse("the kernel may write `{}`, and the producer runs ahead", tensor->name);
    if (exposed_.contains(buffer))
      return refuse("`{}` has a view, has its address taken, or is timed by hand", buffer->name);
    if (!copy.dst.is_whole())
      return refuse("the copy fills only part of `{}`", buffer->name)
          .help("give the copy a buffer of its own, or fill the rest by copies right beside it");
    if (equal(unit_.safe_value(tensor), ir::constant(tensor->dtype, 0))) return true;
    return refuse("it can pad `{}` only with zeros", tensor->name);
  }

  /// `block` ends with the last use of the buffer.
  void consider(std::span<const Stmt> block, int block_number, size_t position, const Site& site, int depth) {
    const Stmt& fill = block[position];
    const Refusal refuse = remarks_.against(fill.location(), "TMA");
    if (!producer_can_do(fill, refuse)) return;
    if (!producers_.contains(site.threads) &&
        std::ssize(producers_) * layout::kWarpSize == strategy_.producer_threads) {
      refuse("each of the producer's warps serves other threads already");
      return;
    }
    const ir::Copy copy = as_copy(fill);
    const Buffer& buffer = copy.dst.buffer;
    std::vector<size_t> readers;
    int64_t accesses = 0;
    for (size_t later = position + 1; later < block.size(); ++later) {
      const ir::Effects effects = effects_of(block[later]);
      if (effects.writes(buffer)) break;
      // The load must also have ended before anybody may overwrite its source.
      const bool frees_source = readers.empty() && communicates_ &&
                                (analysis::synchronizes_beyond_block({block[later]}) ||
                                 analysis::may_be_written(copy.src.buffer, effects, unit_.kernel));
      if (effects.reads(buffer) || frees_source) readers.push_back(later);
      accesses += count_accesses(effects, buffer);
    }
    // A jump in between would leave the slot held for ever.
    if (accesses == 0 || std::any_of(&block[position], &block[readers.back()] + 1, analysis::escapes)) {
      refuse("`{}` is not read in this block before it is written again or a jump may leave", buffer->name);
      return;
    }
    const std::optional<Transfers> transfers = transfers_for(fill, site, refuse);
    if (!transfers) return;

    Candidate& candidate = candidates_[buffer];
    if (!candidate.fills.empty() && candidate.consumers != site.threads) return;
    producers_.emplace(site.threads, producers_.size() + 1);
    candidate.consumers = site.threads;
    candidate.at = fill.location();
    candidate.fills.push_back({fill, *transfers, block_number, readers.front(), readers.back()});
    candidate.accesses += accesses + std::ssize(*transfers);
    candidate.depth = std::max(candidate.depth, depth);
    for (const size_t reader : readers)
      candidate.read_by_lanes = candidate.read_by_lanes || !only_tensor_cores_read(block[reader], buffer);
  }

  std::optional<Transfers> transfers_for(const Stmt& fill, const Site& site, const Refusal& refuse) {
    const layout::MemoryLayout layout = unit_.memory_layout(as_copy(fill).dst.buffer);
    Transfers transfers;
    walk({fill}, site, [&](const Stmt& stmt, const Site& here) {
      std::optional<TmaTransfer> transfer;
      if (const auto* unfold = stmt.as<ir::Unfold>())
        transfer = tma_transfer_for(*unfold, layout, here.facts, found_.alignment, refuse);
      if (const auto* copy = stmt.as<ir::Copy>())
        transfer = tma_transfer_for(copy->src, copy->dst, layout, here.facts, found_.alignment, refuse);
      if (transfer) transfers.emplace(stmt.identity(), *transfer);
    });
    return transfers.size() == pieces_of(fill).size() ? std::optional(transfers) : std::nullopt;
  }

  std::shared_ptr<ir::Channel> make_channel(const Buffer& first, int slots, const Candidate& candidate) {
    ir::Channel channel =
        ir::make_channel(first->name, slots, candidate.consumers.count / layout::kWarpSize, first->declared_at);
    channel.producer = producers_.at(candidate.consumers);
    // One thread cannot start many small loads as fast as gemms use them up. Issuers need the spare warps more.
    const bool has_spare_warp = strategy_.tensor_columns == 0 &&
                                (std::ssize(producers_) + helpers_) * layout::kWarpSize < strategy_.producer_threads;
    if (candidate.fills.front().copy.is<ir::AssembleTile>() && has_spare_warp)
      channel.producer = static_cast<int>(producers_.size()) + ++helpers_;
    return std::make_shared<ir::Channel>(std::move(channel));
  }

  const CompilationUnit& unit_;
  Remarks& remarks_;
  const Strategy& strategy_;
  const analysis::Variance& unknown_;
  std::set<Buffer> exposed_;
  bool communicates_;
  bool serves_ranges_ = false;
  std::map<layout::ThreadRange, int> producers_;  // Each range of consumers has a role to itself, and its own pace.
  std::map<Buffer, Candidate> candidates_;
  int helpers_ = 0;  // Further roles, each of which fills one channel in pieces.
  int blocks_ = 0;
  ChannelSet found_;
};

}  // namespace

bool fills_shared_tile(const Stmt& stmt) {
  const auto is_copy = [](const Stmt& piece) { return piece.is<ir::Copy>() && fills_shared_tile(piece); };
  if (stmt.is<ir::AssembleTile>()) return std::ranges::all_of(pieces_of(stmt), is_copy);
  if (!stmt.is<ir::Copy>() && !stmt.is<ir::Unfold>()) return false;
  const ir::Copy copy = as_copy(stmt);
  return copy.src.buffer->scope == Scope::Global && copy.dst.buffer->scope == Scope::Shared;
}

ChannelSet find_channels(const CompilationUnit& unit, const Strategy& strategy, const analysis::Variance& unknown,
                         Remarks& remarks) {
  return ChannelFinder(unit, strategy, unknown, remarks).find();
}

}  // namespace tileweave::nvidia
