#include <algorithm>
#include <set>

#include "ir/cluster.h"
#include "ir/control.h"
#include "ir/launch_control_ops.h"
#include "ir/manual_ops.h"
#include "ir/row_copy.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/passes/passes.h"
#include "nvidia/passes/tensor_gemms.h"
#include "nvidia/passes/tensor_moves.h"

namespace tileweave::nvidia {
namespace {

using layout::kWarpSize;

bool uses_tensor_cores(const Stmt& stmt) {
  return stmt.is<ir::TensorMemoryInit>() || stmt.is<ir::TensorMemoryEnd>() || stmt.is<ir::AsyncGemm>() ||
         stmt.is<ir::FactorCopy>() || stmt.is<ir::GemmCommit>() || stmt.is<ir::TensorMemoryFence>();
}

void check_target(const ir::Kernel& kernel, const target::Target& target) {
  ir::walk(kernel.body, [&](const Stmt& stmt) {
    if (uses_tensor_cores(stmt) && !target.has.tcgen05)
      throw CompileError(stmt.location(), "{} has no tensor memory", target.arch)
          .help("it needs sm_100, sm_103 or sm_110");
    // Gathers came with cluster launch control, and scatters with tensor memory.
    if (const auto* copy = stmt.as<ir::TmaRowCopy>();
        copy != nullptr && !(copy->barrier ? target.has.launch_control : target.has.tcgen05))
      throw CompileError(stmt.location(), "TMA on {} cannot {} rows", target.arch,
                         copy->barrier ? "gather" : "scatter");
    if (!stmt.is<ir::CancelCluster>() && !stmt.is<ir::CancelQuery>()) return;
    if (!target.has.launch_control)
      throw CompileError(stmt.location(), "cluster launch control needs sm_100 or later, and the target is {}",
                         target.arch);
    if (kernel.block_order.panel > 1) throw CompileError(stmt.location(), "T.use_swizzle cannot follow a cancellation");
  });
}

bool is_paired(const Stmt& stmt) {
  if (const auto* commit = stmt.as<ir::GemmCommit>()) return commit->paired;
  if (const auto* copy = stmt.as<ir::FactorCopy>()) return copy->paired;
  return stmt.is<ir::AsyncGemm>() && stmt.as<ir::AsyncGemm>()->paired;
}

/// Those that TMA loads complete on, and that threads arrive on in the first block.
std::vector<Buffer> find_common_barriers(const Block& body) {
  std::set<Buffer> loaded, gathered;
  ir::walk(body, [&](const Stmt& stmt) {
    if (const auto* copy = stmt.as<ir::TmaCopy>(); copy != nullptr && copy->barrier)
      loaded.insert(copy->barrier.buffer);
    if (const auto* op = stmt.as<ir::MbarrierOp>(); op != nullptr && op->block && is_int(op->block, 0))
      gathered.insert(op->barrier.buffer);
  });
  std::erase_if(loaded, [&](const Buffer& barriers) { return !gathered.contains(barriers); });
  return {loaded.begin(), loaded.end()};
}

/// `ended` are the tiles that the statements ahead of `block` have given up.
void check_lifetimes(const Block& block, std::set<Buffer> ended) {
  for (const Stmt& stmt : block) {
    for (const Buffer& buffer : ir::buffers_of({without_blocks(stmt)})) {
      if (ended.contains(storage_of(buffer)))
        throw CompileError(stmt.location(), "`{}` has been deallocated", buffer->name);
    }
    if (const auto* end = stmt.as<ir::TensorMemoryEnd>()) ended.insert(end->tile);
    for_each_block(stmt, [&](const Block& nested) { check_lifetimes(nested, ended); });
  }
}

Block without_ends(const Block& block) {
  return ir::rewrite(
      block, [](const Stmt& stmt) { return stmt.is<ir::TensorMemoryEnd>() ? std::optional(Block()) : std::nullopt; });
}

void check_unpacked_operands(const Stmt& stmt) {
  const auto* gemm = stmt.as<ir::Gemm>();
  if (gemm == nullptr || (!gemm->a.buffer->dtype.is_unpacked() && !gemm->b.buffer->dtype.is_unpacked())) return;
  throw CompileError(stmt.location(), "unpacked tiles can only be multiplied into tensor memory, which `{}` is not in",
                     gemm->c.buffer->name)
      .help("allocate it with T.alloc_tmem");
}

class Placer {
 public:
  Placer(CompilationUnit& unit, const target::Target& target)
      : unit_(unit), target_(target), tiles_(unit), paired_(contains(unit.kernel.body, is_paired)) {
    if (paired_) common_barriers_ = find_common_barriers(unit.kernel.body);
  }

