#include "compiler/strict_bounds.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "nvidia/codegen/code.h"

namespace tileweave::compiler {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;
using ir::Stmt;

constexpr const char* kReporter =
    R"(extern "C" __device__ void tw_fail_with(const unsigned char*, double, double, double);
__device__ void {}(long long index, long long size) {{ tw_fail_with((const unsigned char*){}, index, size, 0); }}
)";

class BoundsChecker {
 public:
  BoundsChecker(ir::Kernel& kernel, int& reporters) : kernel_(kernel), reporters_(reporters) {}

  void run() {
    for (size_t known = ~size_t{0}; known != variables_.size() + buffers_.size();) {
      known = variables_.size() + buffers_.size();
      ir::walk(kernel_.body, [&](const Stmt& stmt) { follow_loaded_values(stmt); });
    }
    kernel_.body = checked(kernel_.body);
  }

 private:
  bool holds_loaded(const Buffer& buffer) const {
    const Buffer storage = storage_of(buffer);
    return storage->scope == ir::Scope::Global ? !is_rank_table(storage) : buffers_.contains(storage);
  }

  bool is_loaded(const Expr& expr) const {
    return contains(expr, [&](const Expr& part) {
      return part->op == Op::Load ? holds_loaded(part->buffer) : part->var && variables_.contains(part->var);
    });
  }

  void follow_loaded_values(const Stmt& stmt) {
    // A loop's own variable counts from zero, whatever its extent.
    if (stmt.is<ir::For>() || stmt.is<ir::Parallel>()) return;
    ir::Effects effects;
    stmt.declare_effects(effects);
    bool loaded = std::ranges::any_of(effects.accesses, [&](const ir::Access& access) {
      return access.reads() && holds_loaded(access.region.buffer);
    });
    if (const auto* store = stmt.as<ir::Store>()) {
      loaded = is_loaded(store->value);
    } else {
      for_each_expr(stmt, [&](const Expr& expr) { loaded = loaded || is_loaded(expr); });
    }
    if (!loaded) return;
    for (const ir::Var& var : bindings_of(stmt)) variables_.insert(var);
    for (const ir::Access& access : effects.accesses) {
      if (access.writes()) buffers_.insert(storage_of(access.region.buffer));
    }
  }

  /// Whether a loaded term has a factor, as a page number does.
  bool is_scaled(const Expr& index) const {
    return contains(index, [&](const Expr& part) {
      return part->op == Op::Mul ? is_loaded(part) : part->var && scaled_.contains(part->var);
    });
  }

  /// As an int64.
  Expr loaded_part(const Expr& index) const {
    const std::vector<Expr>& args = index->args;
    if (!is_loaded(index)) return ir::int_constant(kInt64, as_int(index).value_or(0));
    if (index->op == Op::Variable && parts_.contains(index->var)) return parts_.at(index->var);
    if (index->op == Op::Add || index->op == Op::Sub)
      return binary(index->op, loaded_part(args[0]), loaded_part(args[1]));
    if (index->op == Op::Mul && !is_loaded(args[1])) return loaded_part(args[0]) * cast(kInt64, args[1]);
    if (index->op == Op::Mul && !is_loaded(args[0])) return loaded_part(args[1]) * cast(kInt64, args[0]);
    if (index->op == Op::Cast && args[0]->type.is_int() && index->type.bits() >= 32) return loaded_part(args[0]);
    return cast(kInt64, index);
  }

  Block check_region(const ir::Region& region, const Location& at) {
    const Buffer& tensor = region.buffer;
    Block checks;
    if (tensor->scope != ir::Scope::Global || is_rank_table(tensor)) return checks;
    const int first_axis = peer_family(tensor) ? 1 : 0;
    for (int axis = first_axis; axis < tensor->rank(); ++axis) {
      if (!is_loaded(region.origin[axis])) continue;
      const Expr index = cast(kInt64, region.origin[axis]), size = cast(kInt64, tensor->shape[axis]);
      const Expr part = loaded_part(region.origin[axis]);
      // The offset of an empty run may be the very end.
      const bool starts_run = !is_int(region.extents[axis], 1) || !equal(part, index);
      const Expr beyond = starts_run && !is_scaled(region.origin[axis]) ? part > size : part >= size;
      Expr fails =
          logical_and(logical_or(index + region.extents[axis] <= 0, index >= size), logical_or(part < 0, beyond));
      for (const Expr& extent : region.extents) fails = logical_and(fails, extent > 0);

      const std::string name = format("tw_report_index_{}", reporters_++);
      const std::string text =
          format("out of bounds: index {{}}, which comes from memory, on axis {} of `{}`, whose size is {{}}",
                 axis - first_axis, storage_of(tensor)->name);
      kernel_.prelude.push_back(format(kReporter, name, codegen::string_literal(text)));
      checks.emplace_back(at, ir::If{fails, {{at, ir::ExternCall{name, {index, size}}}}});
    }
    return checks;
  }

  Block check_loads(const Expr& expr, const Location& at) {
    Block checks;
    for (size_t i = 0; i < expr->args.size(); ++i) {
      const Block inner = check_loads(expr->args[i], at);
      const std::optional<bool> when = evaluated_when(expr, i);
      if (!when) {
        append(checks, inner);
      } else if (!inner.empty() && expr->args[0]->type.lanes == 1) {
        checks.emplace_back(at, ir::If{*when ? expr->args[0] : logical_not(expr->args[0]), inner});
      }
    }
    if (expr->op == Op::Load) append(checks, check_region(ir::Region::element(expr->buffer, expr->args), at));
    return checks;
  }

  Block checked(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      const Location& at = stmt.location();
      if (!stmt.is<ir::Prefetch>() && !stmt.is<ir::Assume>()) {
        for_each_expr(stmt, [&](const Expr& expr) { append(result, check_loads(expr, at)); });
        ir::Effects effects;
        stmt.declare_effects(effects);
        for (const ir::Access& access : effects.accesses) append(result, check_region(access.region, at));
      }
      result.push_back(map_blocks(stmt, [&](const Block& nested) { return checked(nested); }));
      const auto* let = stmt.as<ir::Let>();
      if (let == nullptr || !let->var->type.is_int() || let->var->type.lanes > 1 || !is_loaded(let->value)) continue;
      if (is_scaled(let->value)) scaled_.insert(let->var);
      const Expr part = loaded_part(let->value);
      if (equal(part, cast(kInt64, let->value))) continue;
      const ir::Var held = ir::make_var(let->var->name + "_loaded", kInt64);
      result.emplace_back(at, ir::Let{held, part});
      parts_[let->var] = held;
    }
    return result;
  }

  ir::Kernel& kernel_;
  int& reporters_;  // Made so far, in all kernels of the function.
  // What may hold a value that came from global memory.
  std::set<ir::Var> variables_;
  std::set<Buffer> buffers_;
  std::set<ir::Var> scaled_;
  std::map<ir::Var, Expr> parts_;  // The loaded parts of variables that have other terms too.
};

}  // namespace

ir::Function with_strict_bounds(ir::Function function) {
  int reporters = 0;
  for (ir::Kernel& kernel : function.kernels) BoundsChecker(kernel, reporters).run();
  return function;
}

}  // namespace tileweave::compiler
