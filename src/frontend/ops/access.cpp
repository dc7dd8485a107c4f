#include "frontend/ops/access.h"

#include <algorithm>

#include "frontend/negative_indices.h"
#include "ir/scalar.h"
#include "ir/verifier.h"
#include "ir/visit.h"

namespace tileweave::frontend {
namespace {

void check_rank(const Builder& b, const Buffer& buffer, size_t subscripts) {
  if (subscripts == buffer->shape.size()) return;
  throw b.error("`{}` has {} axes, but {} subscripts are given", buffer->name, buffer->rank(), subscripts)
      .note(buffer->declared_at, "`{}` has shape ({})", buffer->name, join(buffer->shape))
      .help("{}", subscripts < buffer->shape.size() ? "write `:` for each axis that is taken whole" : "");
}

/// On-chip buffers are small, so their indices need never be wide.
Expr as_index(const Buffer& buffer, const Expr& value) {
  const Expr index = scalar::index(value, "an index");
  return buffer->scope != Scope::Global && value->type == kUInt32 && !as_int(index) ? cast(kInt32, value) : index;
}

Expr wrapped(const Builder& b, const Buffer& buffer, size_t axis, const Expr& value) {
  const Expr index = as_index(buffer, value);
  return value->type.is_signed_int() && b.facts().is_negative(index) ? index + buffer->shape[axis] : index;
}

/// Negative ends count from the end of the axis, except that a slice which may cross zero is a tile that overhangs.
std::pair<Expr, Expr> ends_of(const Builder& b, const Buffer& buffer, size_t axis, const Subscript& subscript) {
  const Expr& length = buffer->shape[axis];
  if (!subscript.stop) return {subscript.start ? wrapped(b, buffer, axis, subscript.start) : 0, length};
  const Expr start = subscript.start ? as_index(buffer, subscript.start) : 0;
  const Expr stop = as_index(buffer, subscript.stop);
  if (b.facts().is_negative(start) && b.facts().is_negative(stop - 1)) return {start + length, stop + length};
  return {start, wrapped(b, buffer, axis, subscript.stop)};
}

/// Gives a slice's indices as a vector.
Expr lanes_of(const Builder& b, const Buffer& buffer, size_t axis, const Subscript& subscript) {
  if (!subscript.is_slice) return subscript.start;
  const auto [start, stop] = ends_of(b, buffer, axis, subscript);
  const Expr step = subscript.step ? as_index(buffer, subscript.step) : 1;
  const Expr lanes = as_int(step) > 0 ? scalar::ceil_div(b.facts().difference(stop, start), step) : step;
  if (!(as_int(step) > 0) || !(as_int(lanes) > 0) || lanes->int_value > 64) {
    throw b
        .error("as a value, the slice {}:{}:{} of `{}` needs a constant positive step and 1 to 64 elements", start,
               stop, step, buffer->name)
        .help("{}", is_int(step, 1) ? "T.copy and T.fill work on tiles of any size" : "step in a T.Parallel loop");
  }
  return scalar::ramp(start, step, static_cast<int>(lanes->int_value));
}

std::vector<Expr> vector_indices(const Builder& b, const Buffer& buffer, const std::vector<Subscript>& subscripts) {
  check_rank(b, buffer, subscripts.size());
  std::vector<Expr> indices;
  for (size_t axis = 0; axis < subscripts.size(); ++axis)
    indices.push_back(lanes_of(b, buffer, axis, subscripts[axis]));
  return indices;
}

int lane_count(const Builder& b, const Buffer& buffer, const std::vector<Expr>& indices) {
  int lanes = 1;
  for (const Expr& index : indices) {
    if (index->type.lanes == 1) continue;
    if (lanes > 1 || buffer->dtype.lanes > 1) {
      throw b.error("a vector from `{}`, such as a slice with a step, must run along one axis of scalars", buffer->name)
          .help("T.copy and T.fill take slices of any shape, but without steps; step in a T.Parallel loop");
    }
    lanes = index->type.lanes;
  }
  return lanes;
}

std::vector<Expr> in_lane(const Builder& b, const Buffer& buffer, std::vector<Expr> indices, int lane) {
  for (size_t axis = 0; axis < indices.size(); ++axis)
    indices[axis] = index_in_lane(b.facts(), indices[axis], lane, buffer->shape[axis]);
  return indices;
}

std::vector<Subscript> subscripts_of(const Region& region) {
  std::vector<Subscript> subscripts;
  for (size_t axis = 0; axis < region.origin.size(); ++axis) {
    const Expr& start = region.origin[axis];
    const Expr& extent = region.extents[axis];
    subscripts.push_back(is_int(extent, 1) ? Subscript(start) : Subscript(start, start + extent));
  }
  return subscripts;
}

/// A product of sizes: a constant, and factors in a fixed order.
struct Product {
  int64_t constant = 1;
  std::vector<Expr> factors;