  Block place() {
    check_lifetimes(unit_.kernel.body, {});
    const Block body = rewrite(unit_.kernel.body, Site::at_start(unit_),
                               [&](const Stmt& stmt, const Site& site) { return replace(stmt, site); });
    // Only an end that every thread reaches can give the columns back early.
    auto end = body.begin();
    for (size_t held = tiles_.count(); end != body.end() && (held > 0 || tiles_.count() == 0); ++end)
      held -= end->is<ir::TensorMemoryEnd>() ? 1 : 0;
    const Block with_tiles = without_ends({body.begin(), end});
    ir::walk(with_tiles, [&](const Stmt& stmt) { check_leftover(stmt); });
    Block block = framed(with_tiles);
    append(block, without_ends({end, body.end()}));
    return block;
  }

 private:
  std::optional<Block> replace(const Stmt& stmt, const Site& site) {
    const Location& at = stmt.location();
    if (stmt.is<ir::TensorMemoryInit>() || stmt.is<ir::TensorMemoryLayout>()) return Block();
    if (const auto* end = stmt.as<ir::TensorMemoryEnd>(); end != nullptr && !tiles_.holds(end->tile))
      throw CompileError(at, "`{}` is not in tensor memory", end->tile->name);
    if (const auto* copy = stmt.as<ir::Copy>();
        copy != nullptr && (tiles_.holds(copy->src.buffer) || tiles_.holds(copy->dst.buffer)))
      return place_copy(*copy, at, site);
    if (const auto* gemm = stmt.as<ir::Gemm>(); gemm != nullptr && tiles_.holds(gemm->c.buffer))
      return run_gemm({.gemm = *gemm, .is_awaited = true}, at, site);
    if (const auto* gemm = stmt.as<ir::AsyncGemm>())
      return gemm->is_awaited ? run_gemm(*gemm, at, site) : start_gemm(*gemm, at, site);
    if (const auto* copy = stmt.as<ir::FactorCopy>()) return place_factors(*copy, at, site);
    if (const auto* one = stmt.as<ir::OneThread>()) return expect_for_pair(*one, at);
    return std::nullopt;
  }

  void check_leftover(const Stmt& stmt) const {
    if (is_return(stmt)) {
      throw CompileError(stmt.location(), "a thread cannot return early while its block has tensor memory")
          .help("put the rest of the kernel under an `if`");
    }
    for (const Buffer& buffer : ir::buffers_of({without_blocks(stmt)})) {
      if (!tiles_.holds(buffer)) continue;
      throw CompileError(stmt.location(), "`{}` is in tensor memory, which only T.copy and gemms into it can use",
                         buffer->name)
          .help("copy it to or from a fragment");
    }
  }

  void check_pairing(bool paired, const Location& at) const {
    if (paired != paired_) throw CompileError(at, "this needs use_2cta=True, since the kernel has that elsewhere");
  }

