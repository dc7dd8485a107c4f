#include "ir/integers.h"

#include <algorithm>

#include "support/math.h"

namespace tileweave::ir {

int64_t wrap(DType type, int64_t value) {
  if (type.is_bool()) return value != 0 ? 1 : 0;
  const int spare = 64 - type.scalar_bits();
  const uint64_t high = static_cast<uint64_t>(value) << spare;
  return type.is_signed_int() ? static_cast<int64_t>(high) >> spare : static_cast<int64_t>(high >> spare);
}

std::optional<int64_t> compute(Op op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::FloorDiv: return b > 0 ? std::optional(floor_div(a, b)) : std::nullopt;
    case Op::FloorMod: return b > 0 ? std::optional(floor_mod(a, b)) : std::nullopt;
    case Op::TruncDiv: return b > 0 ? std::optional(a / b) : std::nullopt;
    case Op::TruncMod: return b > 0 ? std::optional(a % b) : std::nullopt;
    case Op::ShiftLeft: return y < 64 ? std::optional(static_cast<int64_t>(x << y)) : std::nullopt;
    case Op::ShiftRight: return y < 64 ? std::optional(a >> y) : std::nullopt;
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::BitAnd: return a & b;
    case Op::BitOr: return a | b;
    case Op::BitXor: return a ^ b;
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    default: return std::nullopt;
  }
}

}  // namespace tileweave::ir
