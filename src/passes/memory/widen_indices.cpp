#include <algorithm>
#include <span>
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "ir/widen.h"
#include "passes/passes.h"

/// Authors write `offset = block * STEP` in int32 because nothing tells them not to, and mean what Python would. The
/// passes reason in unbounded integers, so this last one makes the code agree with them where it indexes a tensor.
///
/// An index on an axis of ordinary size needs nothing: if it overflowed it would have been far outside. It is widened
/// if its axis may be long, or if it is made from a value that can be far larger than the index itself.
namespace tileweave::passes {
namespace {

using analysis::kLongestOrdinaryAxis;
using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;
using ir::Stmt;
using ir::Var;

/// Beyond the sum of a few int32 values: only a product gets this far.
constexpr int64_t kFar = int64_t{1} << 34;

/// What is known of the int32 arithmetic that a value comes from.
struct Risk {
  bool overflows = false;  // Somewhere it may.
  bool far = false;        // And by a wide margin.
  bool divided = false;    // Such a value is brought back into range, as by `flat // n`.
  bool unbounded = false;  // It has an operand of which little is known, so the rest may be false alarms.
  bool loaded = false;     // It has an operand from shared or global memory.

  void add(const Risk& other) {
    overflows |= other.overflows;
    far |= other.far;
    divided |= other.divided;
    unbounded |= other.unbounded;
    loaded |= other.loaded;
  }
};

bool is_comparison(const Expr& expr) {
  return expr->op >= Op::Equal && expr->op <= Op::LessEqual && expr->args[0]->type == kInt32;
}

/// The variable that `stmt` binds to `value` or counts up to it.
std::pair<Var, Expr> definition_in(const Stmt& stmt) {
  if (const auto* let = stmt.as<ir::Let>()) return {let->var, let->value};
  if (const auto* loop = stmt.as<ir::For>()) return {loop->var, loop->extent};
  return {};
}

/// Changes a statement's own fields: its subscripts by `index`, and its other expressions by `other`.
struct IndexFields final : ir::Fields {
  std::function<Expr(const Buffer&, size_t axis, const Expr&)> index;
  std::function<Expr(const Expr&)> other;
  Buffer last;

  void indices(std::vector<Expr>& values) const {
    for (size_t axis = 0; axis < values.size(); ++axis) values[axis] = index(last, axis, values[axis]);
  }
  void expr(std::string_view /*name*/, Expr& value) override {
    if (value) value = other(value);
  }
  void exprs(std::string_view name, std::vector<Expr>& values) override {
    name == "indices" && last ? indices(values) : Fields::exprs(name, values);
  }
  void region(std::string_view name, ir::Region& value) override {
    last = value.buffer;
    indices(value.origin);
    Fields::exprs(name, value.extents);
  }
  void buffer(std::string_view /*name*/, Buffer& value) override { last = value; }
  void binding(std::string_view /*name*/, Var& /*value*/) override {}
  void block(std::string_view /*name*/, Block& /*value*/) override {}
};

class Widening {
 public:
  explicit Widening(CompilationUnit& unit) : unit_(unit) {}

  Block run(const Block& body) && {
    const Site start = Site::at_start(unit_);
    walk(body, start, [&](const Stmt& stmt, const Site& site) { survey(stmt, site); });
    return has_wide_index_ ? rewritten(body, start) : body;
  }

 private:
  void survey(const Stmt& stmt, const Site& site) {
    if (const auto [var, value] = definition_in(stmt); var && var->type.is_int()) {
      risks_[var].add(risk_of(value, site));
      definitions_.emplace(var, value);
    }
    const auto note = [&](const Buffer& buffer, const std::vector<Expr>& indices) {
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        if (!must_be_wide(buffer, axis, indices[axis], site)) continue;
        has_wide_index_ = true;
        widen_names_in(indices[axis]);
      }
    };
    ir::Effects own;
    stmt.declare_effects(own);
    for (const ir::Access& access : own.accesses) {
      note(access.region.buffer, access.region.origin);
      if (access.async_proxy) require_short_axes(access.region.buffer);
    }
    for_each_expr(stmt, [&](const Expr& root) {
      walk(root, [&](const Expr& part) {
        if (part->buffer) note(part->buffer, part->args);
      });
    });
  }

