#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/expr.h"

namespace tileweave::ir {

enum class Scope : uint8_t {
  Global,
  Shared,
  Fragment,  // One logical tile, spread over the registers of the active threads.
  Local,     // Private to each thread. A mutable variable is a local buffer of rank 0.
};

/// On-chip buffers have constant shapes and need no declaring statement: one exists wherever it is used.
struct BufferNode {
  std::string name;
  DType dtype;
  Scope scope = Scope::Global;
  std::vector<Expr> shape;
  std::vector<Expr> strides;  // In elements; global buffers only.
  /// Set for a view, which shares the storage of this buffer (never itself a view) in row-major order.
  Buffer view_of;
  /// Set for a tensor made from an address: the handle-typed variable that holds it.
  Var pointer;
  Location declared_at;
  /// The compiler has put it there, so its author can neither order the accesses to it nor say who makes them.
  bool internal = false;
  uint64_t serial = next_serial();

  int rank() const { return static_cast<int>(shape.size()); }
};

/// Gives a global buffer without strides row-major ones.
Buffer make_buffer(BufferNode node);
/// An internal one.
Buffer make_on_chip_buffer(std::string name, DType dtype, Scope scope, const std::vector<int64_t>& shape, Location at);

/// The buffer that owns the storage: `buffer` itself unless it is a view.
Buffer storage_of(const Buffer& buffer);

/// The address, sizes and strides of a view of a tensor, or of a tensor made from an address. They may be values of the
/// kernel, on which every access then depends. Empty for other buffers.
std::vector<Expr> description_of(const Buffer& buffer);
/// The same buffer, for code that has other names for its sizes and strides.
Buffer respelled(const Buffer& buffer, const std::function<Expr(const Expr&)>& change);

/// Each of `exprs`, which must all be constant.
std::vector<int64_t> constants_of(const std::vector<Expr>& exprs);

/// The product of `shape`, as an int64.
Expr element_count(const std::vector<Expr>& shape);

/// A box within a buffer. In global memory it may reach past the buffer's edges.
struct Region {
  Buffer buffer;
  std::vector<Expr> origin, extents;  // One of each for every axis of the buffer.
  /// The axes that the tile's own axes run along, in order. All others have extent 1.
  std::vector<int> axes;

  static Region whole(const Buffer& buffer);
  static Region element(const Buffer& buffer, std::vector<Expr> indices);

  explicit operator bool() const { return static_cast<bool>(buffer); }
  bool is_whole() const;
  std::vector<Expr> tile_shape() const;
  /// The buffer's indices for the tile's element `coordinates`.
  std::vector<Expr> indices(const std::vector<Expr>& coordinates) const;
};

std::string to_text(Scope scope);
std::string to_text(const Region& region);

}  // namespace tileweave::ir
