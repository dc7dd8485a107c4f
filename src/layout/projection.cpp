#include "layout/projection.h"

#include <algorithm>

#include "ir/visit.h"

namespace tileweave::layout {

using ir::Expr;
using ir::Var;

namespace {

std::vector<Expr> declare_digits(const Digits& digits, arith::Facts& facts) {
  std::vector<Expr> values;
  for (const Digit& digit : digits) {
    const Var var = ir::make_var("digit");
    facts.bind_interval(var, {0, digit.extent - 1});
    values.emplace_back(var);
  }
  return values;
}

/// The position of the variable that `atom` is, widened or not.
std::optional<size_t> position_of(const Expr& atom, const std::vector<Expr>& vars) {
  const Expr& bare = atom->op == ir::Op::Cast && atom->type == kInt64 ? atom->args[0] : atom;
  const auto found = std::ranges::find_if(vars, [&](const Expr& var) { return equal(var, bare); });
  return found == vars.end() ? std::nullopt : std::optional<size_t>(found - vars.begin());
}

/// The digits of a tile that is indexed by distinct loop variables alone, as digits of the loop.
std::optional<Digits> relabel(const Digits& digits, const Subscript& subscript) {
  const std::vector<Expr> vars(subscript.vars.begin(), subscript.vars.end());
  Digits result = digits;
  for (Digit& digit : result) {
    if (digit.replicates()) continue;
    const std::optional<size_t> position = position_of(subscript.indices[digit.axis], vars);
    if (!position) return std::nullopt;
    digit.axis = static_cast<int>(*position);
  }
  return result;
}

/// The same through the row-major offset, in which reshapes and slices are linear.
std::optional<Digits> relabel_by_offset(const RegisterLayout& tile, const Subscript& subscript,
                                        const std::vector<int64_t>& extents) {
  std::vector<int64_t> pitches(tile.shape().size());
  Expr offset = 0;
  int64_t pitch = 1;
  for (size_t axis = pitches.size(); axis-- > 0; pitch *= tile.shape()[axis]) {
    pitches[axis] = pitch;
    offset = offset + subscript.indices[axis] * pitch;
  }
  const std::vector<Expr> vars(subscript.vars.begin(), subscript.vars.end());
  const arith::LinearForm form = subscript.facts.linear_form(offset);

  Digits result = split_into_primes(tile.thread_digits());
  for (Digit& digit : result) {
    if (digit.replicates()) continue;
    const int64_t step = digit.stride * pitches[digit.axis];
    digit.axis = Digit::kNoAxis;
    for (const auto& [atom, coefficient] : form.terms) {
      const std::optional<size_t> var = position_of(atom, vars);
      if (!var || coefficient <= 0 || step % coefficient != 0 || step / coefficient >= extents[*var]) continue;
      digit = {digit.extent, static_cast<int>(*var), step / coefficient};
    }
    if (digit.replicates()) return std::nullopt;
  }
  return result;
}

void share_out_unused_axes(Digits& digits, const Subscript& subscript, const std::vector<int64_t>& extents,
                           int64_t width) {
  int64_t replicas = 1;
  for (const Digit& digit : digits) replicas *= digit.replicates() ? digit.extent : 1;
  while (width > 1 && extents.back() % (width * replicas) != 0) width /= 2;
  digits = split_into_primes(digits);
  for (int axis = static_cast<int>(extents.size()) - 1; axis >= 0; --axis) {
    const auto mentions = [&](const Expr& index) { return uses(index, subscript.vars[axis]); };
    if (std::ranges::any_of(subscript.indices, mentions)) continue;
    int64_t covered = axis + 1 == std::ssize(extents) ? width : 1;
    for (Digit& digit : digits) {
      if (!digit.replicates() || covered >= extents[axis]) continue;
      digit = {digit.extent, axis, covered};
      covered *= digit.extent;
    }
  }
}

}  // namespace

bool Projection::fixes_owners() const {
  return std::ranges::all_of(thread_digits, [&](const Digit& digit) {
    return digit.replicates() || is_int(facts.simplify(rest[digit.axis] / digit.stride % digit.extent), 0);
  });
}

int64_t Projection::replicas() const {
  int64_t count = 1;
  for (const Digit& digit : thread_digits) count *= digit.replicates() ? digit.extent : 1;
  return count;
}

std::optional<Projection> project(const RegisterLayout& loop, const Subscript& subscript) {
  Projection result{.facts = subscript.facts};
  const Digits primes = split_into_primes(loop.thread_digits());
  const std::vector<Expr> thread_values = declare_digits(primes, result.facts);
  const size_t rank = subscript.vars.size();
  const std::vector<Expr> by_thread = coordinates(primes, thread_values, rank);
  const std::vector<Expr> by_register =
      coordinates(loop.register_digits(), declare_digits(loop.register_digits(), result.facts), rank);
  ir::Substitution iteration;
  for (size_t i = 0; i < rank; ++i) iteration[subscript.vars[i]] = by_thread[i] + by_register[i];

  for (const Digit& digit : primes) result.thread_digits.push_back({.extent = digit.extent});
  for (size_t axis = 0; axis < subscript.indices.size(); ++axis) {
    const arith::LinearForm form = result.facts.linear_form(substitute(subscript.indices[axis], iteration));
    Expr rest = form.constant;
    for (const arith::LinearForm::Term& term : form.terms) {
      if (const std::optional<size_t> position = position_of(term.atom, thread_values)) {
        Digit& digit = result.thread_digits[*position];
        if (!digit.replicates() || term.coefficient < 0) return std::nullopt;
        digit = {digit.extent, static_cast<int>(axis), term.coefficient};
      } else if (contains(term.atom, [&](const Expr& part) { return part->var && position_of(part, thread_values); })) {
        return std::nullopt;
      } else {
        rest = rest + term.atom * term.coefficient;
      }
    }
    result.rest.push_back(rest);
  }
  result.thread_digits = merged(result.thread_digits);
  return result;
}

bool serves(const RegisterLayout& tile, const RegisterLayout& loop, const Subscript& subscript, bool writes) {
  if (tile.threads() != loop.threads()) return false;
  const std::optional<Projection> projection = project(loop, subscript);
  return projection && projection->thread_digits == tile.thread_digits() &&
         (!writes || tile.replicas() == loop.replicas()) && projection->fixes_owners();
}

std::optional<RegisterLayout> tile_layout_for(const RegisterLayout& loop, const Subscript& subscript,
                                              const std::vector<int64_t>& shape) {
  const std::optional<Projection> projection = project(loop, subscript);
  if (!projection || !projection->fixes_owners()) return std::nullopt;
  return RegisterLayout::completing(shape, loop.threads(), projection->thread_digits);
}

std::optional<RegisterLayout> loop_layout_for(const RegisterLayout& tile, const Subscript& subscript,
                                              const std::vector<int64_t>& extents, int64_t vector_width) {
  std::optional<Digits> digits = relabel(tile.thread_digits(), subscript);
  if (!digits) digits = relabel_by_offset(tile, subscript, extents);
  if (!digits) return std::nullopt;
  share_out_unused_axes(*digits, subscript, extents, vector_width);
  std::optional<RegisterLayout> loop = RegisterLayout::completing(extents, tile.threads(), *digits);
  return loop && serves(tile, *loop, subscript, false) ? loop : std::nullopt;
}

}  // namespace tileweave::layout
