#include <algorithm>

#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/matrix_ops.h"
#include "ir/visit.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/ops/sparse_metadata.h"
#include "nvidia/passes/cell_budget.h"
#include "nvidia/passes/passes.h"
#include "support/math.h"
#include "target/occupancy.h"

namespace tileweave::nvidia {
namespace {

using ir::Gemm;

/// What each thread is launched with, in a block that has the threads that the strategy reserves for a producer.
int registers_for_gemms(const CompilationUnit& unit, const Setup& setup) {
  const target::Limits& limits = setup.target.limits;
  const int threads = std::min(unit.threads().count + setup.strategy.producer_threads, limits.threads_per_block);
  return registers_at_launch(limits, threads, unit.kernel.min_blocks_per_sm);
}

/// A gemm is unrolled whole, and the assembler's time grows faster than the code.
void check_length(const GemmTiling& tiling, const Location& at) {
  constexpr int64_t kMostInstructions = 4096;
  const int64_t count = tiling.steps();
  if (count <= kMostInstructions) return;
  throw CompileError(at, "this {} x {} x {} gemm would unroll to {} instructions; the limit is {}", tiling.m, tiling.n,
                     tiling.k, count, kMostInstructions)
      .help("use smaller tiles or more threads");
}

/// Chooses the instruction for one gemm, and brings its operands to where that instruction wants them.
class GemmChooser {
 public:
  GemmChooser(CompilationUnit& unit, const Stmt& stmt, const Site& site, int registers, CellBudget& cells)
      : unit_(unit), site_(site), registers_(registers), cells_(cells), at_(stmt.location()), gemm_(*stmt.as<Gemm>()) {}

  Block choose(const target::Target& target) && {
    std::optional<GemmTiling> chosen = best_instruction(target);
    if (!chosen && widen_operands(target)) chosen = best_instruction(target);
    const Stmt product = chosen ? on_tensor_cores(*chosen) : as_loop();
    before_.push_back(product);
    // One that is no group, or whose result must be copied, would upset its author's count of those under way.
    if (gemm_.completion != Gemm::Completion::InOrder && (!chosen || !chosen->is_wgmma() || !after_.empty()))
      before_.emplace_back(at_, ir::GemmWait{0});
    append(before_, after_);
    return std::move(before_);
  }

 private:
  std::optional<GemmTiling> best_instruction(const target::Target& target) const {
    const Refusal refuse = unit_.remarks.against(at_, target.has.tcgen05 ? "tcgen05" : "wgmma");
    if (!unit_.switches.wgmma) {
      refuse("`pass_configs` turns it off");
    } else if (target.has.tcgen05) {
      const auto tiling = tile_for_tcgen05(gemm_, site_.threads, target, refuse);
      if (tiling && has_descriptors(*tiling, refuse) && cells_.admits(gemm_, *tiling, refuse)) return tiling;
    } else if (auto wgmma = tile_for_wgmma(gemm_, site_.threads, target, registers_, refuse)) {
      if (has_descriptors(*wgmma, refuse)) return wgmma;
    }
    return tile_for_mma_sync(gemm_, site_.threads, target, unit_.remarks.against(at_, "mma.sync"));
  }

  /// Converts the operands to a wider type, if tensor cores would then take them.
  bool widen_operands(const target::Target& target) {
    const std::optional<DType> type = wider_operand_type(gemm_.a.buffer->dtype);
    if (!type || type != wider_operand_type(gemm_.b.buffer->dtype)) return false;
    Gemm widened = gemm_;
    for (Region* operand : {&widened.a, &widened.b}) {
      const Scope scope = operand->buffer->scope == Scope::Fragment ? Scope::Fragment : Scope::Shared;
      *operand = Region::whole(
          unit_.add_temporary(operand->buffer->name + "_wide", *type, scope, constants_of(operand->tile_shape()), at_));
    }
    if (!tile_for_mma_sync(widened, site_.threads, target)) return false;
    before_.emplace_back(at_, ir::Copy{gemm_.a, widened.a});
    before_.emplace_back(at_, ir::Copy{gemm_.b, widened.b});
    gemm_ = widened;
    unit_.remarks.add(Remark::Kind::Inserted, at_, "converts the operands to {}, which tensor cores take", *type);
    return true;
  }

  bool has_descriptors(const GemmTiling& tiling, const Refusal& refuse) const {
    const bool a_in_registers = gemm_.a.buffer->scope == Scope::Fragment;
    return (a_in_registers || has_descriptor(gemm_.a, !gemm_.transpose_a, tiling.step_m, tiling.a_step(), refuse)) &&
           has_descriptor(gemm_.b, gemm_.transpose_b, tiling.step_n, tiling.step_k, refuse);
  }

