#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/dtype.h"
#include "support/location.h"

namespace tileweave::ir {

/// A shared node that is known by its serial number. Names are for people: two nodes may have the same one.
template <class Node>
class Identity {
 public:
  Identity() = default;
  explicit Identity(std::shared_ptr<Node> node) : node_(std::move(node)) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node* operator->() const { return node_.get(); }
  const Node& operator*() const { return *node_; }
  bool operator==(const Identity& other) const {
    return node_ == other.node_ || (node_ && other.node_ && node_->serial == other.node_->serial);
  }
  /// By order of creation, so that whatever iterates over a map or set of these is deterministic.
  bool operator<(const Identity& other) const { return node_->serial < other.node_->serial; }

  /// The tracer learns a name only when the value is assigned to it.
  void rename(std::string name) const { node_->name = std::move(name); }

 private:
  std::shared_ptr<Node> node_;
};

uint64_t next_serial();

struct VarNode {
  std::string name;
  DType type;
  uint64_t serial = next_serial();
};

/// An immutable value: a parameter, a dynamic size, a loop or launch index, or the name bound by a `Let`.
using Var = Identity<VarNode>;
Var make_var(std::string name, DType type = kInt32);

struct BufferNode;
using Buffer = Identity<BufferNode>;

/// Operands have the type of the result unless a comment says otherwise: promotion happens before a node is made.
enum class Op : uint8_t {
  IntConstant,    // `int_value`; also bools. A uint64 keeps its bit pattern.
  FloatConstant,  // `float_value`, already rounded to the type.
  Variable,       // `var`.
  Load,           // `buffer` at the indices `args`. With more lanes than the buffer's type: an aligned, contiguous run.
  AddressOf,      // A handle to that element.
  SharedAddress,  // The same as a uint32 offset in shared memory. Thread IR only.

  Add,
  Sub,
  Mul,
  Div,  // Of floats.
  FloorDiv,
  FloorMod,
  TruncDiv,
  TruncMod,
  Min,  // `Min` and `Max` skip a NaN.
  Max,
  Neg,
  BitAnd,
  BitOr,
  BitXor,
  BitNot,
  ShiftLeft,
  ShiftRight,

  Equal,  // Comparisons give bool.
  NotEqual,
  Less,
  LessEqual,
  And,  // `And` and `Or` evaluate their second operand only if it matters.
  Or,
  Not,
  Select,  // Of a bool and two values; evaluates only the chosen one.

  Cast,         // `int_value` is a `CastMode`; stochastic rounding takes its random bits as a second operand.
  Reinterpret,  // Between types of equal size.
  Math,         // `int_value` is a `MathFunction`; see ir/math_function.h.
  Pack,         // A vector of its scalar operands; a single operand is broadcast.
  Lane,         // Lane `int_value` of a vector.
};

/// `Default` truncates float to int, rounds floats to nearest even, and saturates 8- and 4-bit floats.
enum class CastMode : uint8_t { Default, NearestEven, TowardZero, Up, Down, Stochastic, Unsaturated };

struct ExprNode;

/// A pure expression: it may load, but never changes anything. It takes the location of its statement.
/// Signed 32- and 64-bit arithmetic is taken not to overflow; all other integer arithmetic wraps.
class Expr {
 public:
  Expr() = default;
  explicit Expr(ExprNode node);
  Expr(const Var& var);  // NOLINT(google-explicit-constructor)
  /// An int32 constant, or an int64 one if it does not fit.
  Expr(int64_t value);                       // NOLINT(google-explicit-constructor)
  Expr(int value) : Expr(int64_t{value}) {}  // NOLINT(google-explicit-constructor)
  Expr(double value) = delete;

  explicit operator bool() const { return node_ != nullptr; }
  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  bool same_node(const Expr& other) const { return node_ == other.node_; }

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op;
  DType type;
  std::vector<Expr> args;
  int64_t int_value = 0;
  double float_value = 0;
  Var var;
  Buffer buffer;
  size_t hash = 0;  // Of the structure; filled in by `Expr`.
};

Expr int_constant(DType type, int64_t value);
Expr bool_constant(bool value);
/// `value` as a constant of any numeric scalar type, rounded or truncated as a cast would.
Expr constant(DType type, double value);

std::optional<int64_t> as_int(const Expr& expr);
bool is_int(const Expr& expr, int64_t value);

/// Whether the two are the same tree over the same variables and buffers.
bool equal(const Expr& a, const Expr& b);
bool equal(const std::vector<Expr>& a, const std::vector<Expr>& b);

// The compiler's own way to write expressions. Operands must have one type, except that integers of different types
// are promoted to the wider, and an integer constant adapts to the other side. Integer constants and identities fold.
// The language's promotion rules are in ir/scalar.h.
Expr binary(Op op, Expr a, Expr b);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);  // Rounds down for integers.
Expr operator%(const Expr& a, const Expr& b);  // Takes the sign of `b`.
Expr operator^(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr equals(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr logical_and(const Expr& a, const Expr& b);
Expr logical_or(const Expr& a, const Expr& b);
Expr logical_not(const Expr& a);
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr cast(DType type, const Expr& value);
Expr reinterpret(DType type, const Expr& value);
Expr broadcast(const Expr& value, int lanes);
/// Maps the bits of floats, as a signed integer, to integers in the same order. It is its own inverse.
Expr with_sign_magnitude_order(const Expr& bits);

Expr load(const Buffer& buffer, std::vector<Expr> indices, int run = 1);
Expr address_of(const Buffer& buffer, std::vector<Expr> indices);
Expr shared_address(const Buffer& buffer, std::vector<Expr> indices);

/// In the language's own syntax, for messages and dumps.
std::string to_text(const Expr& expr);

}  // namespace tileweave::ir
