#include "nvidia/lower/unrolling.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "ir/control.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::lower {
namespace {

using ir::Block;
using ir::Expr;
using ir::Stmt;

/// Unrolling this many iterations leaves a loop with no overhead worth having.
constexpr double kEnoughIterations = 16;
/// In statements: what the CUDA compiler gets through in about a second, and what is the most to ask of it.
constexpr double kModestCode = 512;
constexpr double kLargestCode = 2048;
/// A larger array is in memory however it is indexed.
constexpr int64_t kMostElementsInRegisters = 1024;

/// What the indices of registers depend on.
struct Pickers {
  std::set<ir::Var> of_any, of_fragments;
  std::set<ir::Buffer> counters;

  bool include(const ir::For& loop) const {
    const auto counts = [&](const Stmt& stmt) {
      return stmt.is<ir::Store>() && counters.contains(stmt.as<ir::Store>()->buffer);
    };
    return of_any.contains(loop.var) || (!counters.empty() && contains(loop.body, counts));
  }

  explicit Pickers(const Block& body) {
    ir::walk(body, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<ir::Let>()) values_.emplace(let->var, let->value);
      if (const auto* store = stmt.as<ir::Store>()) note(store->buffer, store->indices);
      for_each_expr(stmt, [&](const Expr& root) {
        walk(root, [&](const Expr& expr) {
          if (expr->buffer) note(expr->buffer, expr->args);
        });
      });
    });
  }

 private:
  void note(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
    if (buffer->scope != ir::Scope::Local || product(constants_of(buffer->shape)) > kMostElementsInRegisters) return;
    for (const Expr& index : indices) {
      add(index, of_any);
      if (buffer->internal) add(index, of_fragments);
    }
  }

  void add(const Expr& index, std::set<ir::Var>& vars) {
    for (std::vector<Expr> open{index}; !open.empty();) {
      const Expr next = open.back();
      open.pop_back();
      walk(next, [&](const Expr& part) {
        if (part->buffer && part->buffer->scope == ir::Scope::Local) counters.insert(part->buffer);
        if (!part->var || !vars.insert(part->var).second) return;
        for (auto [value, end] = values_.equal_range(part->var); value != end; ++value) open.push_back(value->second);
      });
    }
  }

  std::multimap<ir::Var, Expr> values_;
};

/// How many times the CUDA compiler is asked to repeat the blocks of `stmt`.
double copies_of(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr) return 1;
  if (loop->unroll_factor > 0) return loop->unroll_factor;
  return loop->kind == ir::LoopKind::Unrolled ? static_cast<double>(as_int(loop->extent).value_or(1)) : 1;
}

double code_size(const Block& block) {
  double size = 0;
  for (const Stmt& stmt : block) {
    double nested = 0;
    for_each_block(stmt, [&](const Block& inner) { nested += code_size(inner); });
    size += std::max(nested, 1.0) * copies_of(stmt);
  }
  return size;
}

/// Straight code on shared memory. Unrolled, its offsets are constants, which the CUDA compiler can tell apart.
bool only_walks_shared_memory(const ir::For& loop) {
  const auto is_simple = [](const Stmt& stmt) { return stmt.is<ir::Let>() || stmt.is<ir::Store>(); };
  if (loop.kind != ir::LoopKind::Serial || !std::ranges::all_of(loop.body, is_simple)) return false;
  const std::set<ir::Buffer> buffers = buffers_of(loop.body);
  const auto has = [&](ir::Scope scope) {
    return std::ranges::any_of(buffers, [&](const ir::Buffer& buffer) { return buffer->scope == scope; });
  };
  return has(ir::Scope::Shared) && !has(ir::Scope::Global);
}

/// `block` is repeated `copies` times by the loops around it.
Block settle(const Block& block, double copies, const Pickers& pickers) {
  Block result;
  for (const Stmt& stmt : block) {
    const auto* original = stmt.as<ir::For>();
    if (original == nullptr || original->unroll_factor > 0 || !(as_int(original->extent) > 1)) {
      result.push_back(map_blocks(stmt, [&](const Block& nested) { return settle(nested, copies, pickers); }));
      continue;
    }
    ir::For loop = *original;
    const bool picks = pickers.include(loop);
    loop.body = settle(loop.body, picks ? copies * copies_of(stmt) : copies, pickers);
    const auto iterations = static_cast<double>(loop.extent->int_value);
    const double each = std::max(code_size(loop.body), 1.0);
    const bool is_too_long = iterations * each > kLargestCode ||
                             (iterations > kEnoughIterations && copies * iterations * each > kModestCode);
    if (loop.kind == ir::LoopKind::Unrolled && !picks && is_too_long) {
      loop.kind = ir::LoopKind::Serial;
      const double affordable = std::clamp(kModestCode / (copies * each), 1.0, kEnoughIterations);
      loop.unroll_factor = static_cast<int>(std::bit_floor(static_cast<unsigned>(affordable)));
    } else if (const double size = copies * iterations * each;
               (pickers.of_fragments.contains(loop.var) && size <= kLargestCode) ||
               (only_walks_shared_memory(loop) && size <= kModestCode)) {
      loop.kind = ir::LoopKind::Unrolled;
    }
    result.emplace_back(stmt.location(), std::move(loop));
  }
  return result;
}

}  // namespace

Block settle_unrolling(const Block& body) { return settle(body, 1, Pickers(body)); }

}  // namespace tileweave::lower
