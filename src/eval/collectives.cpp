#include "eval/collectives.h"

#include <algorithm>

#include "eval/tile_ops.h"
#include "ir/annotations.h"
#include "support/math.h"

namespace tileweave::eval {
namespace {

void gather(State& state, const ir::Collective& op, const std::vector<Contribution>& all, int thread) {
  const ir::Buffer& part = op.operands[0];
  const ir::Buffer& whole = op.operands[1];
  const Indices shape = state.integers(part->shape, thread);
  for (int64_t unit = 0; unit < std::ssize(all); ++unit) {
    auto next = all[unit][0].begin();
    for_each_point(shape, [&](Indices point) {
      point[op.dim] += unit * shape[op.dim];
      if (const Place place = state.find(whole, point, thread, 0))
        place.write(convert(part->dtype, whole->dtype, *next));
      ++next;
    });
  }
}

}  // namespace

Contribution contribution_to(State& state, const ir::Collective& op, int thread) {
  Contribution own;
  for (const ir::Buffer& operand : op.operands) {
    std::vector<Bits>& values = own.emplace_back();
    for_each_point(state.integers(operand->shape, thread), [&](const Indices& point) {
      values.push_back(state.read(state.find(operand, point, thread, 0), operand, thread));
    });
  }
  return own;
}

void complete(State& state, const ir::Collective& op, const std::vector<Contribution>& all, int thread,
              const std::function<void(const ir::Block&)>& run) {
  if (op.kind == ir::Collective::Kind::Barrier) return;
  if (op.kind == ir::Collective::Kind::AllGather) return gather(state, op, all, thread);
  const size_t count = op.operands.size();
  const ir::Block steps(op.body.begin(), op.body.end() - 1);
  const std::vector<ir::Expr>& yielded = op.body.back().as<ir::Yield>()->values;
  const size_t elements = std::ranges::max(all[0], {}, &std::vector<Bits>::size).size();
  Contribution results = all[0];
  for (size_t element = 0; element < elements; ++element) {
    const auto position = [&](size_t k) { return element / (elements / results[k].size()); };
    const auto term = [&](size_t unit, size_t k) {
      return convert(op.operands[k]->dtype, op.left[k]->type, all[unit][k][position(k)]);
    };
    std::vector<Bits> values(count);
    for (size_t k = 0; k < count; ++k) values[k] = term(0, k);
    for (size_t unit = 1; unit < all.size(); ++unit) {
      for (size_t k = 0; k < count; ++k) {
        state.bind_uniform(op.left[k], values[k]);
        state.bind_uniform(op.right[k], term(unit, k));
      }
      run(steps);
      for (size_t k = 0; k < count; ++k) values[k] = state.value(yielded[k], thread);
    }
    for (size_t k = 0; k < count; ++k)
      results[k][position(k)] = convert(op.left[k]->type, op.operands[k]->dtype, values[k]);
  }
  for (size_t k = 0; k < count; ++k) {
    auto next = results[k].begin();
    for_each_point(state.integers(op.operands[k]->shape, thread), [&](const Indices& point) {
      if (const Place place = state.find(op.operands[k], point, thread, 0)) place.write(*next);
      ++next;
    });
  }
}

}  // namespace tileweave::eval
