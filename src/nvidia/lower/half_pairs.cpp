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
  Expr word, first = 0;
  int width = 0;
};

std::optional<BitField> as_bit_field(Expr value, const arith::Facts& facts) {
  const arith::Interval range = facts.interval(value);
  if (range.min < 0 || range.max <= 0 || range.max > UINT8_MAX) return std::nullopt;
  BitField field{.width = static_cast<int>(std::bit_width(static_cast<uint64_t>(range.max)))};
  while (value->op == Op::Cast && value->args[0]->type.is_int() && value->type.bits() >= 8) value = value->args[0];
  // Simplifying turns some masks and shifts into remainders and quotients.
  const auto operand_of = [&](Op op) { return value->op == op ? as_int(value->args[1]).value_or(0) : 0; };
  const int64_t values = int64_t{1} << field.width;
  if (operand_of(Op::FloorMod) == values || operand_of(Op::BitAnd) == values - 1) value = value->args[0];
  if (const int64_t divisor = operand_of(Op::FloorDiv); divisor > 0 && std::has_single_bit<uint64_t>(divisor)) {
    field.first = std::countr_zero<uint64_t>(divisor);
    value = value->args[0];
  } else if (value->op == Op::ShiftRight) {
    const Expr& count = value->args[1];
    field.first = count->op == Op::Cast && count->args[0]->type == kInt32 ? count->args[0] : cast(kInt32, count);
    value = value->args[0];
  }
  field.word = value;
  const bool is_inside =
      facts.proves(field.first >= 0) && facts.proves(field.first + field.width <= value->type.bits());
  return is_inside ? std::optional(field) : std::nullopt;
}

/// Two integers in the halves of a word.
struct Halves {
  Expr word;
  Expr are_raised = ir::bool_constant(false);  // By a nibble.
};

constexpr int kNibble = 4;

Expr word(int64_t value) { return ir::int_constant(kUInt32, value); }

/// `low` and `high` are not negative. If the floats have room for them a nibble higher, every other shift is saved.
Halves side_by_side(const Expr& low, const Expr& high, DType type, const arith::Facts& facts) {
  const std::optional<BitField> a = as_bit_field(low, facts);
  const std::optional<BitField> b = as_bit_field(high, facts);
  const auto packed = [&] { return Halves{cast(kUInt32, high) * word(0x10000) + cast(kUInt32, low)}; };
  if (!a || !b || !equal(a->word, b->word) || a->width != b->width || a->word->type.bits() > 32) return packed();
  const auto from = [&](const Expr& bit) { return binary(Op::ShiftRight, cast(kUInt32, a->word), cast(kUInt32, bit)); };
  const int64_t mask = ((int64_t{1} << a->width) - 1) * 0x10001;
  const std::optional<int64_t> distance = as_int(facts.simplify(b->first - a->first));
  // Weights are often packed so that neighbours are half a word apart.
  if (distance == 16) {
    const bool has_room = 1 << (a->width + kNibble) <= counting_base(type) && facts.divides(kNibble, a->first);
    const Expr raised = has_room ? equals(a->first / kNibble % 2, 1) : ir::bool_constant(false);
    const Expr bits = from(a->first - select(raised, kNibble, 0));
    return {binary(Op::BitAnd, bits, select(raised, word(mask << kNibble), word(mask))), raised};
  }
  if (distance != a->width || 3 * a->width > 16) return packed();
  // One product lays two copies of the fields apart, in place of a shift and a mask for each.
  const Expr both = binary(Op::BitAnd, from(a->first), word((1 << 2 * a->width) - 1));
  return {binary(Op::BitAnd, both * word(1 + (0x10000 >> a->width)), word(mask))};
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
  const Halves halves = side_by_side(count(0), count(1), value->type, facts);
  const auto base = [&](int raised) { return static_cast<double>(counting_base(value->type) >> raised); };
  const auto bits = [&](int raised) {
    return word((counting_base_bits(value->type) - raised * counting_base(value->type)) * 0x10001);
  };
  const auto excess = [&](int raised) { return ir::constant(value->type, base(raised) - static_cast<double>(*least)); };
  const Expr sums = binary(Op::BitOr, halves.word, select(halves.are_raised, bits(kNibble), bits(0)));
  return reinterpret(pair, sums) - broadcast(select(halves.are_raised, excess(kNibble), excess(0)), 2);
}

}  // namespace tileweave::lower
