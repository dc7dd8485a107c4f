#include "eval/evaluator.h"

#include <bit>
#include <numeric>
#include <set>

#include "eval/block_runner.h"
#include "eval/tile_ops.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::eval {
namespace {

/// A declared size or stride, and the one that came.
struct Equation {
  std::string tensor;
  ir::Expr declared;
  int64_t actual = 0;
};

Bits scalar_argument(const ir::Var& var, const Argument& argument) {
  if (const auto* whole = std::get_if<int64_t>(&argument)) return convert(kInt64, var->type, *whole);
  if (const auto* tensor = std::get_if<Tensor>(&argument)) return std::bit_cast<Bits>(tensor->data);
  return convert(kFloat64, var->type, std::bit_cast<Bits>(std::get<double>(argument)));
}

void add_equations(const ir::Buffer& buffer, const Tensor& tensor, std::vector<Equation>& equations) {
  if (tensor.shape.size() != buffer->shape.size() || tensor.strides.size() != tensor.shape.size()) {
    throw EvaluationError(format("`{}` has {} axes, not {}", buffer->name, buffer->rank(), tensor.shape.size()));
  }
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    equations.push_back({buffer->name, buffer->shape[axis], tensor.shape[axis]});
    const bool matters = tensor.shape[axis] > 1 && product(tensor.shape) > 0;
    if (matters || buffer->strides[axis]->var)
      equations.push_back({buffer->name, buffer->strides[axis], tensor.strides[axis]});
  }
}

/// Binds the one unknown of `equation`, taking it to be linear. False if there are more.
bool solve(State& state, const Equation& equation) {
  std::set<ir::Var> unknowns;
  ir::walk(equation.declared, [&](const ir::Expr& part) {
    if (part->var && !state.is_bound(part->var)) unknowns.insert(part->var);
  });
  if (unknowns.size() > 1) return false;
  for (const ir::Var& unknown : unknowns) {
    const auto at = [&](int64_t value) {
      state.bind_uniform(unknown, value);
      return state.integer(equation.declared, 0);
    };
    const int64_t intercept = at(0);
    const int64_t slope = at(1) - intercept;
    at(slope == 0 ? 0 : (equation.actual - intercept) / slope);
  }
  if (state.integer(equation.declared, 0) == equation.actual) return true;
  throw EvaluationError(
      format("`{}` has {} where {} is declared", equation.tensor, equation.actual, equation.declared));
}

void bind_arguments(State& state, const ir::Function& function, const std::vector<Argument>& arguments) {
  if (arguments.size() != function.parameters.size()) {
    throw EvaluationError(
        format("{} takes {} arguments, not {}", function.name, function.parameters.size(), arguments.size()));
  }
  std::vector<Equation> equations;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ir::Parameter& parameter = function.parameters[i];
    if (parameter.scalar) {
      state.bind_uniform(parameter.scalar, scalar_argument(parameter.scalar, arguments[i]));
      continue;
    }
    const auto* tensor = std::get_if<Tensor>(&arguments[i]);
    if (!tensor) throw EvaluationError(format("`{}` takes a tensor", parameter.name()));
    state.bind_tensor(parameter.tensor, tensor->data);
    add_equations(parameter.tensor, *tensor, equations);
  }
  while (!equations.empty()) {
    if (std::erase_if(equations, [&](const Equation& equation) { return solve(state, equation); }) > 0) continue;
    throw EvaluationError(format("the arguments do not determine {}", equations[0].declared));
  }
}

std::vector<int64_t> table_of(int rank, int ranks) {
  std::vector<int64_t> table(rank_table::kWords);
  table[rank_table::kRank] = rank;
  table[rank_table::kSize] = table[rank_table::kNodeSize] = ranks;
  std::iota(table.begin() + rank_table::kDistances, table.begin() + rank_table::kDistances + ranks, 0);
  return table;
}

}  // namespace

void evaluate(const ir::Function& function, const std::vector<Argument>& arguments) {
  evaluate_on_ranks(function, {arguments});
}

void evaluate_on_ranks(const ir::Function& function, const std::vector<std::vector<Argument>>& arguments) {
  const auto count = static_cast<int>(arguments.size());
  if (count > rank_table::kMaxRanks || (function.ranks > 0 && function.ranks != count))
    throw EvaluationError(format("{} cannot run on {} ranks", function.name, count));
  std::vector<State> ranks(count);
  std::vector<std::vector<int64_t>> tables;
  std::vector<std::vector<uint8_t>> scratch;
  for (int rank = 0; rank < count; ++rank) {
    State& state = ranks[rank];
    state.set_ranks(ranks);
    tables.push_back(table_of(rank, count));
    for (const ir::Family family : {ir::Family::Peer, ir::Family::Shmem})
      state.bind_tensor(ir::rank_table_of(family), tables.back().data());
    bind_arguments(state, function, arguments[rank]);
    for (const ir::Requirement& requirement : function.requirements) {
      if (state.value(requirement.condition, 0) == 0)
        throw EvaluationError(format("{}: {}", requirement.at, requirement.message));
    }
    for (const ir::Buffer& buffer : function.scratch) {
      const int64_t bytes = buffer->dtype.bytes(product(state.integers(buffer->shape, 0)));
      state.bind_tensor(buffer, scratch.emplace_back(bytes, 0xFF).data());
    }
  }
  for (const ir::Kernel& kernel : function.kernels) {
    for (State& state : ranks) run_kernel(state, kernel);
  }
}

}  // namespace tileweave::eval