  Block place_copy(const ir::Copy& copy, const Location& at, const Site& site) {
    const bool loads = tiles_.holds(copy.src.buffer);
    const Region &cells = loads ? copy.src : copy.dst, &other = loads ? copy.dst : copy.src;
    if (is_stack_of_matrices(cells, at, site))
      return place_each_matrix(copy, cells.extents[cells.axes.front()]->int_value, at, site);
    Block block;
    const CellBox located = tiles_.locate_box(cells, at, site, block);
    const std::vector<Expr> shape = tiles_.has_layout(cells.buffer)
                                        ? cells.tile_shape()
                                        : std::vector(cells.extents.end() - 2, cells.extents.end());
    const Buffer& buffer = other.buffer;
    if (buffer->scope == Scope::Fragment && !tiles_.holds(buffer) && !buffer->view_of && other.is_whole() &&
        other.axes == Region::whole(buffer).axes && equal(buffer->shape, shape) &&
        buffer->dtype == cells.buffer->dtype) {
      append(block, move_cells(located, buffer, !loads, at, site, unit_));
      return block;
    }
    Region staged = Region::whole(unit_.add_temporary(cells.buffer->name + "_tile", cells.buffer->dtype,
                                                      Scope::Fragment, ir::constants_of(shape), at));
    if (cells.axes.size() == 1) staged.axes = {0};  // One column.
    if (!loads) block.emplace_back(at, ir::Copy{other, staged});
    append(block, move_cells(located, staged.buffer, !loads, at, site, unit_));
    const Stmt onward(at, ir::Copy{staged, other});
    if (loads) append(block, replace(onward, site).value_or(Block{onward}));
    return block;
  }

  /// Whether the first axis of `cells` only repeats the others along the columns. Copying those parts one by one takes
  /// fewer registers.
  bool is_stack_of_matrices(const Region& cells, const Location& at, const Site& site) const {
    if (!tiles_.has_layout(cells.buffer)) return cells.axes.size() > 1 && cells.axes.front() < cells.buffer->rank() - 2;
    if (cells.axes.size() <= 2) return false;
    Block unwanted;
    const CellBox box = tiles_.locate_box(cells, at, site, unwanted);
    return std::ranges::count(box.lanes, 0, &layout::Digit::axis) == 0 &&
           (box.run.empty() || box.run.front().axis != 0);
  }

  Block place_each_matrix(const ir::Copy& copy, int64_t count, const Location& at, const Site& site) {
    Block block;
    for (int64_t index = 0; index < count; ++index) {
      ir::Copy part = copy;
      for (Region* side : {&part.src, &part.dst}) {
        const int axis = side->axes.front();
        side->origin[axis] = side->origin[axis] + index;
        side->extents[axis] = 1;
        side->axes.erase(side->axes.begin());
      }
      append(block, place_copy(part, at, site));
    }
    return block;
  }

  Block start_gemm(const ir::AsyncGemm& op, const Location& at, const Site& site) {
    check_pairing(op.paired, at);
    Block block;
    ir::TensorMemoryGemm placed = place_gemm(op, at, site, tiles_, unit_, target_, block);
    placed.is_awaited = op.is_awaited;
    unit_.remarks.add(Remark::Kind::Instruction, at, "tcgen05.mma m{}n{}", placed.step_m * (op.paired ? 2 : 1),
                      placed.step_n);
    block.emplace_back(at, std::move(placed));
    return block;
  }

  /// Each such gemm has a barrier of its own, whose phases it counts.
  Block run_gemm(const ir::AsyncGemm& op, const Location& at, const Site& site) {
    const Buffer barriers = unit_.add_temporary(op.gemm.c.buffer->name + "_done", kUInt64, Scope::Shared, {1}, at);
    const Buffer parity = unit_.add_temporary("parity", kInt32, Scope::Local, {}, at);
    append(setup_, {{at, ir::MbarrierInit{barriers, {1}}}, {at, ir::Store{parity, {}, 0}}});
    const Region barrier = Region::element(barriers, {0});
    Block block = start_gemm(op, at, site);
    block.emplace_back(at, ir::GemmCommit{barrier, op.paired});
    if (op.paired) block = {{at, ir::If{is_first_of_pair(), block}}};
    append(block, {{at, ir::MbarrierOp{ir::MbarrierOp::Kind::Wait, barrier, load(parity, {})}},
                   {at, ir::Store{parity, {}, 1 - load(parity, {})}}});
    return block;
  }

