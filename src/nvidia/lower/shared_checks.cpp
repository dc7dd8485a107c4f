#include "nvidia/lower/shared_checks.h"

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/lower/context.h"

namespace tileweave::lower {
namespace {

using ir::Op;

constexpr const char* kReport = R"(extern "C" void tw_outside_shared_buffer(unsigned, int, long long, int, int);
TW_INLINE void outside_shared_buffer(unsigned start, int size, long long offset, int bytes, int writes) {
  tw_outside_shared_buffer(start, size, offset, bytes, writes);
})";

/// An index may run on into the next row, as it does in C.
Block check_access(const Buffer& buffer, const std::vector<Expr>& indices, DType type, bool writes, const Location& at,
                   const Site& site) {
  if (buffer->scope != Scope::Shared) return {};
  const std::vector<Expr>& shape = buffer->shape;
  const int64_t run = std::max(type.lanes / buffer->dtype.lanes, 1);
  Expr offset = ir::int_constant(kInt64, 0);
  bool is_inside = true;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr index = cast(kInt64, indices[axis]);
    const Expr last = shape[axis] - (axis + 1 == shape.size() ? run : 1);
    is_inside = is_inside && site.facts.proves(index >= 0) && site.facts.proves(index <= last);
    offset = offset * shape[axis] + index;
  }
  if (is_inside) return {};
  const Expr elements = element_count(shape);
  const Stmt report = invoke(at, "outside_shared_buffer", kReport,
                             {shared_address(buffer, std::vector<Expr>(shape.size(), 0)),
                              cast(kInt32, (elements * buffer->dtype.bits() + 7) / 8),
                              offset * buffer->dtype.bits() / 8, type.bytes(), writes ? 1 : 0});
  return {{at, ir::If{logical_or(offset > elements - run, offset < 0), {report}}}};
}

Block check_loads(const Expr& expr, const Location& at, const Site& site) {
  Block checks;
  for (size_t i = 0; i < expr->args.size(); ++i) {
    const std::optional<bool> when = evaluated_when(expr, i);
    if (!when) {
      append(checks, check_loads(expr->args[i], at, site));
    } else if (has_load(expr->args[i])) {
      const Expr reached = *when ? expr->args[0] : logical_not(expr->args[0]);
      Site there = site;
      there.facts.assume(reached);
      const Block inner = check_loads(expr->args[i], at, there);
      if (!inner.empty()) checks.emplace_back(at, ir::If{reached, inner});
    }
  }
  if (expr->op == Op::Load) append(checks, check_access(expr->buffer, expr->args, expr->type, false, at, site));
  return checks;
}

}  // namespace

Block check_shared_indices(const Block& block, Site site) {
  Block result;
  for (const Stmt& stmt : block) {
    const Location& at = stmt.location();
    for_each_expr(stmt, [&](const Expr& expr) { append(result, check_loads(expr, at, site)); });
    if (const auto* store = stmt.as<ir::Store>())
      append(result, check_access(store->buffer, store->indices, store->value->type, true, at, site));
    if (const auto* atomic = stmt.as<ir::Atomic>())
      append(result,
             check_access(atomic->buffer, atomic->indices, atomic->type(), static_cast<bool>(atomic->value), at, site));
    result.push_back(map_blocks(stmt, site, check_shared_indices));
    site.step_over(stmt);
  }
  return result;
}

}  // namespace tileweave::lower
