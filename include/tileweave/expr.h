#pragma once

#include <tileweave/common.h>

#include <concepts>
#include <type_traits>

// The values of a kernel that is being built.
namespace tw {

class Region;

namespace detail {
struct ExprState;
using ExprPointer = std::shared_ptr<const ExprState>;
ExprPointer literal(bool value);
ExprPointer literal(int64_t value);
ExprPointer literal(uint64_t value);
ExprPointer literal(double value);
}  // namespace detail

/// A value on the device, which never changes. It can be used until the scope that computed it ends.
class Expr : public detail::Handle<const detail::ExprState> {
 public:
  using Handle::Handle;
  /// An int32, whatever the C++ type, unless the number needs more bits.
  template <std::integral T>
  Expr(T number)
      : Handle(std::same_as<T, bool> ? detail::literal(number != 0)
               : std::is_signed_v<T> ? detail::literal(static_cast<int64_t>(number))
                                     : detail::literal(static_cast<uint64_t>(number))) {}
  /// A float32, unless the other operand is a float64.
  Expr(std::floating_point auto number) : Handle(detail::literal(static_cast<double>(number))) {}
  /// Reads the element, here and now.
  Expr(const Region& element, Where at = Where::current());

  DType dtype() const;
};

namespace detail {

/// An operator cannot take the caller's line as an argument, so its operands bring it.
struct Operand {
  template <class T>
  requires std::is_arithmetic_v<T> Operand(T number, Where where = Where::current()) : value(number), at(where) {}
  Operand(const Expr& expr, Where where = Where::current()) : value(expr), at(where) {}
  Operand(const Region& element, Where where = Where::current()) : value(element, where), at(where) {}

  Expr value;
  Where at;
};

}  // namespace detail

// Mixed operands are promoted as in the Python language. As in C++, `/` and `%` of integers truncate.
// Unlike in C++, `&&` and `||` have read the elements on both their sides.
Expr operator+(const detail::Operand& a, const detail::Operand& b);
Expr operator-(const detail::Operand& a, const detail::Operand& b);
Expr operator*(const detail::Operand& a, const detail::Operand& b);
Expr operator/(const detail::Operand& a, const detail::Operand& b);
Expr operator%(const detail::Operand& a, const detail::Operand& b);
Expr operator&(const detail::Operand& a, const detail::Operand& b);
Expr operator|(const detail::Operand& a, const detail::Operand& b);
Expr operator^(const detail::Operand& a, const detail::Operand& b);
Expr operator<<(const detail::Operand& a, const detail::Operand& b);
Expr operator>>(const detail::Operand& a, const detail::Operand& b);
Expr operator==(const detail::Operand& a, const detail::Operand& b);
Expr operator!=(const detail::Operand& a, const detail::Operand& b);
Expr operator<(const detail::Operand& a, const detail::Operand& b);
Expr operator<=(const detail::Operand& a, const detail::Operand& b);
Expr operator>(const detail::Operand& a, const detail::Operand& b);
Expr operator>=(const detail::Operand& a, const detail::Operand& b);
Expr operator&&(const detail::Operand& a, const detail::Operand& b);
Expr operator||(const detail::Operand& a, const detail::Operand& b);
Expr operator-(const detail::Operand& a);
Expr operator~(const detail::Operand& a);
Expr operator!(const detail::Operand& a);

Expr ceil_div(const Expr& a, const Expr& b, Where at = Where::current());
Expr floor_div(const Expr& a, const Expr& b, Where at = Where::current());
/// Takes the sign of `b`.
Expr floor_mod(const Expr& a, const Expr& b, Where at = Where::current());
/// `min` and `max` skip a NaN.
Expr min(const Expr& a, const Expr& b, Where at = Where::current());
Expr max(const Expr& a, const Expr& b, Where at = Where::current());
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise, Where at = Where::current());

/// Floats narrow to nearest even, and 8-bit ones saturate. A float becomes an integer by truncation.
Expr cast(DType dtype, const Expr& x, Where at = Where::current());
Expr bit_cast(DType dtype, const Expr& x, Where at = Where::current());
Expr infinity(DType dtype, Where at = Where::current());

Expr abs(const Expr& x, Where at = Where::current());
Expr exp(const Expr& x, Where at = Where::current());
Expr exp2(const Expr& x, Where at = Where::current());
Expr log(const Expr& x, Where at = Where::current());
Expr log2(const Expr& x, Where at = Where::current());
Expr sqrt(const Expr& x, Where at = Where::current());
Expr rsqrt(const Expr& x, Where at = Where::current());
Expr sin(const Expr& x, Where at = Where::current());
Expr cos(const Expr& x, Where at = Where::current());
Expr tanh(const Expr& x, Where at = Where::current());
Expr erf(const Expr& x, Where at = Where::current());
Expr sigmoid(const Expr& x, Where at = Where::current());
Expr floor(const Expr& x, Where at = Where::current());
Expr ceil(const Expr& x, Where at = Where::current());
/// Halves go away from zero, as with `std::round`.
Expr round(const Expr& x, Where at = Where::current());
Expr isnan(const Expr& x, Where at = Where::current());
Expr pow(const Expr& x, const Expr& y, Where at = Where::current());

}  // namespace tw