  /// Whether a descriptor can describe each `step` lines by `depth` of a shared operand.
  bool has_descriptor(const Region& operand, bool k_is_last, int64_t step, int64_t depth, const Refusal& refuse) const {
    const Buffer& buffer = operand.buffer;
    const int rank = buffer->rank();
    if (buffer->scope != Scope::Shared && unit_.temporaries.contains(buffer))
      return refuse("the padded operand is in registers");
    if (buffer->scope != Scope::Shared)
      return refuse("`{}` is not in shared memory", buffer->name).help("allocate it with T.alloc_shared");
    const layout::MemoryLayout layout = unit_.memory_layout(buffer);
    if (layout.swizzle_bytes() == 0) {
      return refuse("`{}` is not swizzled", buffer->name)
          .help(
              "give it a multiple of 8 rows, each a multiple of 32 bytes, and take neither a view of it nor its "
              "address");
    }
    if (operand.axes != std::vector{rank - 2, rank - 1})
      return refuse("the tile does not run along the last two axes of `{}`", buffer->name);
    if (!k_is_last && buffer->dtype.bits() != 16) {
      return refuse("K is not the last axis of `{}`, which only 16-bit types allow", buffer->name)
          .help("store A as M x K, and B as N x K with transpose_B=True");
    }
    const int64_t panel = layout.panel_width();
    if (!k_is_last && step % panel != 0 && panel % step != 0)
      return refuse("`{}` is stored in panels of {} columns, which steps of {} would straddle", buffer->name, panel,
                    step);
    if (k_is_last && panel < depth)
      return refuse("`{}` is stored in panels of {} columns, and a step takes {}", buffer->name, panel, depth);
    const int64_t columns = k_is_last ? depth : std::min(step, panel);
    if (site_.facts.divides(8, operand.origin[rank - 2]) && site_.facts.divides(columns, operand.origin[rank - 1]))
      return true;
    return refuse("the tile is not known to start at a multiple of 8 rows and {} columns of `{}`", columns,
                  buffer->name);
  }

  Stmt on_tensor_cores(const GemmTiling& tiling) {
    check_length(tiling, at_);
    if (gemm_.a.buffer->scope != Scope::Shared) read_from_registers(gemm_.a, tiling.a_layout(gemm_.transpose_a));
    if (gemm_.b.buffer->scope != Scope::Shared) read_from_registers(gemm_.b, tiling.b_layout(gemm_.transpose_b));
    if (gemm_.is_sparse()) load_metadata(tiling);
    if (!claim(gemm_.c, tiling.accumulator_layout())) {
      const Region original = gemm_.c;
      unit_.remarks
          .add(Remark::Kind::Inserted, at_, "copies `{}` to and from a fragment in the accumulator's layout",
               original.buffer->name)
          .help("accumulate in a whole fragment that gemms of one shape and policy use");
      gemm_.c = stand_in(original, Scope::Fragment);
      claim(gemm_.c, tiling.accumulator_layout());
      if (!is_int(gemm_.clear, 1)) before_.emplace_back(at_, ir::Copy{original, gemm_.c});
      after_.emplace_back(at_, ir::Copy{gemm_.c, original});
    }
    if (tiling.is_tcgen05()) cells_.take(gemm_, tiling);
    return {at_, TensorGemm{gemm_, tiling}};
  }

  void read_from_registers(Region& operand, const layout::RegisterLayout& layout) {
    if (storage_of(operand.buffer) != storage_of(gemm_.c.buffer) && claim(operand, layout)) return;
    move_operand(operand, Scope::Fragment);
    claim(operand, layout);
  }

  void load_metadata(const GemmTiling& tiling) {
    const layout::RegisterLayout layout = metadata_layout(tiling, gemm_.a.buffer->dtype);
    const Buffer words =
        unit_.add_temporary(gemm_.metadata.buffer->name + "_words", kUInt32, Scope::Fragment, layout.shape(), at_);
    // The previous iteration's gemm may still be reading these registers, of which its author knows nothing.
    if (gemm_.completion != Gemm::Completion::InOrder) before_.emplace_back(at_, ir::GemmWait{0});
    before_.push_back(gather_metadata(gemm_, words, at_));
    gemm_.metadata = Region::whole(words);
    claim(gemm_.metadata, layout);
  }

  /// Gives a whole fragment this layout, unless it has another.
  bool claim(const Region& region, const layout::RegisterLayout& layout) {
    const Buffer& buffer = region.buffer;
    if (buffer->scope != Scope::Fragment || buffer->view_of || !region.is_whole() || region.axes != std::vector{0, 1} ||
        buffer->rank() != 2) {
      return false;
    }
    return unit_.fragment_layouts.try_emplace(buffer, layout).first->second == layout;
  }

  Region stand_in(const Region& region, Scope scope) {
    const Buffer& buffer = region.buffer;
    return Region::whole(
        unit_.add_temporary(buffer->name + "_tile", buffer->dtype, scope, constants_of(region.tile_shape()), at_));
  }

