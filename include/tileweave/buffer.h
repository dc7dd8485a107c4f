#pragma once

#include <tileweave/expr.h>

#include <initializer_list>
#include <optional>
#include <vector>

// The memory of a kernel that is being built.
namespace tw {

/// The indices from `start` up to `stop`.
struct Slice {
  std::optional<Expr> start, stop;
};
/// A whole axis.
inline const Slice kAll;

namespace detail {

struct BufferState;
struct RegionState;

struct Subscript {
  template <std::convertible_to<Expr> T>
  Subscript(const T& value, Where at = Where::current()) : index(Operand(value, at).value) {}
  Subscript(Slice range) : slice(std::move(range)) {}

  std::optional<Expr> index;
  Slice slice;
};

struct Subscripts {
  Subscripts(std::initializer_list<Subscript> list, Where where = Where::current()) : items(list), at(where) {}
  template <std::convertible_to<Expr> T>
  Subscripts(const T& index, Where where = Where::current()) : items{Subscript(index, where)}, at(where) {}
  Subscripts(Slice range, Where where = Where::current()) : items{std::move(range)}, at(where) {}

  std::vector<Subscript> items;
  Where at;
};

}  // namespace detail

/// A tensor parameter, or memory that a kernel declares.
class Buffer : public detail::Handle<const detail::BufferState> {
 public:
  using Handle::Handle;

  /// `x[i]` or `x[{i, j}]` is an element, and `x[{i, Slice{0, 64}}]` or `x[{i, kAll}]` a box.
  Region operator[](const detail::Subscripts& subscripts) const;
  DType dtype() const;
  std::vector<Expr> shape() const;
};

/// A reference to an element, a box or all of a buffer. An element is read when it becomes an `Expr`, and written by
/// assigning to it. To a tile operation it is the corner of a tile.
class Region : public detail::Handle<const detail::RegionState> {
 public:
  using Handle::Handle;
  Region(const Buffer& whole, Where at = Where::current());
  Region(const Region&) = default;

  /// Converts the value to the buffer's type, and stores it.
  void operator=(const detail::Operand& value) const&;
  void operator=(const Region& element) const&&;
  void operator+=(const detail::Operand& value) const;
  void operator-=(const detail::Operand& value) const;
  void operator*=(const detail::Operand& value) const;
  void operator/=(const detail::Operand& value) const;
};

}  // namespace tw
