#include "compiler/plan_builder.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "compiler/call_effects.h"
#include "compiler/initial_unit.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "plan/variants.h"

namespace tileweave::compiler {
namespace {

using ir::Buffer;
using ir::Expr;
using ir::Op;
using plan::IntExpr;
using Argument = plan::KernelArgument;
using Role = plan::Parameter::Role;

constexpr int64_t kPagesInMemory = int64_t{1} << (48 - rank_table::kPageBits);

std::optional<IntExpr::Op> launcher_op(Op op) {
  switch (op) {
    case Op::Add: return IntExpr::Op::Add;
    case Op::Sub: return IntExpr::Op::Sub;
    case Op::Mul: return IntExpr::Op::Mul;
    case Op::FloorDiv: return IntExpr::Op::FloorDiv;
    case Op::FloorMod: return IntExpr::Op::FloorMod;
    case Op::TruncDiv: return IntExpr::Op::TruncDiv;
    case Op::TruncMod: return IntExpr::Op::TruncMod;
    case Op::Min: return IntExpr::Op::Min;
    case Op::Max: return IntExpr::Op::Max;
    case Op::And:
    case Op::BitAnd: return IntExpr::Op::BitAnd;
    case Op::Or:
    case Op::BitOr: return IntExpr::Op::BitOr;
    case Op::BitXor: return IntExpr::Op::BitXor;
    case Op::ShiftLeft: return IntExpr::Op::ShiftLeft;
    case Op::ShiftRight: return IntExpr::Op::ShiftRight;
    case Op::Equal: return IntExpr::Op::Equal;
    case Op::Less: return IntExpr::Op::Less;
    case Op::LessEqual: return IntExpr::Op::LessEqual;
    case Op::Select: return IntExpr::Op::Select;
    default: return std::nullopt;
  }
}

/// `expr` with the operations that the launcher lacks written in those that it has.
Expr in_launcher_ops(const Expr& expr) {
  const std::vector<Expr>& args = expr->args;
  switch (expr->op) {
    case Op::Not: return equals(args[0], ir::bool_constant(false));
    case Op::NotEqual: return equals(equals(args[0], args[1]), ir::bool_constant(false));
    case Op::Neg: return Expr(0) - args[0];
    case Op::BitNot: return Expr(-1) - args[0];
    default: return expr;
  }
}

bool append_steps(const Expr& source, const std::map<ir::Var, int>& symbols, IntExpr& program) {
  if (!source->type.is_int() && !source->type.is_bool()) return false;
  const Expr expr = in_launcher_ops(source);
  if (const auto value = as_int(expr)) {
    program.steps.push_back({IntExpr::Op::Constant, *value});
    return true;
  }
  if (expr->var && symbols.contains(expr->var)) {
    program.steps.push_back({IntExpr::Op::Symbol, symbols.at(expr->var)});
    return true;
  }
  if (expr->op == Op::Cast) return expr->type.bits() >= 32 && append_steps(expr->args[0], symbols, program);
  const std::optional<IntExpr::Op> op = launcher_op(expr->op);
  if (!op) return false;
  for (const Expr& arg : expr->args) {
    if (!append_steps(arg, symbols, program)) return false;
  }
  program.steps.push_back({*op});
  return true;
}

/// Whether it is the wait in `T.barrier_blocks` for all of the rank's own blocks.
bool waits_for_whole_grid(const ir::Stmt& stmt) {
  const auto* wait = stmt.as<ir::Wait>();
  return wait != nullptr && wait->relation == ir::Wait::Relation::SignDiffers &&
         is_rank_table(storage_of(wait->buffer));
}

/// No array library has floats of 6 bits, so the caller passes three bytes for every four.
ir::BufferNode as_bytes(ir::BufferNode tensor) {
  const auto in_bytes = [&](Expr& elements) {
    if (as_int(elements).value_or(1) % 4 != 0 || !is_int(tensor.strides.back(), 1)) {
      throw CompileError(tensor.declared_at, "the rows of `{}` must be contiguous, and a constant multiple of 4 long",
                         tensor.name);
    }
    elements = elements->int_value / 4 * 3;
  };
  in_bytes(tensor.shape.back());
  for (int axis = 0; axis + 1 < tensor.rank(); ++axis) {
    Expr& stride = tensor.strides[axis];
    // A pitch that the caller's sizes decide is a multiple of the rows' own.
    if (axis + 2 < tensor.rank() && !as_int(stride)) {
      stride = stride / 4 * 3;
    } else {
      in_bytes(stride);
    }
  }
  tensor.dtype = kUInt8;
  return tensor;
}

}  // namespace

PlanBuilder::PlanBuilder(const ir::Function& function, const std::vector<int>& outputs,
                         const std::set<int>& host_mapped) {
  plan_.name = function.name;
  plan_.results = outputs;
  const int count = static_cast<int>(function.parameters.size());
  for (const int output : outputs) {
    if (output < 0 || output >= count || !function.parameters[output].tensor ||
        std::count(outputs.begin(), outputs.end(), output) > 1) {
      throw CompileError(function.at, "output {} must name a tensor parameter of `{}`, once", output, function.name);
    }
  }
  for (const ir::Parameter& parameter : function.parameters) {
    if (parameter.scalar && (parameter.scalar->type.is_int() || parameter.scalar->type.is_bool()))
      add_symbol(parameter.scalar);
  }
  add_sizes(function, outputs);
  std::set<ir::Var> known;
  for (const auto& [var, symbol] : symbols_) known.insert(var);
  accesses_ = AccessConditions(std::move(known));

  for (int i = 0; i < count; ++i) {
    const ir::Var& scalar = function.parameters[i].scalar;
    if (!scalar) {
      add_tensor(function.parameters[i].tensor,
                 std::count(outputs.begin(), outputs.end(), i) > 0 ? Role::Output : Role::Input);
      continue;
    }
    scalars_[scalar] = i;
    plan_.parameters.push_back(
        {.name = scalar->name,
         .kind = scalar->type.is_handle() ? plan::Parameter::Kind::Pointer : plan::Parameter::Kind::Scalar,
         .dtype = scalar->type,
         .symbol = symbols_.contains(scalar) ? symbols_.at(scalar) : -1,
         .read = scalar->type.is_handle()});
  }
  for (const int index : host_mapped) {
    plan::Parameter& parameter = plan_.parameters.at(index);
    if (parameter.kind != plan::Parameter::Kind::Tensor || parameter.role != Role::Input) {
      throw CompileError(function.at, "`{}` is host-mapped, so it must be a tensor that the caller passes",
                         parameter.name)
          .help("make it with `pin_memory=True`, and pass it instead of returning it");
    }
    parameter.host_mapped = true;
  }
  for (const Buffer& tensor : function.multicast) {
    plan::Parameter& parameter = plan_.parameters[tensors_.at(tensor)];
    if (parameter.role != Role::Input) {
      throw CompileError(tensor->declared_at, "`{}` is a multicast tensor, so the caller must pass it", parameter.name)
          .help("make it with `allocator.multicast_tensor`, and leave it out of out_idx");
    }
    parameter.multicast = true;
  }
  for (const Buffer& scratch : function.scratch) add_tensor(scratch, Role::Scratch);
  plan_.ranks = function.ranks;
  if (plan_.ranks > 0) plan_.heaps |= 1 << static_cast<int>(ir::Family::Shmem);
  for (const ir::Requirement& requirement : function.requirements) {
    plan_.checks.push_back({at_launch(requirement.condition, requirement.at), requirement.message, requirement.at});
  }
}

int PlanBuilder::add_symbol(const ir::Var& var) {
  plan_.symbols.push_back({var->name, var->type});
  return symbols_[var] = static_cast<int>(plan_.symbols.size()) - 1;
}

/// A size that only outputs have is the inputs' size of that name, if there is one.
void PlanBuilder::add_sizes(const ir::Function& function, const std::vector<int>& outputs) {
  ir::Function inputs{.parameters = function.parameters};
  for (const int output : outputs) inputs.parameters[output].tensor = {};
  for (const ir::Var& size : dynamic_sizes(inputs)) add_symbol(size);
  const std::map<ir::Var, int> given = symbols_;
  for (const ir::Var& size : dynamic_sizes(function)) {
    if (given.contains(size)) continue;
    const auto namesake = std::ranges::find_if(
        given, [&](const auto& entry) { return entry.first->name == size->name && entry.first->type == size->type; });
    symbols_[size] = namesake != given.end() ? namesake->second : add_symbol(size);
  }
}

void PlanBuilder::add_tensor(const Buffer& tensor, Role role) {
  tensors_[tensor] = static_cast<int>(plan_.parameters.size());
  const ir::BufferNode passed = tensor->dtype.is_opaque() ? as_bytes(*tensor) : *tensor;
  plan::Parameter parameter{.name = tensor->name, .role = role, .dtype = passed.dtype};
  for (const Expr& size : passed.shape) parameter.shape.push_back(at_launch(size, tensor->declared_at));
  for (const Expr& stride : passed.strides) parameter.strides.push_back(at_launch(stride, tensor->declared_at));
  plan_.parameters.push_back(std::move(parameter));
}

IntExpr PlanBuilder::at_launch(const Expr& expr, const Location& at) const {
  IntExpr program;
  if (append_steps(expr, symbols_, program)) return program;
  throw CompileError(
      at, "`{}` is needed at launch, where only integer arithmetic on parameters and dynamic sizes is supported", expr);
}

void PlanBuilder::add_tensor_map(const lower::TensorMap& map) {
  const Buffer& tensor = map.tensor;
  // A map of bytes serves 4-bit elements that stay packed.
  const int per_element = map.dtype.bits() == 4 ? 2 : 1;
  plan::TensorMap entry{.parameter = tensors_.at(storage_of(tensor)),
                        .dtype = per_element == 2 ? kUInt8 : map.dtype,
                        .swizzle_bytes = map.swizzle_bytes};
  entry.spans_heaps = peer_family(tensor).has_value();
  const int bits = tensor->dtype.bits();
  for (int axis = tensor->rank() - 1; axis >= 0; --axis) {
    const bool counts_pages = entry.spans_heaps && axis == 0, is_last = axis == tensor->rank() - 1;
    const int packing = is_last ? per_element : 1;
    entry.dims.push_back(at_launch(counts_pages ? kPagesInMemory : tensor->shape[axis] / packing, tensor->declared_at));
    entry.box.push_back(static_cast<int>(map.box[axis]) / packing);
    if (is_last) continue;
    const Expr pitch = cast(kInt64, tensor->strides[axis]);
    const Expr bytes = bits < 8 ? pitch * bits / 8 : pitch * (bits / 8);
    entry.byte_strides.push_back(at_launch(counts_pages ? rank_table::kPage : bytes, tensor->declared_at));
  }
  if (const auto& window = map.window) {
    entry.pixel_step = window->stride;
    entry.first_pixel = -window->padding;
    entry.last_pixel = window->padding - (window->size - 1) * window->dilation;
  }
  plan_.tensor_maps.push_back(std::move(entry));
}

void PlanBuilder::add_scalar_arguments(ir::ThreadKernel& kernel, plan::Launch& launch) const {
  std::map<ir::Var, Argument> candidates;
  for (const auto& [var, symbol] : symbols_) candidates[var] = {Argument::Kind::Symbol, symbol};
  for (const auto& [var, parameter] : scalars_) candidates[var] = {Argument::Kind::Parameter, parameter};
  for (const auto& [var, argument] : candidates) {
    const auto shifts_buffer = [&, &var = var](const ir::SharedAllocation& each) {
      return each.shift && uses(each.shift, var);
    };
    if (!uses(kernel.body, var) && std::ranges::none_of(kernel.shared, shifts_buffer)) continue;
    kernel.scalars.push_back(var);
    launch.arguments.push_back(argument);
  }
}

void PlanBuilder::note_effects(const ir::Kernel& source, const analysis::CompilationUnit& unit) {
  const ir::Effects effects = effects_of(source.body);
  std::map<int, Buffer> used;
  for (const Buffer& buffer : buffers_of(source.body)) {
    const auto found = tensors_.find(storage_of(buffer));
    if (found != tensors_.end()) used.emplace(found->second, found->first);
  }
  std::map<int, bool> is_written;
  for (const auto& [index, tensor] : used) {
    // A tensor whose address alone is taken may be both read and written.
    const bool escapes = !effects.touches(tensor);
    const bool written = escapes || effects.writes(tensor) || may_write_through_address(source, tensor);
    plan::Parameter& parameter = plan_.parameters[index];
    parameter.read = parameter.read || escapes || effects.reads(tensor);
    parameter.written = parameter.written || written;
    if (parameter.role == Role::Scratch) continue;
    for (const auto& [earlier, earlier_is_written] : is_written) {
      if (analysis::may_overlap(used.at(earlier), tensor, unit.kernel)) continue;
      assume_disjoint(plan_.assumptions, earlier, earlier_is_written, index, written);
    }
    is_written[index] = written;
  }
  for (const auto& [var, index] : scalars_) {
    if (var->type.is_handle() && may_write_through(source, var)) plan_.parameters[index].written = true;
  }
  plan_.has_side_effects = plan_.has_side_effects || has_side_effects(source);
}

/// The source says what the program needs. The lowered code counts too, in case a pass has moved a load out of a
/// branch.
void PlanBuilder::note_accesses(const ir::Kernel& source, const lower::LoweredKernel& lowered) {
  accesses_.add(source, source.body);
  if (std::ranges::all_of(lowered.tensors, [&](const Buffer& tensor) { return is_int(accesses_.of(tensor), 1); }))
    return;
  std::map<Buffer, Buffer> originals;
  for (size_t i = 0; i < lowered.tensors.size(); ++i) originals[lowered.kernel.tensors[i].buffer] = lowered.tensors[i];
  accesses_.add(source, lowered.kernel.body, std::move(originals));
}

void PlanBuilder::note_assumptions(const ir::Kernel& source, const analysis::CompilationUnit& unit) {
  for (const auto& [tensor, bytes] : unit.alignment.assumed_bases()) {
    plan_.assumptions.aligned_bases.push_back({tensors_.at(tensor), static_cast<int>(bytes)});
  }
  for (const Expr& condition : unit.alignment.assumed_conditions())
    plan_.assumptions.conditions.push_back(at_launch(condition, source.at));
}

Argument PlanBuilder::tensor_argument(const Buffer& tensor) const {
  for (int family = 0; family < rank_table::kFamilies; ++family) {
    if (tensor == ir::rank_table_of(static_cast<ir::Family>(family))) return {Argument::Kind::RankTable, family};
  }
  return {Argument::Kind::Parameter, tensors_.at(tensor)};
}

void PlanBuilder::note_communication(const ir::Kernel& source) {
  const std::set<Buffer> buffers = buffers_of(source.body);
  for (int family = 0; family < rank_table::kFamilies; ++family) {
    if (buffers.contains(ir::rank_table_of(static_cast<ir::Family>(family)))) plan_.heaps |= 1 << family;
  }
  ir::walk(source.body, [&](const ir::Stmt& stmt) {
    const auto* atomic = stmt.as<ir::Atomic>();
    if (atomic != nullptr && atomic->kind != ir::Atomic::Kind::Load && atomic->kind != ir::Atomic::Kind::Store) {
      if (const auto family = peer_family(atomic->buffer)) plan_.updated_heaps |= 1 << static_cast<int>(*family);
    }
    if (!is_shmem_call(stmt)) return;
    plan_.shmem.any = true;
    if (const auto* transfer = stmt.as<ir::Transfer>()) plan_.shmem.deferred |= transfer->deferred;
  });
  for (const Buffer& buffer : buffers) {
    const std::optional<ir::Family> family = peer_family(buffer);
    if (!family || !tensors_.contains(storage_of(buffer))) continue;
    plan::Parameter& parameter = plan_.parameters[tensors_.at(storage_of(buffer))];
    if (parameter.role == Role::Scratch && (plan_.ranks == 0 || *family != ir::Family::Shmem)) {
      throw CompileError(buffer->declared_at, "`{}` lasts for one call, so other ranks cannot reach it", parameter.name)
          .help("pass a tensor from the symmetric heap");
    }
    parameter.heaps |= 1 << static_cast<int>(*family);
  }
}

void PlanBuilder::add_launch(const ir::Kernel& source, const analysis::CompilationUnit& unit,
                             lower::LoweredKernel& lowered) {
  plan::Launch launch{.kernel = static_cast<int>(plan_.launches.size()),
                      .block = unit.kernel.threads,
                      .cluster = unit.kernel.cluster.value_or(std::array{1, 1, 1}),
                      .shared_bytes = static_cast<int>(unit.shared_bytes)};
  launch.block[0] += unit.producer_threads;
  if (lowered.more_shared_bytes) {
    launch.more_shared_bytes = at_launch(lowered.more_shared_bytes, source.at);
    launch.shared_limit = static_cast<int>(lowered.shared_limit);
  }
  if (unit.workers) launch.resident_blocks_per_sm = unit.registers.blocks_per_sm;
  for (int axis = 0; axis < 3; ++axis) launch.grid[axis] = at_launch(unit.kernel.grid[axis], source.at);

  for (const lower::TensorMap& map : lowered.tensor_maps) {
    launch.arguments.push_back({Argument::Kind::TensorMap, static_cast<int>(plan_.tensor_maps.size())});
    add_tensor_map(map);
  }
  for (const Buffer& tensor : lowered.tensors) launch.arguments.push_back(tensor_argument(tensor));
  add_scalar_arguments(lowered.kernel, launch);
  if (lowered.grid_barrier) {
    lowered.kernel.scalars.push_back(lowered.grid_barrier);
    launch.arguments.push_back({Argument::Kind::GridBarrier});
    launch.cooperative = true;
  }
  launch.resident_together = launch.cooperative || contains(source.body, waits_for_whole_grid);
  // The hardware does not combine the two, and a late start is always right.
  launch.programmatic = lowered.starts_early && !launch.cooperative;
  if (contains(lowered.kernel.body, [](const ir::Stmt& stmt) { return stmt.is<ir::Assert>(); })) {
    launch.arguments.push_back({Argument::Kind::ErrorRecord});
  }
  for (const ir::BufferValue& window : source.l2_hit_ratios) {
    launch.l2_windows.push_back(
        {tensors_.at(storage_of(window.buffer)), static_cast<float>(window.value->float_value)});
  }
  note_communication(source);
  plan_.launches.push_back(std::move(launch));
  note_effects(source, unit);
  note_accesses(source, lowered);
  note_assumptions(source, unit);
}

plan::LaunchPlan PlanBuilder::finish() && {
  for (const auto& [tensor, index] : tensors_) {
    plan::Parameter& parameter = plan_.parameters[index];
    if (parameter.role == Role::Input) parameter.needed_if = at_launch(accesses_.of(tensor), tensor->declared_at);
  }
  return std::move(plan_);
}

}  // namespace tileweave::compiler