  Product(const std::vector<Expr>& shape, int bits) : constant(bits) {
    for (const Expr& size : shape) multiply(size);
    std::sort(factors.begin(), factors.end(), [](const Expr& a, const Expr& b) { return a->hash < b->hash; });
  }

  bool operator==(const Product& other) const { return constant == other.constant && equal(factors, other.factors); }

  void multiply(const Expr& size) {
    if (as_int(size)) {
      constant = static_cast<int64_t>(static_cast<uint64_t>(constant) * static_cast<uint64_t>(size->int_value));
    } else if (size->op == Op::Mul || (size->op == Op::Cast && size->args[0]->type == kInt32)) {
      for (const Expr& arg : size->args) multiply(arg);
    } else {
      factors.push_back(size);
    }
  }
};

Expr total_bits(const Buffer& buffer) {
  Expr bits = int_constant(kInt64, buffer->dtype.bits());
  for (const Expr& size : buffer->shape) bits = bits * cast(kInt64, size);
  return bits;
}

void check_same_size(Builder& b, const Buffer& buffer, const Buffer& other) {
  const Product from(buffer->shape, buffer->dtype.bits());
  const Product to(other->shape, other->dtype.bits());
  const bool same_factors = equal(from.factors, to.factors);
  if (same_factors && from.constant == to.constant) return;
  const std::string complaint =
      format("`{}`, {} of shape ({}), cannot be viewed as {} of shape ({}): the sizes differ", buffer->name,
             buffer->dtype, join(buffer->shape), other->dtype, join(other->shape));
  if (same_factors) throw b.error("{}", complaint);
  b.require(equals(total_bits(buffer), total_bits(other)), complaint);
}

/// Whether these are the strides of row-major order. Those of axes with one element do not matter.
bool is_dense(const std::vector<Expr>& shape, const std::vector<Expr>& strides) {
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const std::vector<Expr> later(shape.begin() + static_cast<int>(axis) + 1, shape.end());
    if (!is_int(shape[axis], 1) && !same_count({strides[axis]}, later)) return false;
  }
  return true;
}

/// The storage of `buffer` from its first element, with these strides or else in row-major order.
Buffer laid_over(Builder& b, const Buffer& buffer, std::vector<Expr> shape, DType dtype, std::vector<Expr> strides) {
  for (Expr& size : shape) size = b.sample(size);
  for (Expr& stride : strides) {
    stride = b.sample(stride);
    if (b.facts().is_negative(stride))
      throw b.error("the strides of a view cannot be negative, but one is `{}`", stride);
  }
  const Buffer storage = storage_of(buffer);
  const bool is_plain = strides.size() == shape.size() && is_dense(shape, strides) &&
                        Product(shape, dtype.bits()) == Product(storage->shape, storage->dtype.bits());
  if (is_plain) strides.clear();
  if (strides.empty() && !is_plain && buffer->scope != Scope::Global) strides = make_buffer({.shape = shape})->strides;
  Buffer result =
      b.declare({.dtype = dtype, .scope = buffer->scope, .shape = shape, .strides = strides, .view_of = storage});
  if (buffer->scope == Scope::Global || is_plain) return result;
  Expr span = int_constant(kInt64, 1);
  for (int axis = 0; axis < result->rank(); ++axis)
    span = span + (cast(kInt64, result->shape[axis]) - 1) * cast(kInt64, result->strides[axis]);
  const Expr fits = span * dtype.bits() <= total_bits(storage);
  const std::string complaint = format("a view of shape ({}) and strides ({}) reaches past the end of `{}`",
                                       join(result->shape), join(result->strides), storage->name);
  if (is_int(fits, 0)) throw b.error("{}", complaint);
  b.require(fits, complaint);
  return result;
}

}  // namespace

