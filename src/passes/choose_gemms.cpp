#include <algorithm>

#include "analysis/site.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"
#include "target/machine_ops.h"

namespace tileweave::passes {
namespace {

using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Gemm;
using ir::Region;
using ir::Scope;
using ir::Stmt;
using target::GemmPlan;

/// What each thread is launched with, even if a producer warpgroup joins the block.
int64_t least_registers(const KernelPlan& plan) {
  const int producers = plan.switches.warp_specialization && plan.switches.tma ? layout::kWarpgroupSize : 0;
  const int64_t threads = std::min(plan.threads().count + producers, target::kMaxThreadsPerBlock);
  const int64_t resident = round_up(threads, layout::kWarpgroupSize) * std::max(plan.kernel.min_blocks_per_sm, 1);
  return target::registers_among(static_cast<int>(resident));
}

/// A gemm is unrolled whole, and the assembler's time grows faster than the code.
void check_length(const GemmPlan& plan, const Location& at) {
  constexpr int64_t kMostInstructions = 4096;
  const int64_t count = plan.team_rows() / plan.step_m * (plan.team_columns() / plan.step_n) * (plan.k / plan.step_k);
  if (count <= kMostInstructions) return;
  throw CompileError(at, "this {} x {} x {} gemm would unroll to {} instructions; the limit is {}", plan.m, plan.n,
                     plan.k, count, kMostInstructions)
      .help("use smaller tiles or more threads");
}

/// Chooses the instruction for one gemm, and brings its operands to where that instruction wants them.
class GemmChooser {
 public:
  GemmChooser(KernelPlan& plan, const Stmt& stmt, const Site& site)
      : plan_(plan), site_(site), at_(stmt.location()), gemm_(*stmt.as<Gemm>()) {}

  Block choose(const target::Target& target) && {
    std::optional<GemmPlan> chosen = best_instruction(target);
    if (!chosen && widen_operands(target)) chosen = best_instruction(target);
    const Stmt product = chosen ? on_tensor_cores(*chosen) : as_loop();
    before_.push_back(product);
    append(before_, after_);
    return std::move(before_);
  }

 private:
  std::optional<GemmPlan> best_instruction(const target::Target& target) const {
    const Refusal refuse = plan_.remarks.against(at_, "wgmma");
    if (!plan_.switches.wgmma) {
      refuse("`pass_configs` turns it off");
    } else if (auto wgmma = plan_wgmma(gemm_, site_.threads, target, least_registers(plan_), refuse)) {
      if (wgmma_can_read_operands(*wgmma, refuse)) return wgmma;
    }
    return plan_mma_sync(gemm_, site_.threads, target, plan_.remarks.against(at_, "mma.sync"));
  }

  /// Converts the operands to a wider type, if tensor cores would then take them.
  bool widen_operands(const target::Target& target) {
    const std::optional<DType> type = target::wider_operand_type(gemm_.a.buffer->dtype);
    if (!type || type != target::wider_operand_type(gemm_.b.buffer->dtype)) return false;
    Gemm widened = gemm_;
    for (Region* operand : {&widened.a, &widened.b}) {
      const Scope scope = operand->buffer->scope == Scope::Fragment ? Scope::Fragment : Scope::Shared;
      *operand = Region::whole(
          plan_.add_temporary(operand->buffer->name + "_wide", *type, scope, constants_of(operand->tile_shape()), at_));
    }
    if (!plan_mma_sync(widened, site_.threads, target)) return false;
    before_.emplace_back(at_, ir::Copy{gemm_.a, widened.a});
    before_.emplace_back(at_, ir::Copy{gemm_.b, widened.b});
    gemm_ = widened;
    plan_.remarks.add(Remark::Kind::Inserted, at_, "converts the operands to {}, which tensor cores take", *type);
    return true;
  }

  bool wgmma_can_read_operands(const GemmPlan& plan, const Refusal& refuse) const {
    const bool a_in_registers = gemm_.a.buffer->scope == Scope::Fragment;
    return (a_in_registers || has_descriptor(gemm_.a, !gemm_.transpose_a, plan.step_m, plan, refuse)) &&
           has_descriptor(gemm_.b, gemm_.transpose_b, plan.step_n, plan, refuse);
  }

