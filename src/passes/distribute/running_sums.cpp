#include "passes/distribute/running_sums.h"

#include <algorithm>
#include <span>

#include "ir/control.h"
#include "ir/visit.h"

namespace tileweave::passes {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;

/// Each is a statement without its blocks, or a tile operation, that names `buffer`.
size_t count_uses(const Block& block, const Buffer& buffer) {
  size_t uses = 0;
  for (const Stmt& stmt : block) {
    const bool is_whole = stmt.is_collective() || stmt.is<Fold>();
    uses += ir::buffers_of({is_whole ? stmt : without_blocks(stmt)}).count(buffer);
    if (!is_whole) for_each_block(stmt, [&](const Block& nested) { uses += count_uses(nested, buffer); });
  }
  return uses;
}

/// Whether `value` is the sum and the total at `element`, each times what all its holders agree on.
bool is_linear(const Expr& value, const std::vector<Expr>& element, const RunningSum& running) {
  const auto is_term = [&](const Expr& part) { return part->buffer == running.sum || part->buffer == running.total; };
  const auto may_differ = [&](const Expr& part) {
    if (part->var) return std::ranges::none_of(element, [&](const Expr& index) { return index->var == part->var; });
    return part->buffer && (part->buffer->scope != ir::Scope::Fragment || is_term(part) || !equal(part->args, element));
  };
  const auto side = [&](size_t index) { return is_linear(value->args[index], element, running); };
  const auto scaled = [&](size_t index) { return side(index) && !contains(value->args[1 - index], may_differ); };
  if (value->op == ir::Op::Add) return side(0) && side(1);
  if (value->op == ir::Op::Mul) return scaled(0) || scaled(1);
  return value->op == ir::Op::Load && is_term(value) && equal(value->args, element);
}

/// Whether `stmt` is a loop that does nothing with the sum and the total but to update the total linearly.
bool is_update(const Stmt& stmt, const RunningSum& running) {
  const auto* loop = stmt.as<ir::Parallel>();
  return loop != nullptr && std::ranges::all_of(loop->body, [&](const Stmt& nested) {
           const auto* store = nested.as<ir::Store>();
           if (store != nullptr && store->buffer == running.total)
             return is_linear(store->value, store->indices, running);
           return count_uses({nested}, running.sum) + count_uses({nested}, running.total) == 0;
         });
}

/// What the first loop to read `sum` stores it in.
Buffer total_of(const Buffer& sum, std::span<const Stmt> later) {
  for (const Stmt& stmt : later) {
    if (!stmt.is<ir::Parallel>()) continue;
    for (const Stmt& nested : stmt.as<ir::Parallel>()->body) {
      if (nested.is<ir::Store>() && count_uses({nested}, sum) > 0) return nested.as<ir::Store>()->buffer;
    }
  }
  return {};
}

std::optional<RunningSum> running_sum_at(const Block& block, size_t position, const Stmt& loop, const Block& kernel) {
  const auto* fold = block[position].as<Fold>();
  if (fold == nullptr || fold->combiner != ir::Combiner::Sum) return std::nullopt;
  const Buffer sum = fold->store().buffer;
  const RunningSum names{block[position], sum,
                         fold->clear ? total_of(sum, std::span(block).subspan(position + 1)) : sum};
  const auto is_float_tile = [](const Buffer& buffer) {
    return buffer && buffer->scope == ir::Scope::Fragment && buffer->dtype == kFloat32;
  };
  if (!is_float_tile(sum) || !is_float_tile(names.total) || (fold->clear && names.total == sum) ||
      contains(fold->store().value,
               [&](const Expr& part) { return part->buffer == sum || part->buffer == names.total; }))
    return std::nullopt;

  RunningSum running = names;
  size_t uses_of_sum = 1, uses_of_total = fold->clear ? 0 : 1;
  for (size_t other = 0; other < block.size(); ++other) {
    const size_t of_total = count_uses({block[other]}, running.total);
    if (other == position || of_total == 0 || !is_update(block[other], running)) continue;
    running.updates.push_back(block[other]);
    uses_of_total += of_total;
    if (other > position) uses_of_sum += count_uses({block[other]}, sum);
  }
  // Nothing else may see one thread's share, where it expects the whole.
  const bool is_private =
      uses_of_total == count_uses({loop}, running.total) && (!fold->clear || uses_of_sum == count_uses(kernel, sum));
  return is_private ? std::optional(running) : std::nullopt;
}

}  // namespace

std::vector<RunningSum> running_sums(const Stmt& loop, const Block& kernel) {
  std::vector<RunningSum> found;
  const std::function<void(const Block&)> search = [&](const Block& block) {
    for (size_t position = 0; position < block.size(); ++position) {
      if (block[position].is<ir::If>()) for_each_block(block[position], search);
      if (std::optional<RunningSum> running = running_sum_at(block, position, loop, kernel))
        found.push_back(std::move(*running));
    }
  };
  for_each_block(loop, search);
  return found;
}

}  // namespace tileweave::passes
