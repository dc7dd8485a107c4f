#include "frontend/ops/collectives.h"

#include <algorithm>

#include "frontend/ops/copy.h"
#include "frontend/ops/device_scale.h"
#include "frontend/ops/scales.h"
#include "ir/annotations.h"

namespace tileweave::frontend {
namespace {

using Among = Collective::Among;
using Kind = Collective::Kind;

Among group_of(Builder& b, std::string_view user) {
  const OpenScale scale = innermost_scale(b, user);
  if (scale.level == Level::Cluster || (scale.level == Level::Block && !scale.in_cluster)) {
    throw b.error("the {}s of a grid may not run at the same time, so they have no {}", scale.level, user)
        .help("use `with T.Scale(\"cta_cluster\"), T.Scale(\"block\")` for the blocks of one cluster");
  }
  if (b.in_parallel()) throw b.error("{} needs all threads together, so it cannot be inside T.Parallel", user);
  if (scale.in_cluster && std::ssize(b.active_threads()) < b.current_kernel(user).thread_count())
    throw b.error("{} across a cluster needs all threads of each block, but a branch keeps some from it", user);
  if (const std::optional<Location> control = b.control_by_unit()) {
    throw b.error("every {} must reach {}, but whether one does depends on its number", scale.level, user)
        .note(*control, "this decides it");
  }
  return scale.level == Level::Device ? Among::Ranks : scale.in_cluster ? Among::Cluster : Among::Units;
}

void check_operand(Builder& b, const Buffer& operand, std::string_view user) {
  const Level level = b.scales().back().level;
  if (!is_units_own(b, operand)) {
    throw b.error("{} needs a buffer that each {} has for itself, and `{}` is not", user, level, operand->name)
        .help("use T.alloc or T.view in this scale");
  }
  if (operand->dtype.lanes != 1 || operand->dtype.bits() < 8)
    throw b.error("{} takes scalars of whole bytes, but `{}` is {}", user, operand->name, operand->dtype);
  if (level != Level::Device && !std::all_of(operand->shape.begin(), operand->shape.end(), as_int))
    throw b.error("{} goes through shared memory here, so `{}` needs a constant shape", user, operand->name);
}

void check_shapes(const Builder& b, const std::vector<Buffer>& operands) {
  const Buffer largest = std::ranges::max(operands, {}, depth_of);
  for (const Buffer& operand : operands) {
    const auto leading = [&](const Buffer& buffer) {
      return std::vector(buffer->shape.begin(), buffer->shape.begin() + static_cast<int>(depth_of(operand)));
    };
    if (!equal(leading(operand), leading(largest))) {
      throw b.error("the shape of `{}`, ({}), is not the start of that of `{}`, ({})", operand->name,
                    join(operand->shape), largest->name, join(largest->shape));
    }
    if (std::ranges::count(operands, operand) > 1) throw b.error("T.allreduce is given `{}` twice", operand->name);
  }
}

/// An operand that is broadcast has one result for many elements of a larger one.
void check_dependences(const Builder& b, const Collective& op) {
  for (size_t k = 0; k < op.operands.size(); ++k) {
    for (size_t other = 0; other < op.operands.size(); ++other) {
      if (depth_of(op.operands[other]) <= depth_of(op.operands[k])) continue;
      std::set<Var> vars{op.left[other], op.right[other]};
      std::set<Buffer> buffers;
      const auto depends = [&](const Stmt& stmt) {
        return mentions({stmt}, [&](const Var& var) { return vars.contains(var); }) ||
               std::ranges::any_of(buffers_of({stmt}), [&](const Buffer& buffer) { return buffers.contains(buffer); });
      };
      for (const Stmt& stmt : Block(op.body.begin(), op.body.end() - 1)) {
        if (!depends(stmt)) continue;
        vars.merge(bound_in({stmt}));
        for (const Access& access : effects_of(stmt).accesses) {
          if (access.writes()) buffers.insert(access.region.buffer);
        }
      }
      if (depends({b.location(), Yield{{op.body.back().as<Yield>()->values[k]}}})) {
        throw b.error("the result for `{}` depends on `{}`, which has more elements", op.operands[k]->name,
                      op.operands[other]->name);
      }
    }
  }
}

/// Each replica's original gets the result too, once no unit can still be reading it.
void update_originals(Builder& b, const std::vector<Buffer>& results) {
  bool has_written = false;
  for (const Buffer& result : results) {
    const ScaleRules::Belonging* belonging = b.scale_rules().find(result);
    if (belonging == nullptr || !belonging->original) continue;
    b.branch(equals(b.scales().back().named_unit, 0), [&] { copy(b, storage_of(result), belonging->original); });
    has_written = true;
  }
  if (has_written) b.emit(Collective{});
}

}  // namespace

DType combined_type(DType type) { return type.is_float() && type.bits() < 32 ? kFloat32 : type; }

void all_reduce(Builder& b, const std::vector<Buffer>& operands, const Combination& function) {
  Collective op{
      .kind = Kind::AllReduce, .among = group_of(b, "T.allreduce"), .operands = operands, .body = function.body};
  if (operands.empty()) throw b.error("T.allreduce needs an operand");
  if (function.results.size() != operands.size())
    throw b.error("`fn` gives {} values for {} operands", function.results.size(), operands.size());
  Yield results;
  for (size_t k = 0; k < operands.size(); ++k) {
    check_operand(b, operands[k], "T.allreduce");
    op.left.push_back(function.left[k]->var);
    op.right.push_back(function.right[k]->var);
    results.values.push_back(cast(op.left[k]->type, function.results[k]));
  }
  if (std::ranges::any_of(op.body, has_collective)) throw b.error("`fn` combines values, so it cannot work on tiles");
  op.body.emplace_back(b.location(), std::move(results));
  check_shapes(b, operands);
  check_dependences(b, op);
  if (op.among == Among::Ranks) return all_reduce_ranks(b, op);
  b.emit(std::move(op));
  update_originals(b, operands);
}

void all_reduce(Builder& b, const std::vector<Buffer>& operands, Combiner combiner) {
  Combination function;
  for (const Buffer& operand : operands) {
    const DType type = combined_type(operand->dtype);
    verify_combiner(combiner, type, "T.allreduce", b.location());
    function.left.emplace_back(make_var("earlier", type));
    function.right.emplace_back(make_var("later", type));
    function.results.push_back(combine(combiner, function.left.back(), function.right.back()));
  }
  all_reduce(b, operands, function);
}

void all_gather(Builder& b, const Buffer& part, const Buffer& whole, int dim) {
  const Among among = group_of(b, "T.allgather");
  for (const Buffer& operand : {part, whole}) check_operand(b, operand, "T.allgather");
  const int axis = axis_of(b, Region::whole(part), dim);
  std::vector<Expr> joined = part->shape;
  joined[axis] = joined[axis] * b.scales().back().count;
  Expr fits = bool_constant(whole->rank() == part->rank());
  for (int each = 0; each < std::min(part->rank(), whole->rank()); ++each)
    fits = logical_and(fits, equals(cast(kInt64, joined[each]), cast(kInt64, whole->shape[each])));
  const std::string complaint = format("the units' `{}` come to a shape of ({}), but `{}` has ({})", part->name,
                                       join(joined), whole->name, join(whole->shape));
  if (is_int(fits, 0)) throw b.error("{}", complaint);
  b.require(fits, complaint);
  if (among == Among::Ranks) return all_gather_ranks(b, part, whole, axis);
  b.emit(Collective{.kind = Kind::AllGather, .among = among, .operands = {part, whole}, .dim = axis});
  update_originals(b, {whole});
}

void group_barrier(Builder& b) {
  const Among among = group_of(b, "T.barrier");
  if (among == Among::Ranks) return barrier_of_ranks(b);
  b.emit(Collective{.among = among});
}

}  // namespace tileweave::frontend
