#include "arith/facts.h"

#include "arith/simplifier.h"
#include "ir/visit.h"

namespace tileweave::arith {

using ir::Expr;

struct Facts::State {
  explicit State(Knowledge knowledge) : known(std::move(knowledge)) {}

  const Knowledge known;
  Simplifier transparent{known};
  Simplifier emitting{known, &transparent};
};

namespace {

/// A chain of values that each use the last one twice would otherwise double with every link.
constexpr int kLargestTransparentValue = 256;

Atom atom_of(const ir::Var& var) {
  return std::make_shared<const AtomNode>(identified({.leaf = var, .range = interval_of(var->type)}));
}

int expanded_size(const Knowledge& known, const Expr& expr) {
  int size = 0;
  ir::contains(expr, [&](const Expr& part) {
    const Record* record = part->var ? known.find(identified({.leaf = part})) : nullptr;
    size += record && record->binding ? record->binding->size : 1;
    return size > kLargestTransparentValue;
  });
  return size;
}

}  // namespace

Facts::State& Facts::state() const {
  if (!state_) state_ = std::make_shared<State>(Knowledge());
  return *state_;
}

template <class Change>
void Facts::update(const Change& change) {
  Knowledge known = state().known;
  try {
    change(known);
  } catch (const TooLarge&) {
    return;  // Knowing less is always sound.
  }
  state_ = std::make_shared<State>(std::move(known));
}

void Facts::bind_interval(const ir::Var& var, Interval interval) {
  if (!is_integral(var->type) || interval.min > interval.max) return;
  update([&](Knowledge& known) { known.restrict(atom_of(var), interval); });
}

void Facts::bind_range(const ir::Var& var, const Expr& extent) {
  if (const auto count = as_int(extent)) return bind_interval(var, {0, std::max<int64_t>(*count, 1) - 1});
  bind_interval(var, {.min = 0});
  update([&](Knowledge& known) {
    Simplifier& simplifier = state().transparent;
    known.assume_non_negative(simplifier.normal_form(extent) - simplifier.normal_form(var) - 1);
  });
}

void Facts::bind_value(const ir::Var& var, const Expr& value) {
  if (!is_integral(var->type) || !is_integral(value->type)) return;
  const Expr typed = ir::cast(var->type, value);
  update([&](Knowledge& known) {
    const Sum& sum = state().transparent.normal_form(typed);
    const int size = expanded_size(known, typed);
    const bool has_transparent_type = is_index(var->type) || var->type.is_bool();
    if (has_transparent_type && size <= kLargestTransparentValue && !ir::has_load(typed) && !ir::uses(typed, var)) {
      known.bind(atom_of(var), {.value = typed, .sum = sum, .size = size});
    } else {
      known.restrict(atom_of(var), intersect(known.range(sum), interval_of(var->type)));
      known.assume_multiple(Sum(atom_of(var)), known.divisor(sum));
    }
  });
}

void Facts::assume(const Expr& condition) {
  update([&](Knowledge& known) { state().transparent.learn(known, condition, true); });
}

Expr Facts::simplify(const Expr& expr) const { return state().transparent.simplify(expr); }

Expr Facts::simplify_for_emission(const Expr& expr) const { return state().emitting.simplify(expr); }

bool Facts::proves(const Expr& condition) const { return is_int(simplify(condition), 1); }

LinearForm Facts::linear_form(const Expr& expr) const {
  Simplifier& simplifier = state().transparent;
  const auto one_term = [&] { return LinearForm{.terms = {{simplify(expr), 1}}}; };
  if (!is_integral(expr->type)) return one_term();
  const Sum& sum = simplifier.normal_form(expr);
  Rebuilder rebuilder = simplifier.rebuilder_for(expr);
  LinearForm form{.constant = sum.constant};
  try {
    for (const Term& term : sum.terms) {
      Expr atom = term.atom->leaf;
      if (!atom) atom = rebuilder.atom(term.atom, kInt32);
      if (!atom) atom = rebuilder.atom(term.atom, kInt64);
      if (!atom) return one_term();
      form.terms.push_back({atom, term.coefficient});
    }
  } catch (const TooLarge&) {
    return one_term();
  }
  return form;
}

Interval Facts::interval(const Expr& expr) const {
  if (!is_integral(expr->type)) return {};
  const Sum& sum = state().transparent.normal_form(expr);
  try {
    return state().known.range(sum);
  } catch (const TooLarge&) {
    return rough_range(sum);
  }
}

int64_t Facts::divisor(const Expr& expr) const {
  try {
    return is_integral(expr->type) ? state().known.divisor(state().transparent.normal_form(expr)) : 1;
  } catch (const TooLarge&) {
    return 1;
  }
}

}  // namespace tileweave::arith