Operand::Operand(const Expr& load) : form(Form::Element) {
  const bool is_gathered = load->op == Op::Pack && load->args[0]->op == Op::Load;
  if (load->op != Op::Load && !is_gathered) {
    throw CompileError(Location(), "expected a buffer, a slice or an element, but `{}` is a value", load);
  }
  const Expr& first = is_gathered ? load->args[0] : load;
  region = Region::element(first->buffer, first->args);
}

Expr element(const Builder& b, const Buffer& buffer, const std::vector<Expr>& indices) {
  check_rank(b, buffer, indices.size());
  if (const int count = lane_count(b, buffer, indices); count > 1) {
    std::vector<Expr> lanes;
    lanes.reserve(count);
    for (int lane = 0; lane < count; ++lane) lanes.push_back(element(b, buffer, in_lane(b, buffer, indices, lane)));
    return scalar::pack(buffer->dtype, lanes);
  }
  std::vector<Expr> at;
  for (size_t axis = 0; axis < indices.size(); ++axis) at.push_back(wrapped(b, buffer, axis, indices[axis]));
  return scalar::limited(load(buffer, std::move(at)));
}

Operand slice(const Builder& b, const Buffer& buffer, const std::vector<Subscript>& subscripts) {
  check_rank(b, buffer, subscripts.size());
  Region region{.buffer = buffer};
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    const Subscript& subscript = subscripts[axis];
    if (!subscript.is_slice) {
      region.origin.push_back(wrapped(b, buffer, axis, subscript.start));
      region.extents.emplace_back(1);
      continue;
    }
    if (subscript.step) throw b.error("a tile of `{}` cannot have a step", buffer->name);
    const auto [start, stop] = ends_of(b, buffer, axis, subscript);
    const Expr extent = b.facts().difference(stop, start);
    if (as_int(extent).value_or(0) < 0) {
      throw b.error("the slice {}:{} of `{}` ends before it starts", start, stop, buffer->name);
    }
    region.origin.push_back(start);
    region.extents.push_back(extent);
    region.axes.push_back(static_cast<int>(axis));
  }
  verify_region(region, b.location());
  return {region.axes.empty() ? Operand::Form::Element : Operand::Form::Slice, region};
}

Expr vector_load(const Builder& b, const Buffer& buffer, const std::vector<Subscript>& subscripts) {
  return element(b, buffer, vector_indices(b, buffer, subscripts));
}

Expr vector_load(const Builder& b, const Operand& operand) {
  return vector_load(b, operand.buffer(), subscripts_of(operand.region));
}

void store(Builder& b, const Buffer& buffer, const std::vector<Subscript>& subscripts, const Expr& value) {
  const Expr target = vector_load(b, buffer, subscripts);
  if (value->type.lanes != 1 && value->type.lanes != target->type.lanes) {
    throw b.error("cannot store {} in {} of `{}`", value->type, target->type, buffer->name);
  }
  if (target->op == Op::Load) {
    b.emit(Store{buffer, target->args, scalar::convert(buffer->dtype, value)});
    return;
  }
  // Every lane is read before any is written.
  const Expr source = value->op == Op::Pack ? value : b.let("", value);
  std::vector<Store> stores;
  for (int lane = 0; lane < target->type.lanes; ++lane) {
    const Expr converted = scalar::convert(buffer->dtype, scalar::lane(source, lane));
    stores.push_back({buffer, pinned(b, target->args[lane]).region.origin, b.sample(converted)});
  }
  for (Store& each : stores) b.emit(std::move(each));
}

void store(Builder& b, const Operand& target, const Expr& value) {
  store(b, target.buffer(), subscripts_of(target.region), value);
}