  Block place_factors(ir::FactorCopy copy, const Location& at, const Site& site) {
    check_pairing(copy.paired, at);
    const int last = copy.dst.buffer->rank() - 1;
    if (copy.dst.buffer->dtype.bits() != 32 || copy.dst.axes.size() != 2)
      throw CompileError(at, "block scales go to a matrix of 32-bit words, which `{}` is not", copy.dst);
    const layout::MemoryLayout row_major = layout::MemoryLayout::row_major(copy.src.buffer);
    const layout::MemoryLayout& source = unit_.shared_layouts.emplace(copy.src.buffer, row_major).first->second;
    if (source != row_major || !site.facts.divides(4, source.offset(copy.src.origin)))
      throw CompileError(at, "`{}` must be in row-major order, and start at a multiple of 16 bytes", copy.src);
    copy.dst.origin[last] = copy.dst.origin[last] + copy.address;
    copy.dst.extents[last] = copy.src.extents.back() / ir::kFactorChunkWords * ir::kFactorChunkColumns;
    Block block;
    const TensorCells cells = tiles_.locate(copy.dst, at, site, block);
    if (cells.tile_rows != ir::kTensorMemoryLanes)
      throw CompileError(at, "block scales take 128 rows, which `{}` lacks", copy.dst);
    block.emplace_back(at, ir::FactorCopy{copy.src, Region::whole(cells.token), cells.address, copy.paired});
    return block;
  }

  Expr is_first_of_pair() const { return equals(ir::rank_in_cluster(unit_.kernel), 0); }

  /// On a common barrier, the first block expects the bytes of both.
  std::optional<Block> expect_for_pair(const ir::OneThread& one, const Location& at) const {
    const auto* expectation = one.body.empty() ? nullptr : one.body.front().as<ir::MbarrierOp>();
    if (expectation == nullptr || std::ranges::count(common_barriers_, expectation->barrier.buffer) == 0)
      return std::nullopt;
    ir::MbarrierOp both = *expectation;
    both.operand = both.operand * 2;
    ir::OneThread changed = one;
    changed.body.front() = {at, ir::If{is_first_of_pair(), {{at, both}}}};
    return Block{{at, changed}};
  }

  /// `body`, between the allocation and its end. A pair meets at both, since each block uses the other's.
  Block framed(const Block& body) {
    const Location& at = unit_.kernel.at;
    if (unit_.threads().count < kWarpSize) throw CompileError(at, "tensor memory needs a block of at least 32 threads");
    const Buffer slot = unit_.add_temporary("tensor_memory_address", kInt32, Scope::Shared, {1}, at);
    const Stmt meet = paired_ ? Stmt(at, ir::ClusterBarrier{}) : Stmt(at, ir::SyncThreads{});
    Block block = setup_;
    append(block, {{at, ir::TensorMemoryAllocation{slot, {}, tiles_.columns(), paired_, common_barriers_}},
                   {at, ir::TensorMemoryFence{false}},
                   meet,
                   {at, ir::Let{tiles_.base, load(slot, {0})}}});
    append(block, body);
    append(block, {meet, {at, ir::TensorMemoryAllocation{slot, tiles_.base, tiles_.columns(), paired_}}});
    return block;
  }

  CompilationUnit& unit_;
  const target::Target& target_;
  TensorTiles tiles_;
  bool paired_;
  std::vector<Buffer> common_barriers_;
  Block setup_;
};

}  // namespace

void place_tensor_memory(CompilationUnit& unit, const Setup& setup) {
  check_target(unit.kernel, setup.target);
  if (contains(unit.kernel.body, uses_tensor_cores)) unit.kernel.body = Placer(unit, setup.target).place();
  ir::walk(unit.kernel.body, check_unpacked_operands);
}

}  // namespace tileweave::nvidia