  /// Whether a wgmma descriptor can describe each `step` lines of a shared operand.
  bool has_descriptor(const Region& operand, bool k_is_last, int64_t step, const GemmPlan& plan,
                      const Refusal& refuse) const {
    const Buffer& buffer = operand.buffer;
    const int rank = buffer->rank();
    if (buffer->scope != Scope::Shared && plan_.temporaries.contains(buffer))
      return refuse("the padded operand is in registers");
    if (buffer->scope != Scope::Shared)
      return refuse("`{}` is not in shared memory", buffer->name).help("allocate it with T.alloc_shared");
    const layout::MemoryLayout layout = plan_.memory_layout(buffer);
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
    const int64_t columns = k_is_last ? plan.step_k : std::min(step, panel);
    if (site_.facts.divides(8, operand.origin[rank - 2]) && site_.facts.divides(columns, operand.origin[rank - 1]))
      return true;
    return refuse("the tile is not known to start at a multiple of 8 rows and {} columns of `{}`", columns,
                  buffer->name);
  }

  Stmt on_tensor_cores(const GemmPlan& plan) {
    check_length(plan, at_);
    if (gemm_.a.buffer->scope != Scope::Shared) read_from_registers(gemm_.a, plan.a_layout(gemm_.transpose_a));
    if (gemm_.b.buffer->scope != Scope::Shared) read_from_registers(gemm_.b, plan.b_layout(gemm_.transpose_b));
    if (!claim(gemm_.c, plan.accumulator_layout())) {
      const Region original = gemm_.c;
      plan_.remarks
          .add(Remark::Kind::Inserted, at_, "copies `{}` to and from a fragment in the accumulator's layout",
               original.buffer->name)
          .help("accumulate in a whole fragment that gemms of one shape and policy use");
      gemm_.c = stand_in(original, Scope::Fragment);
      claim(gemm_.c, plan.accumulator_layout());
      if (!is_int(gemm_.clear, 1)) before_.emplace_back(at_, ir::Copy{original, gemm_.c});
      after_.emplace_back(at_, ir::Copy{gemm_.c, original});
    }
    return {at_, target::TensorGemm{gemm_, plan}};
  }

  void read_from_registers(Region& operand, const layout::RegisterLayout& layout) {
    if (storage_of(operand.buffer) != storage_of(gemm_.c.buffer) && claim(operand, layout)) return;
    move_operand(operand, Scope::Fragment);
    claim(operand, layout);
  }

  /// Gives a whole fragment this layout, unless it has another.
  bool claim(const Region& region, const layout::RegisterLayout& layout) {
    const Buffer& buffer = region.buffer;
    if (buffer->scope != Scope::Fragment || buffer->view_of || !region.is_whole() || region.axes != std::vector{0, 1} ||
        buffer->rank() != 2) {
      return false;
    }
    return plan_.fragment_layouts.try_emplace(buffer, layout).first->second == layout;
  }

  Region stand_in(const Region& region, Scope scope) {
    const Buffer& buffer = region.buffer;
    return Region::whole(
        plan_.add_temporary(buffer->name + "_tile", buffer->dtype, scope, constants_of(region.tile_shape()), at_));
  }

  void move_operand(Region& operand, Scope scope) {
    plan_.remarks.add(Remark::Kind::Inserted, at_, "copies `{}` to {}", operand.buffer->name,
                      scope == Scope::Shared ? "shared memory" : "a fragment in the operand's layout");
    const Region moved = stand_in(operand, scope);
    before_.emplace_back(at_, ir::Copy{operand, moved});
    operand = moved;
  }

  /// The general path: each element of the result is a dot product in one thread.
  Stmt as_loop() {
    plan_.remarks.add(Remark::Kind::Instruction, at_, "FMA loop, without tensor cores");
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
    const Buffer sum = plan_.add_temporary("dot", wide, Scope::Local, {}, at_);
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

  KernelPlan& plan_;
  const Site& site_;
  Location at_;
  Gemm gemm_;
  Block before_, after_;
};

}  // namespace

void choose_gemms(KernelPlan& plan, const Setup& setup) {
  plan.kernel.body = rewrite(plan.kernel.body, Site::at_start(plan), [&](const Stmt& stmt, const Site& site) {
    return stmt.is<Gemm>() ? std::optional(GemmChooser(plan, stmt, site).choose(setup.target)) : std::nullopt;
  });
}

}  // namespace tileweave::passes
