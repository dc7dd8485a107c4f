#include <algorithm>
#include <span>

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
///
/// A variable is declared as an int32, so it is widened only if it indexes a tensor that no int32 could.
namespace tileweave::passes {
namespace {

using analysis::kLongestOrdinaryAxis;
using ir::kFar;
using ir::Op;
using ir::Var;

/// What is known of the int32 arithmetic that a value comes from.
struct Risk {
  bool overflows = false;  // Somewhere it may.
  bool far = false;        // And by a wide margin.
  bool divided = false;    // Such a value is brought back into range, as by `flat // n`.
  bool unbounded = false;  // It has an operand of which little is known, so the rest may be false alarms.
  bool loaded = false;     // It has an operand from shared or global memory.
  bool stored = false;     // It has an operand from a variable that may have overflowed.
  bool hashed = false;     // That variable holds a product of data, which may be meant to wrap.

  void add(const Risk& other) {
    overflows |= other.overflows;
    far |= other.far;
    divided |= other.divided;
    unbounded |= other.unbounded;
    loaded |= other.loaded;
    stored |= other.stored;
    hashed |= other.hashed;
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

/// The int32 registers that only loads and stores reach, with the values that are stored to each.
std::map<Buffer, std::vector<Expr>> variables_of(const Block& body) {
  std::map<Buffer, std::vector<Expr>> variables;
  std::set<Buffer> others;
  ir::walk(body, [&](const Stmt& stmt) {
    const auto* store = stmt.as<ir::Store>();
    if (store != nullptr && store->buffer->scope == Scope::Local && !store->buffer->view_of &&
        store->value->type == kInt32) {
      variables[store->buffer].push_back(store->value);
    } else {
      ir::Effects own;
      stmt.declare_effects(own);
      for (const ir::Access& access : own.accesses) others.insert(storage_of(access.region.buffer));
    }
    for_each_expr(stmt, [&](const Expr& root) {
      walk(root, [&](const Expr& part) {
        if (part->buffer && (part->op != Op::Load || part->type != kInt32 || part->buffer->view_of))
          others.insert(storage_of(part->buffer));
      });
    });
  });
  std::erase_if(variables, [&](const auto& entry) { return others.contains(entry.first); });
  return variables;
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
  void region(std::string_view name, Region& value) override {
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
  explicit Widening(CompilationUnit& unit) : unit_(unit), variables_(variables_of(unit.kernel.body)) {}

  Block run(const Block& body) && {
    const Site start = Site::at_start(unit_);
    // In a loop, a variable may be stored to after its use.
    if (!variables_.empty())
      walk(body, start, [&](const Stmt& stmt, const Site& site) { note_definition(stmt, site); });
    walk(body, start, [&](const Stmt& stmt, const Site& site) { survey(stmt, site); });
    return has_wide_index_ ? rewritten(body, start) : body;
  }

 private:
  void note_definition(const Stmt& stmt, const Site& site) {
    if (const auto [var, value] = definition_in(stmt); var && var->type.is_int()) {
      risks_[var].add(risk_of(value, site));
      definitions_.emplace(var, value);
    }
    const auto* store = stmt.as<ir::Store>();
    if (store == nullptr || !variables_.contains(store->buffer)) return;
    const Risk risk = risk_of(store->value, site);
    const bool feeds_back = contains(store->value, [&](const Expr& part) { return part->buffer == store->buffer; });
    variable_risks_[store->buffer].add(
        {.stored = risk.overflows || risk.stored, .hashed = risk.hashed || (risk.far && (risk.loaded || feeds_back))});
  }

  void survey(const Stmt& stmt, const Site& site) {
    note_definition(stmt, site);
    const auto note = [&](const Buffer& buffer, const std::vector<Expr>& indices) {
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        if (!must_be_wide(buffer, axis, indices[axis], site)) continue;
        has_wide_index_ = true;
        widen_names_in(indices[axis], risk_of(indices[axis], site).stored && outgrows_variables(buffer));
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
          contains(expr, [](const Expr& part) { return part->buffer && part->buffer->scope != Scope::Local; });
      if (expr->buffer && variable_risks_.contains(expr->buffer)) risk.add(variable_risks_.at(expr->buffer));
      return risk;
    }
    for (const Expr& operand : expr->args) risk.add(risk_of(operand, site));
    const bool shrinks =
        (expr->op >= Op::FloorDiv && expr->op <= Op::Min) || expr->op == Op::ShiftRight || expr->op == Op::Sub;
    risk.divided |= risk.far && shrinks;
    const bool reduces = (expr->op >= Op::FloorDiv && expr->op <= Op::TruncMod) || expr->op >= Op::BitAnd;
    if (risk.hashed && reduces && expr->op != Op::Select) risk.stored = false;
    if (is_widenable(expr)) risk.add({.overflows = !holds(kInt32, range), .far = !range.within(-kFar, kFar)});
    return risk;
  }

  bool must_be_wide(const Buffer& tensor, size_t axis, const Expr& index, const Site& site) {
    if (tensor->scope != Scope::Global || as_int(index) || (axis == 0 && peer_family(tensor))) return false;
    const auto [elements, is_new] = most_elements_.try_emplace(tensor, 1);
    for (size_t i = peer_family(tensor) ? 1 : 0; is_new && i < tensor->shape.size(); ++i)
      elements->second *= static_cast<double>(site.facts.interval(tensor->shape[i]).max);
    const Risk risk = risk_of(index, site);
    const bool is_large = risk.stored && outgrows_variables(tensor);
    if (!risk.overflows && !is_large) return false;
    const bool is_long = !unit_.alignment.holds(widened(tensor->shape[axis]) <= kLongestOrdinaryAxis, unit_.facts);
    has_long_axis_ |= is_long;
    return is_large || is_long || !risk.unbounded || (risk.far && risk.loaded) ||
           (risk.divided && elements->second > kLongestOrdinaryAxis);
  }

  bool outgrows_variables(const Buffer& tensor) {
    const Expr elements =
        ir::element_count({tensor->shape.begin() + (peer_family(tensor) ? 1 : 0), tensor->shape.end()});
    return !unit_.alignment.holds(elements <= kLongestOrdinaryAxis, unit_.facts);
  }

  void widen_names_in(const Expr& expr, bool with_variables) {
    if (expr->buffer) {
      if (with_variables) widen_variable(expr->buffer);
      return;
    }
    for (const Expr& operand : expr->args) widen_names_in(operand, with_variables);
    const Var& var = expr->var;
    if (!var || !risks_.contains(var)) return;
    const bool is_stored = with_variables && risks_.at(var).stored && followed_to_variables_.insert(var).second;
    const bool is_new = (risks_.at(var).overflows || is_stored) && followed_.insert(var).second;
    if (!is_new && !is_stored) return;
    if (is_new && var->type == kInt32) widened_.emplace(var, ir::make_var(var->name, kInt64));
    for (auto [entry, end] = definitions_.equal_range(var); entry != end; ++entry)
      widen_names_in(entry->second, with_variables);
  }

  void widen_variable(const Buffer& variable) {
    const auto risk = variable_risks_.find(variable);
    if (risk == variable_risks_.end() || !risk->second.stored || wide_variables_.contains(variable)) return;
    const Buffer twice_as_wide = ir::make_on_chip_buffer(variable->name, kInt64, Scope::Local,
                                                         ir::constants_of(variable->shape), variable->declared_at);
    wide_variables_.emplace(variable, twice_as_wide);
    for (const Expr& value : variables_.at(variable)) widen_names_in(value, true);
  }

  bool is_widened(const Expr& expr) const {
    if (expr->var) return widened_.contains(expr->var);
    if (expr->buffer) return wide_variables_.contains(expr->buffer);
    return is_widenable(expr) &&
           std::ranges::any_of(expr->args, [&](const Expr& operand) { return is_widened(operand); });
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
      if (part->var && widened_.contains(part->var)) return Expr(widened_.at(part->var));
      if (part->buffer && is_widened(part)) return load(wide_variables_.at(part->buffer), all_same(part->args, site));
      return is_widenable(part) && (is_widened(part) || risk_of(part, site).overflows) ? Expr() : same(part, site);
    });
  }

  /// `expr` in its own type.
  Expr same(const Expr& expr, const Site& site) {
    if (is_widened(expr)) return cast(kInt32, wide(expr, site));
    const auto is_at_risk = [&](const Expr& side) {
      return is_widened(side) || (has_long_axis_ && risk_of(side, site).overflows);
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

  std::vector<Expr> all_same(std::vector<Expr> exprs, const Site& site) {
    for (Expr& expr : exprs) expr = same(expr, site);
    return exprs;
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

  /// A name keeps its int32 beside its int64, for the tensors that it may describe.
  Block with_own_fields_rewritten(const Stmt& stmt, const Site& site) {
    const Location& at = stmt.location();
    if (const auto [var, value] = definition_in(stmt); var && followed_.contains(var)) {
      const Var widened = var->type == kInt32 ? widened_.at(var) : var;
      Block narrow;
      if (widened != var) narrow.emplace_back(at, ir::Let{var, cast(kInt32, widened)});
      if (stmt.is<ir::Let>()) {
        narrow.insert(narrow.begin(), {at, ir::Let{widened, wide(value, site)}});
        return narrow;
      }
      ir::For loop = *stmt.as<ir::For>();
      loop.var = widened;
      loop.extent = wide(value, site);
      loop.body.insert(loop.body.begin(), narrow.begin(), narrow.end());
      return {{at, loop}};
    }
    if (const auto* store = stmt.as<ir::Store>(); store != nullptr && wide_variables_.contains(store->buffer))
      return {
          {at, ir::Store{wide_variables_.at(store->buffer), all_same(store->indices, site), wide(store->value, site)}}};
    IndexFields fields;
    fields.index = [&](const Buffer& buffer, size_t axis, const Expr& value) {
      return index(buffer, axis, value, site);
    };
    fields.other = [&](const Expr& value) { return same(value, site); };
    return {stmt.edited(fields)};
  }

  CompilationUnit& unit_;
  std::map<Buffer, std::vector<Expr>> variables_;
  std::map<Var, Risk> risks_;
  std::map<Buffer, Risk> variable_risks_;
  std::multimap<Var, Expr> definitions_;
  std::map<Buffer, double> most_elements_;
  std::set<Var> followed_;      // The names that wide indices come from, if they may overflow.
  std::map<Var, Var> widened_;  // An int64 for each int32 among those.
  std::set<Var> followed_to_variables_;
  std::map<Buffer, Buffer> wide_variables_;
  bool has_wide_index_ = false, has_long_axis_ = false;
};

}  // namespace

void widen_indices(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = Widening(unit).run(unit.kernel.body);
}

}  // namespace tileweave::passes
