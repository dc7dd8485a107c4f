#include "passes/distribute/shuffles.h"

#include <algorithm>

#include "analysis/warp_values.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"

namespace tileweave::passes {
namespace {

using analysis::WarpValue;
using analysis::WarpValues;
using ir::Expr;
using layout::kWarpSize;
using layout::RegisterLayout;

constexpr int64_t kMostRegisters = 256;

/// Whether it is arithmetic on the loop's variables that cannot overflow, so that trying their values is a proof.
bool can_be_enumerated(const Expr& index, const layout::Subscript& subscript) {
  constexpr int64_t kLargest = 1 << 30;
  return !contains(index, [&](const Expr& part) {
    if (part->buffer || (part->var && std::ranges::count(subscript.vars, part->var) == 0)) return true;
    return part->type != kBool && (part->type != kInt32 || !subscript.facts.interval(part).within(-kLargest, kLargest));
  });
}

/// Of the threads that hold the element at `indices`, the one in the same replica as `thread`.
Expr owner_of(const RegisterLayout& tile, const std::vector<Expr>& indices, const Expr& thread) {
  const layout::Digits& digits = tile.thread_digits();
  const std::vector<Expr> own = digit_values(digits, thread - tile.threads().begin);
  Expr owner = tile.threads().begin;
  int64_t weight = 1;
  for (size_t i = 0; i < digits.size(); weight *= digits[i++].extent) {
    const layout::Digit& digit = digits[i];
    owner = owner + (digit.replicates() ? own[i] : indices[digit.axis] / digit.stride % digit.extent) * weight;
  }
  return owner;
}

Expr is_within(const std::vector<int64_t>& shape, const std::vector<Expr>& indices) {
  Expr inside = ir::bool_constant(true);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    inside = logical_and(inside, logical_and(indices[axis] >= 0, indices[axis] < shape[axis]));
  return inside;
}

enum class Reach : uint8_t { Thread, Warp, Beyond };

Reach reach_of(const layout::Subscript& subscript, const RegisterLayout& source, const RegisterLayout& loop,
               const ir::Var& thread) {
  const ir::Var number = ir::make_var("register");
  const layout::Digits& digits = loop.register_digits();
  const std::vector<Expr> offset = coordinates(digits, digit_values(digits, number), subscript.vars.size());
  const std::vector<Expr> origin = loop.thread_origin(thread);
  const Expr is_element = is_within(source.shape(), subscript.indices);
  const Expr is_wanted =
      logical_and(is_element, is_within(loop.shape(), {subscript.vars.begin(), subscript.vars.end()}));
  const Expr held_in = source.register_of(subscript.indices);
  const Expr owner = owner_of(source, subscript.indices, thread);

  Reach reach = Reach::Thread;
  for (int64_t each = 0; each < loop.registers(); ++each) {
    int64_t first_register = 0;
    for (int first = loop.threads().begin; first < loop.threads().end(); first += kWarpSize) {
      WarpValues warp;
      warp.bind(thread, WarpValue::counting_from(first));
      warp.bind(number, WarpValue::uniform(each, WarpValue::Trust::Exact));
      for (size_t axis = 0; axis < origin.size(); ++axis)
        warp.bind(subscript.vars[axis], warp.evaluate(origin[axis] + offset[axis]));
      const WarpValue wanted = warp.evaluate(is_wanted);
      const WarpValue registers = warp.evaluate(held_in);
      const WarpValue owners = warp.evaluate(owner);
      if (std::max({wanted.trust, registers.trust, owners.trust}) != WarpValue::Trust::Exact) return Reach::Beyond;
      // The code names the register that the first thread wants.
      if (first == loop.threads().begin) {
        if (warp.evaluate(is_element).lanes[0] == 0) return Reach::Beyond;
        first_register = registers.lanes[0];
      }
      for (int lane = 0; lane < kWarpSize; ++lane) {
        if (wanted.lanes[lane] == 0) continue;
        if (registers.lanes[lane] != first_register || owners.lanes[lane] / kWarpSize != first / kWarpSize)
          return Reach::Beyond;
        if (owners.lanes[lane] != first + lane) reach = Reach::Warp;
      }
    }
  }
  return reach;
}

}  // namespace

std::optional<ir::Stmt> gather_by_shuffles(const FragmentAccess& access, const RegisterLayout& source,
                                           const ir::Buffer& landing, const RegisterLayout& loop, const ir::Var& thread,
                                           const Location& at) {
  const layout::Subscript& subscript = access.subscript;
  const auto is_plain = [&](const Expr& index) { return can_be_enumerated(index, subscript); };
  if (source.threads() != loop.threads() || !loop.threads().is_aligned_to(kWarpSize) ||
      loop.registers() > kMostRegisters || access.fragment->dtype.bits() < 8 ||
      !std::ranges::all_of(subscript.indices, is_plain)) {
    return std::nullopt;
  }
  const Reach reach = reach_of(subscript, source, loop, thread);
  if (reach == Reach::Beyond) return std::nullopt;

  Expr value = load(access.fragment, subscript.indices);
  ir::Block body;
  if (reach == Reach::Warp) {
    const ir::Var fetched = ir::make_var("fetched", value->type);
    body.emplace_back(at,
                      ir::WarpExchange{ir::WarpExchange::Kind::ShuffleIndex, ir::int_constant(kUInt32, -1), value,
                                       owner_of(source, subscript.indices, thread) % kWarpSize, kWarpSize, fetched});
    value = fetched;
  }
  body.emplace_back(at, ir::Store{landing, {subscript.vars.begin(), subscript.vars.end()}, value});
  // Every lane must take part, even one that holds only padding.
  return ir::with_fresh_bindings({{at, layout::DistributedLoop{subscript.vars, loop.with_padding(), body}}}).front();
}

}  // namespace tileweave::passes