  /// The coordinates of a bulk copy have 32 bits.
  void require_short_axes(const Buffer& tensor) {
    for (const Expr& size : std::span(tensor->shape).subspan(peer_family(tensor) ? 1 : 0)) {
      const Expr fits = widened(size) <= INT32_MAX;
      if (!unit_.alignment.holds(fits, unit_.facts) && unit_.alignment.is_known_at_launch(size))
        unit_.alignment.demand(fits);
    }
  }

  Risk risk_of(const Expr& expr, const Site& site) const {
    Risk risk;
    if (expr->op == Op::IntConstant || !expr->type.is_int()) return risk;
    if (const auto named = expr->var ? risks_.find(expr->var) : risks_.end(); named != risks_.end())
      return named->second;
    const arith::Interval range = site.facts.interval(expr);
    if (expr->var || expr->buffer || (expr->op == Op::Cast && expr->args[0]->type != kInt32)) {
      risk.unbounded = !range.within(-kLongestOrdinaryAxis / 64, kLongestOrdinaryAxis / 64);
      risk.loaded =
          contains(expr, [](const Expr& part) { return part->buffer && part->buffer->scope != ir::Scope::Local; });
      return risk;
    }
    for (const Expr& operand : expr->args) risk.add(risk_of(operand, site));
    const bool shrinks =
        (expr->op >= Op::FloorDiv && expr->op <= Op::Min) || expr->op == Op::ShiftRight || expr->op == Op::Sub;
    risk.divided |= risk.far && shrinks;
    if (is_widenable(expr)) risk.add({.overflows = !holds(kInt32, range), .far = !range.within(-kFar, kFar)});
    return risk;
  }

  bool must_be_wide(const Buffer& tensor, size_t axis, const Expr& index, const Site& site) {
    if (tensor->scope != ir::Scope::Global || as_int(index) || (axis == 0 && peer_family(tensor))) return false;
    const auto [elements, is_new] = most_elements_.try_emplace(tensor, 1);
    for (size_t i = peer_family(tensor) ? 1 : 0; is_new && i < tensor->shape.size(); ++i)
      elements->second *= static_cast<double>(site.facts.interval(tensor->shape[i]).max);
    const Risk risk = risk_of(index, site);
    if (!risk.overflows) return false;
    const bool is_long = !unit_.alignment.holds(widened(tensor->shape[axis]) <= kLongestOrdinaryAxis, unit_.facts);
    has_long_axis_ |= is_long;
    return is_long || !risk.unbounded || (risk.far && risk.loaded) ||
           (risk.divided && elements->second > kLongestOrdinaryAxis);
  }

  void widen_names_in(const Expr& expr) {
    if (expr->buffer) return;
    for (const Expr& operand : expr->args) widen_names_in(operand);
    const Var& var = expr->var;
    if (!var || !risks_.contains(var) || !risks_.at(var).overflows || !followed_.insert(var).second) return;
    if (var->type == kInt32) twins_.emplace(var, ir::make_var(var->name, kInt64));
    for (auto [entry, end] = definitions_.equal_range(var); entry != end; ++entry) widen_names_in(entry->second);
  }

  bool has_twin(const Expr& expr) const {
    if (expr->var) return twins_.contains(expr->var);
    return is_widenable(expr) &&
           std::ranges::any_of(expr->args, [&](const Expr& operand) { return has_twin(operand); });
  }

