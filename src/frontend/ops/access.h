#pragma once

#include "frontend/builder.h"

/// Subscripts, loads, stores, views and addresses.
namespace tileweave::frontend {

/// One subscript: an index, or a slice whose missing ends are those of the axis.
struct Subscript {
  Expr start, stop, step;
  bool is_slice = false;

  Subscript(Expr index) : start(std::move(index)) {}  // NOLINT(google-explicit-constructor)
  Subscript(int index) : start(index) {}              // NOLINT(google-explicit-constructor)
  Subscript(Expr from, Expr to, Expr by = {})
      : start(std::move(from)), stop(std::move(to)), step(std::move(by)), is_slice(true) {}
};

/// What a tile operation is given. How it was written decides how far it extends.
struct Operand {
  enum class Form : uint8_t {
    Whole,
    Slice,    // Its `axes` are the sliced ones.
    Element,  // Perhaps the corner of a tile.
  };
  Form form;
  Region region;

  Operand(Form how, Region where) : form(how), region(std::move(where)) {}
  Operand(const Buffer& buffer) : Operand(Form::Whole, Region::whole(buffer)) {}  // NOLINT(google-explicit-constructor)
  /// The element that `load` reads.
  Operand(const Expr& load);  // NOLINT(google-explicit-constructor)

  const Buffer& buffer() const { return region.buffer; }
};

/// The element at `indices`. One that is provably negative counts from the end. A vector index gathers a vector.
Expr element(const Builder& b, const Buffer& buffer, const std::vector<Expr>& indices);
/// The region that subscripts without steps select.
Operand slice(const Builder& b, const Buffer& buffer, const std::vector<Subscript>& subscripts);
/// The elements that subscripts with one slice, of constant length, select.
Expr vector_load(const Builder& b, const Buffer& buffer, const std::vector<Subscript>& subscripts);
Expr vector_load(const Builder& b, const Operand& operand);
/// Converts `value` and stores it; through a slice or a vector index, lane by lane.
void store(Builder& b, const Buffer& buffer, const std::vector<Subscript>& subscripts, const Expr& value);
void store(Builder& b, const Operand& target, const Expr& value);
/// The same place, whatever later stores do to the values that its subscripts read.
Operand pinned(Builder& b, Operand operand);

/// Axis `dim` of the region, where a negative one counts from the last.
int axis_of(const Builder& b, const Region& region, int dim);

bool is_contiguous(const Buffer& buffer);
/// Whether the two shapes provably have equally many elements.
bool same_count(const std::vector<Expr>& a, const std::vector<Expr>& b);
/// The storage of `buffer` in row-major order, under another shape and type. Without a shape, the last axis adapts.
Buffer view(Builder& b, const Buffer& buffer, std::optional<std::vector<Expr>> shape, DType dtype);
/// The same bits again, but `strides` apart, in elements of `dtype`. `buffer` may have strides too.
Buffer strided_view(Builder& b, const Buffer& buffer, const std::vector<Expr>& shape, DType dtype,
                    const std::vector<Expr>& strides);
/// The tensor at `address`, which is a handle or a 64-bit integer.
Buffer tensor_at(Builder& b, const Expr& address, const std::vector<Expr>& shape, DType dtype,
                 const std::vector<Expr>& strides = {});
/// The address of the element `offset` places, in row-major order, after the operand's first.
Expr address(const Builder& b, const Operand& operand, const Expr& offset = 0);

}  // namespace tileweave::frontend