  void move_operand(Region& operand, Scope scope) {
    unit_.remarks.add(Remark::Kind::Inserted, at_, "copies `{}` to {}", operand.buffer->name,
                      scope == Scope::Shared ? "shared memory" : "a fragment in the operand's layout");
    const Region moved = stand_in(operand, scope);
    before_.emplace_back(at_, ir::Copy{operand, moved});
    operand = moved;
  }

  /// The general path: each element of the result is a dot product in one thread.
  Stmt as_loop() {
    TW_INVARIANT(!gemm_.is_sparse());
    unit_.remarks.add(Remark::Kind::Instruction, at_, "FMA loop, without tensor cores");
    for (Region* operand : {&gemm_.a, &gemm_.b}) {
      const bool is_result = storage_of(operand->buffer) == storage_of(gemm_.c.buffer);
      if (operand->buffer->scope != Scope::Shared || is_result) move_operand(*operand, Scope::Shared);
    }
    const ir::Var row = ir::make_var("row");
    const ir::Var column = ir::make_var("column");
    const ir::Var depth = ir::make_var("depth");
    const DType type = gemm_.c.buffer->dtype;
    const DType wide = type.is_float() && type.bits() < 32 ? kFloat32 : type;
    const auto element = [&](const Region& operand, bool transposed, const Expr& first, const Expr& second) {
      return cast(
          wide, load(operand.buffer, transposed ? operand.indices({second, first}) : operand.indices({first, second})));
    };
    const Buffer sum = unit_.add_temporary("dot", wide, Scope::Local, {}, at_);
    const Expr term =
        element(gemm_.a, gemm_.transpose_a, row, depth) * element(gemm_.b, gemm_.transpose_b, depth, column);
    const Block body{
        {at_, ir::Store{sum, {}, select(gemm_.clear, ir::constant(wide, 0), element(gemm_.c, false, row, column))}},
        {at_, ir::For{.var = depth,
                      .extent = gemm_.k(),
                      .body = {{at_, ir::Store{sum, {}, load(sum, {}) + term}}},
                      .unroll_factor = 1}},
        {at_, ir::Store{gemm_.c.buffer, gemm_.c.indices({row, column}), cast(type, load(sum, {}))}}};
    return {at_, ir::Parallel{{row, column}, {gemm_.m(), gemm_.n()}, body}};
  }

  CompilationUnit& unit_;
  const Site& site_;
  int registers_;
  CellBudget& cells_;
  Location at_;
  Gemm gemm_;
  Block before_, after_;
};

layout::Digits digits_of(const std::vector<ir::PlaceDigit>& places) {
  layout::Digits digits;
  for (const auto& [extent, axis, stride] : places) digits.push_back({extent, axis, stride});
  return digits;
}

/// A fragment that already has another layout, or that has had to leave the registers, goes through a stand-in.
Block place_registers(CompilationUnit& unit, ir::RegisterMove move, const Location& at, const Site& site) {
  const Buffer fragment = move.fragment;
  int64_t threads = 1;
  for (const ir::PlaceDigit& digit : move.thread_digits) threads *= digit.extent;
  if (threads != site.threads.count) {
    throw CompileError(at, "the T.Fragment of `{}` spreads it over {} threads, but {} run this", fragment->name,
                       threads, site.threads);
  }
  const layout::RegisterLayout layout(constants_of(fragment->shape), site.threads, digits_of(move.thread_digits),
                                      digits_of(move.register_digits));
  const Expr count = move.values->shape[0];
  if (!site.facts.proves(move.first >= 0) || !site.facts.proves(move.first + count <= layout.registers())) {
    throw CompileError(at,
                       "each thread has {} registers of `{}`, and the {} from `{}` on are not known to be among them",
                       layout.registers(), fragment->name, count, move.first);
  }
  if (fragment->scope == Scope::Fragment && !fragment->view_of &&
      unit.fragment_layouts.try_emplace(fragment, layout).first->second == layout) {
    return {{at, move}};
  }
  move.fragment = unit.add_temporary(fragment->name + "_tile", fragment->dtype, Scope::Fragment, layout.shape(), at);
  unit.fragment_layouts.emplace(move.fragment, layout);
  Block block{{at, ir::Copy{Region::whole(fragment), Region::whole(move.fragment)}}, {at, move}};
  if (move.to_fragment) block.emplace_back(at, ir::Copy{Region::whole(move.fragment), Region::whole(fragment)});
  return block;
}

}  // namespace

void choose_gemms(CompilationUnit& unit, const Setup& setup) {
  const int registers = registers_for_gemms(unit, setup);
  CellBudget cells(unit, setup.strategy.tensor_columns);
  unit.kernel.body =
      rewrite(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
        if (const auto* move = stmt.as<ir::RegisterMove>()) return place_registers(unit, *move, stmt.location(), site);
        if (stmt.is<Gemm>()) return GemmChooser(unit, stmt, site, registers, cells).choose(setup.target);
        return std::nullopt;
      });
}

}  // namespace tileweave::nvidia