Operand pinned(Builder& b, Operand operand) {
  for (Expr& start : operand.region.origin) start = b.sample(start);
  for (Expr& extent : operand.region.extents) extent = b.sample(extent);
  return operand;
}

int axis_of(const Builder& b, const Region& region, int dim) {
  const int rank = region.buffer->rank();
  if (dim < -rank || dim >= rank) throw b.error("`{}` has {} axes, so it has no axis {}", region, rank, dim);
  return dim < 0 ? dim + rank : dim;
}

bool is_contiguous(const Buffer& buffer) {
  return equal(buffer->strides, make_buffer({.shape = buffer->shape})->strides) ||
         is_dense(buffer->shape, buffer->strides);
}

bool same_count(const std::vector<Expr>& a, const std::vector<Expr>& b) { return Product(a, 1) == Product(b, 1); }

Buffer view(Builder& b, const Buffer& buffer, std::optional<std::vector<Expr>> shape, DType dtype) {
  if (!is_contiguous(buffer)) {
    throw b.error("`{}` has strides of its own, so it cannot be viewed in row-major order", buffer->name)
        .help("give T.view the `strides` of the view");
  }
  if (!shape) {
    shape = buffer->shape;
    if (!shape->empty() && dtype.bits() != buffer->dtype.bits()) {
      shape->back() = shape->back() * buffer->dtype.bits() / dtype.bits();
    }
  }
  for (Expr& size : *shape) size = b.sample(size);
  // On the chip, only a buffer with strides may be less than all of its storage.
  const bool is_part = buffer->scope != Scope::Global && !buffer->strides.empty();
  Buffer result =
      is_part ? laid_over(b, buffer, *shape, dtype, {})
              : b.declare({.dtype = dtype, .scope = buffer->scope, .shape = *shape, .view_of = storage_of(buffer)});
  check_same_size(b, buffer, result);
  return result;
}

Buffer strided_view(Builder& b, const Buffer& buffer, const std::vector<Expr>& shape, DType dtype,
                    const std::vector<Expr>& strides) {
  if (strides.size() != shape.size())
    throw b.error("the shape ({}) and the strides ({}) differ in length", join(shape), join(strides));
  Buffer result = laid_over(b, buffer, shape, dtype, strides);
  check_same_size(b, buffer, result);
  return result;
}

Buffer tensor_at(Builder& b, const Expr& address, const std::vector<Expr>& shape, DType dtype,
                 const std::vector<Expr>& strides) {
  if (address->type.lanes != 1 || address->type.bits() != 64 || address->type.is_float()) {
    throw b.error("a tensor needs a pointer or a 64-bit address, but `{}` is {}", address, address->type);
  }
  // A view keeps its place in the chip's memory, and needs no kernel.
  const auto is_zero = [](const Expr& index) { return is_int(index, 0); };
  if (address->op == Op::AddressOf && std::ranges::all_of(address->args, is_zero) &&
      (address->buffer->scope != Scope::Global || !b.in_kernel()))
    return laid_over(b, address->buffer, shape, dtype, strides);
  const Expr pointer = b.let("", reinterpret(kHandle, address));
  if (!pointer->var) throw b.error("outside T.Kernel, a tensor can be made only from a T.ptr parameter");
  BufferNode node{.dtype = dtype, .shape = shape, .strides = strides, .pointer = pointer->var};
  for (Expr& size : node.shape) size = b.sample(size);
  for (Expr& stride : node.strides) stride = b.sample(stride);
  return b.declare(std::move(node));
}

Expr address(const Builder& b, const Operand& operand, const Expr& offset) {
  const Buffer& buffer = operand.buffer();
  if (is_int(offset, 0)) return address_of(buffer, operand.region.origin);
  if (buffer->shape.empty()) throw b.error("`{}` is one value, so it has no offsets", buffer->name);
  const Expr flat = scalar::flatten(operand.region.origin, buffer->shape) + scalar::index(offset, "an offset");
  return address_of(buffer, scalar::unflatten(flat, buffer->shape));
}

}  // namespace tileweave::frontend
