#include "nvidia/lower/half_pairs.h"

#include <algorithm>

#include <bit>
#include "ir/scalar.h"
#include "ir/visit.h"

namespace tileweave::lower {
namespace {

using ir::Expr;
using ir::Op;

/// From this number to twice it, floats of the type are one apart.
int64_t counting_base(DType type) { return type == kFloat16 ? 1024 : 128; }
int64_t counting_base_bits(DType type) { return type == kFloat16 ? 0x6400 : 0x4300; }

bool is_arithmetic(const Expr& value) { return value->op == Op::Add || value->op == Op::Sub || value->op == Op::Mul; }

/// If `value` converts an integer of few values: a number that is no greater than those, nor than zero.
std::optional<int64_t> least_integer(const Expr& value, const arith::Facts& facts) {
  if (value->op != Op::Cast || value->args.size() != 1 || !value->args[0]->type.is_int() ||
      value->args[0]->type.bits() > 32)
    return std::nullopt;
  const arith::Interval range = facts.interval(value->args[0]);
  const int64_t base = counting_base(value->type);
  const int64_t least = std::min<int64_t>(range.min, 0);
  return least > -base && range.max < base + least ? std::optional(least) : std::nullopt;
}

/// Bits `first` to `first + width` of `word`.
struct BitField {
  Expr word;
  int64_t first = 0;
  int width = 0;
};

std::optional<BitField> as_bit_field(Expr value, const arith::Facts& facts) {
  const arith::Interval range = facts.interval(value);
  if (range.min < 0 || range.max > UINT8_MAX) return std::nullopt;
  BitField field{.width = static_cast<int>(std::bit_width(static_cast<uint64_t>(range.max)))};
  while (value->op == Op::Cast && value->args[0]->type.is_int() && value->type.bits() >= 8) value = value->args[0];
  // Simplifying has turned masks and shifts into remainders and quotients.
  const auto has_operand = [&](Op op) { return value->op == op && as_int(value->args[1]) > 0; };
  if (has_operand(Op::FloorMod) && value->args[1]->int_value == 1 << field.width) value = value->args[0];
  if (has_operand(Op::FloorDiv) && std::has_single_bit(static_cast<uint64_t>(value->args[1]->int_value))) {
    field.first = std::countr_zero(static_cast<uint64_t>(value->args[1]->int_value));
    value = value->args[0];
  }
  field.word = value;
  return field.first + field.width <= value->type.bits() ? std::optional(field) : std::nullopt;
}

/// `low` and `high`, which are not negative, in the halves of a word.
Expr side_by_side(const Expr& low, const Expr& high, const arith::Facts& facts) {
  const auto word = [](int64_t value) { return ir::int_constant(kUInt32, value); };
  const std::optional<BitField> a = as_bit_field(low, facts);
  const std::optional<BitField> b = as_bit_field(high, facts);
  if (!a || !b || !equal(a->word, b->word) || a->width != b->width || b->first != a->first + a->width ||
      3 * a->width > 16)
    return cast(kUInt32, high) * word(0x10000) + cast(kUInt32, low);
  // One product lays two copies of the fields apart, in place of a shift and a mask for each.
  const Expr both =
      binary(Op::BitAnd, binary(Op::ShiftRight, cast(kUInt32, a->word), word(a->first)), word((1 << 2 * a->width) - 1));
  return binary(Op::BitAnd, both * word(1 + (0x10000 >> a->width)), word(((int64_t{1} << a->width) - 1) * 0x10001));
}

}  // namespace

bool unpacks_integers(const Expr& value, const arith::Facts& facts) {
  if (value->type != kFloat16 && value->type != kBFloat16) return false;
  if (!is_arithmetic(value)) return least_integer(value, facts).has_value();
  return std::ranges::any_of(value->args, [&](const Expr& arg) { return unpacks_integers(arg, facts); });
}

Expr as_pair(const Expr& value, const ir::Var& lane, const Expr& first, const arith::Facts& facts) {
  const DType pair = value->type.with_lanes(2);
  if (is_arithmetic(value))
    return binary(value->op, as_pair(value->args[0], lane, first, facts), as_pair(value->args[1], lane, first, facts));
  const auto in_lane = [&](const Expr& expr, int which) { return substitute(expr, {{lane, first + which}}); };
  const std::optional<int64_t> least = least_integer(value, facts);
  if (!least) return ir::scalar::pack(pair, {in_lane(value, 0), in_lane(value, 1)});

  const auto count = [&](int which) { return facts.simplify(in_lane(cast(kInt32, value->args[0]) - *least, which)); };
  const Expr bases = ir::int_constant(kUInt32, counting_base_bits(value->type) * 0x10001);
  const Expr word = binary(Op::BitOr, side_by_side(count(0), count(1), facts), bases);
  const Expr excess = ir::constant(value->type, static_cast<double>(counting_base(value->type) - *least));
  return reinterpret(pair, word) - broadcast(excess, 2);
}

}  // namespace tileweave::lower