  /// The integer `expr` as an int64 that cannot overflow.
  Expr wide(const Expr& expr, const Site& site) {
    if (expr->type == kInt64 && !expr->buffer && !expr->args.empty()) {
      std::vector<Expr> operands = expr->args;
      for (Expr& operand : operands)
        operand =
            operand->type.is_signed_int() && operand->type.bits() >= 32 ? wide(operand, site) : same(operand, site);
      return expr->op == Op::Cast ? cast(kInt64, operands[0]) : with_args(expr, operands);
    }
    return widened(expr, [&](const Expr& part) {
      if (part->var && twins_.contains(part->var)) return Expr(twins_.at(part->var));
      return is_widenable(part) && (has_twin(part) || risk_of(part, site).overflows) ? Expr() : same(part, site);
    });
  }

  /// `expr` in its own type.
  Expr same(const Expr& expr, const Site& site) {
    if (has_twin(expr)) return cast(kInt32, wide(expr, site));
    const auto is_at_risk = [&](const Expr& side) {
      return has_twin(side) || (has_long_axis_ && risk_of(side, site).overflows);
    };
    const bool takes_wide = (is_comparison(expr) || (expr->op == Op::Cast && expr->args[0]->type == kInt32)) &&
                            std::ranges::any_of(expr->args, is_at_risk);
    std::vector<Expr> operands = expr->args;
    for (size_t i = 0; i < operands.size(); ++i) {
      Expr& operand = operands[i];
      if (expr->buffer) {
        operand = index(expr->buffer, i, operand, site);
      } else {
        operand = takes_wide && operand->type == kInt32 ? wide(operand, site) : same(operand, site);
      }
    }
    return expr->op == Op::Cast && operands[0]->type == expr->type ? operands[0] : with_args(expr, std::move(operands));
  }

  Expr index(const Buffer& buffer, size_t axis, const Expr& value, const Site& site) {
    return must_be_wide(buffer, axis, value, site) ? wide(value, site) : same(value, site);
  }

  Block rewritten(const Block& block, Site site) {
    Block result;
    for (const Stmt& stmt : block) {
      const Stmt inner =
          map_blocks(stmt, site, [&](const Block& nested, const Site& inside) { return rewritten(nested, inside); });
      append(result, with_own_fields_rewritten(inner, site));
      site.step_over(stmt);
    }
    return result;
  }

  /// A name keeps its int32 beside its twin, for the tensors that it may describe.
  Block with_own_fields_rewritten(const Stmt& stmt, const Site& site) {
    const Location& at = stmt.location();
    if (const auto [var, value] = definition_in(stmt); var && followed_.contains(var)) {
      const Var twin = var->type == kInt32 ? twins_.at(var) : var;
      Block narrow;
      if (twin != var) narrow.emplace_back(at, ir::Let{var, cast(kInt32, twin)});
      if (stmt.is<ir::Let>()) {
        narrow.insert(narrow.begin(), {at, ir::Let{twin, wide(value, site)}});
        return narrow;
      }
      ir::For loop = *stmt.as<ir::For>();
      loop.var = twin;
      loop.extent = wide(value, site);
      loop.body.insert(loop.body.begin(), narrow.begin(), narrow.end());
      return {{at, loop}};
    }
    IndexFields fields;
    fields.index = [&](const Buffer& buffer, size_t axis, const Expr& value) {
      return index(buffer, axis, value, site);
    };
    fields.other = [&](const Expr& value) { return same(value, site); };
    return {stmt.edited(fields)};
  }

  CompilationUnit& unit_;
  std::map<Var, Risk> risks_;
  std::multimap<Var, Expr> definitions_;
  std::map<Buffer, double> most_elements_;
  std::set<Var> followed_;    // The names that wide indices come from, if they may overflow.
  std::map<Var, Var> twins_;  // An int64 for each int32 among those.
  bool has_wide_index_ = false, has_long_axis_ = false;
};

}  // namespace

void widen_indices(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = Widening(unit).run(unit.kernel.body);
}

}  // namespace tileweave::passes
