#include "passes/distribute/all_reduce.h"

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/distribute/loop_forms.h"
#include "support/math.h"

namespace tileweave::passes {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using layout::DistributedLoop;
using layout::kWarpSize;

namespace {

/// How the threads to combine are reached: by shuffles within a warp, and through shared memory beyond it.
struct Route {
  std::vector<int64_t> lane_bits;
  int64_t groups = 1;  // The threads left to combine after the shuffles.
  Expr group = 0;      // Which of them this thread is.
  Expr speaks_for_group = ir::bool_constant(true);
};

Route find_route(const layout::RegisterLayout& loop, int dim, const Expr& thread) {
  const layout::Digits digits = split_into_primes(loop.thread_digits());
  const std::vector<Expr> values = digit_values(digits, thread - loop.threads().begin);
  layout::Digits copies = digits;  // As they will be after the shuffles.
  Route route;
  int64_t weight = 1;
  for (size_t i = 0; i < digits.size(); weight *= digits[i++].extent) {
    const bool is_lane_bit = loop.threads().is_aligned_to(kWarpSize) && digits[i].extent == 2 &&
                             is_power_of_two(weight) && weight < kWarpSize;
    if (digits[i].axis == dim && !is_lane_bit) {
      route.group = route.group + values[i] * route.groups;
      route.groups *= digits[i].extent;
    } else if (digits[i].axis == dim || digits[i].replicates()) {
      if (!digits[i].replicates()) route.lane_bits.push_back(weight);
      copies[i] = {.extent = digits[i].extent};
    }
  }
  copies = merged(copies);
  const std::vector<Expr> copy_numbers = digit_values(copies, thread - loop.threads().begin);
  for (size_t i = 0; i < copies.size(); ++i) {
    if (copies[i].replicates())
      route.speaks_for_group = logical_and(route.speaks_for_group, equals(copy_numbers[i], 0));
  }
  return route;
}

/// Folds `value` over a whole warp in one step, into `result`. Empty unless the hardware can.
Block fold_warp(const Expr& value, ir::Combiner combiner, const ir::Store& result, const Location& at) {
  using enum ir::Combiner;
  const DType type = value->type;
  // A partial result is no NaN unless NaNs propagate, and then it is the positive one that the hardware makes.
  const bool is_ordered = type == kFloat32 && (combiner == Max || combiner == MaxPropagatingNan || combiner == Min);
  const DType word = is_ordered ? kInt32 : type;
  const std::optional<ir::WarpExchange::Kind> kind = ir::WarpExchange::fold_for(combiner, word);
  if (!kind) return {};

  const auto encoded = [&](const Expr& bits) { return is_ordered ? ir::with_sign_magnitude_order(bits) : bits; };
  const ir::Var folded = ir::make_var("folded", word);
  return {{at, ir::WarpExchange{.kind = *kind,
                                .mask = ir::int_constant(kUInt32, -1),
                                .value = encoded(reinterpret(word, value)),
                                .result = folded}},
          {at, ir::Store{result.buffer, result.indices, reinterpret(type, encoded(folded))}}};
}

ir::Stmt shuffle(const Buffer& partial, const layout::RegisterLayout& layout, const Route& route, ir::Combiner combiner,
                 const Location& at) {
  const std::vector<ir::Var> vars = make_loop_vars(partial->shape.size());
  const std::vector<Expr> element(vars.begin(), vars.end());
  Block body;
  if (int64_t{1} << route.lane_bits.size() == kWarpSize)
    body = fold_warp(load(partial, element), combiner, {partial, element}, at);
  for (const int64_t bit : body.empty() ? route.lane_bits : std::vector<int64_t>()) {
    const ir::Var other = ir::make_var("other", partial->dtype);
    body.emplace_back(at, ir::WarpExchange{ir::WarpExchange::Kind::ShuffleXor, ir::int_constant(kUInt32, -1),
                                           load(partial, element), bit, kWarpSize, other});
    body.emplace_back(at, ir::Store{partial, element, combine(combiner, load(partial, element), other)});
  }
  // Every lane must take part, even one that holds only padding.
  return {at, DistributedLoop{vars, layout.with_padding(), body}};
}

Block exchange(analysis::CompilationUnit& unit, const Buffer& partial, const Route& route, int dim,
               ir::Combiner combiner, const Location& at) {
  const layout::RegisterLayout& layout = unit.fragment_layouts.at(partial);
  std::vector<int64_t> shape = layout.shape();
  shape[dim] = route.groups;
  const Buffer table = unit.add_temporary(partial->name + "s", partial->dtype, ir::Scope::Shared, shape, at);
  const auto entry = [&](const std::vector<ir::Var>& vars, const Expr& group) {
    std::vector<Expr> indices(vars.begin(), vars.end());
    indices[dim] = group;
    return indices;
  };

  const std::vector<ir::Var> out = make_loop_vars(shape.size());
  const ir::Stmt publish(at, ir::Store{table, entry(out, route.group), load(partial, entry(out, 0))});

  // All threads add the entries in one order, and so agree to the last bit.
  const std::vector<ir::Var> in = make_loop_vars(shape.size());
  const ir::Var group = ir::make_var("group");
  const Expr total = combine(combiner, load(partial, entry(in, 0)), load(table, entry(in, Expr(group) + 1)));
  const ir::LoopKind kind = route.groups <= kWarpSize ? ir::LoopKind::Unrolled : ir::LoopKind::Serial;
  const ir::Stmt first(at, ir::Store{partial, entry(in, 0), load(table, entry(in, 0))});
  const ir::Stmt add(at, ir::Store{partial, entry(in, 0), total});
  const auto each_element = [&](const Block& body) { return ir::Stmt(at, DistributedLoop{in, layout, body}); };
  const auto each_group = [&](const Block& body) { return ir::Stmt(at, ir::For{group, route.groups - 1, body, kind}); };
  Block steps{{at, DistributedLoop{out, layout, {{at, ir::If{route.speaks_for_group, {publish}}}}}}};
  // Whichever runs along the table's rows goes inside, where it can be read as vectors.
  append(steps, dim + 1 == std::ssize(shape)
                    ? Block{each_element({first, each_group({add})})}
                    : Block{each_element({first}), each_group(ir::with_fresh_bindings({each_element({add})}))});
  return steps;
}

}  // namespace

Block all_reduce(analysis::CompilationUnit& unit, const Buffer& partial, const layout::RegisterLayout& loop, int dim,
                 ir::Combiner combiner, const Location& at) {
  const Route route = find_route(loop, dim, unit.thread);
  unit.remarks.add(Remark::Kind::Instruction, at, "reduces in registers{}{}",
                   route.lane_bits.empty() ? "" : ", then by shuffles within a warp",
                   route.groups > 1 ? ", then through shared memory" : "");
  Block steps;
  if (!route.lane_bits.empty())
    steps.push_back(shuffle(partial, unit.fragment_layouts.at(partial), route, combiner, at));
  if (route.groups > 1) append(steps, exchange(unit, partial, route, dim, combiner, at));
  return steps;
}

Expr is_first_to_combine(const layout::RegisterLayout& loop, int dim, const Expr& thread) {
  const std::vector<Expr> values = digit_values(loop.thread_digits(), thread - loop.threads().begin);
  Expr is_first = ir::bool_constant(true);
  for (size_t i = 0; i < values.size(); ++i) {
    if (loop.thread_digits()[i].axis == dim) is_first = logical_and(is_first, equals(values[i], 0));
  }
  return is_first;
}

}  // namespace tileweave::passes
