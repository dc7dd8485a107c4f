#include <algorithm>
#include <cmath>
#include <cstring>

#include "api/runtime/dtypes.h"
#include "api/runtime/states.h"
#include "support/number_formats.h"

namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

// Small enough that the size in bits cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56;

TensorState row_major(const Device& device, DType dtype, std::vector<int64_t> shape, Where at) {
  translating<ArgumentError>(at, [&] { return internal(dtype); });
  std::vector<int64_t> strides(shape.size());
  int64_t size = 1;
  for (size_t axis = shape.size(); axis-- > 0; size *= shape[axis]) {
    if (shape[axis] < 0 || shape[axis] > kMaxElements / std::max<int64_t>(size, 1)) {
      throw error<ArgumentError>(at, "no tensor can have the shape ({})", tileweave::join(shape));
    }
    strides[axis] = size;
  }
  return {state_of(device), dtype, std::move(shape), std::move(strides), size};
}

size_t byte_count(const TensorState& tensor) { return internal(tensor.dtype).bytes(tensor.size); }

Tensor new_tensor(const TensorState& layout, Where at) {
  return translating<DeviceError>(at, [&] { return allocate(layout, byte_count(layout)); });
}

void transfer(const TensorState& tensor, void* to, const void* from, size_t bytes, Stream stream, Where at) {
  if (bytes != byte_count(tensor)) {
    throw error<ArgumentError>(at, "the tensor has {} bytes, but the host's side has {}", byte_count(tensor), bytes);
  }
  if (bytes == 0) return;
  int64_t dense = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0; dense *= tensor.shape[axis]) {
    if (tensor.shape[axis] == 1 || tensor.strides[axis] == dense) continue;
    throw error<ArgumentError>(at, "only a row-major tensor can be read or written, but this one has strides ({})",
                               tileweave::join(tensor.strides));
  }
  tensor.device->waiting(at, [&](runtime::Device& device) {
    device.copy(to, from, bytes, stream);
    device.synchronize(stream);
  });
}

uint64_t encode(tileweave::DType type, double value, Where at) {
  if (type.is_float()) return encode_float(type.scalar, value, tileweave::Rounding::NearestEven, type.is_float8());
  const double end = std::ldexp(1, type.is_bool() ? 1 : type.bits() - (type.is_signed_int() ? 1 : 0));
  if (value != std::trunc(value) || value >= end || value < (type.is_signed_int() ? -end : 0)) {
    throw error<ArgumentError>(at, "{} cannot hold {}", type, value);
  }
  return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value);
}

double decode(tileweave::DType type, uint64_t bits) {
  if (type.is_float()) return decode_float(type.scalar, bits);
  if (!type.is_signed_int()) return static_cast<double>(bits);
  const int spare = 64 - type.bits();
  return static_cast<double>(static_cast<int64_t>(bits << spare) >> spare);
}

}  // namespace

Tensor detail::allocate(TensorState layout, size_t bytes) {
  const std::shared_ptr<runtime::Device> device = layout.device->device;
  layout.data = device->allocate(std::max<size_t>(bytes, 1));
  layout.owner = {layout.data, [device](void* memory) { device->release(memory); }};
  return Tensor(std::make_shared<TensorState>(std::move(layout)));
}

Tensor::Tensor(const Device& device, DType dtype, std::vector<int64_t> shape, Where at)
    : Tensor(new_tensor(row_major(device, dtype, std::move(shape), at), at)) {}

Tensor Tensor::borrow(const Device& device, void* data, DType dtype, std::vector<int64_t> shape,
                      std::vector<int64_t> strides, Where at) {
  TensorState tensor = row_major(device, dtype, std::move(shape), at);
  if (data == nullptr && tensor.size > 0) throw error<ArgumentError>(at, "only an empty tensor can be at null");
  if (!strides.empty() && strides.size() != tensor.shape.size()) {
    throw error<ArgumentError>(at, "the shape ({}) and the strides ({}) differ in length",
                               tileweave::join(tensor.shape), tileweave::join(strides));
  }
  if (!strides.empty()) tensor.strides = std::move(strides);
  tensor.data = data;
  return Tensor(std::make_shared<TensorState>(std::move(tensor)));
}

void* Tensor::data() const { return state_of(*this)->data; }
DType Tensor::dtype() const { return state_of(*this)->dtype; }
const std::vector<int64_t>& Tensor::shape() const { return state_of(*this)->shape; }
const std::vector<int64_t>& Tensor::strides() const { return state_of(*this)->strides; }
int64_t Tensor::size() const { return state_of(*this)->size; }

void Tensor::write_bytes(std::span<const std::byte> bytes, Stream stream, Where at) const {
  transfer(*state_of(*this), data(), bytes.data(), bytes.size(), stream, at);
}

void Tensor::read_bytes(std::span<std::byte> bytes, Stream stream, Where at) const {
  transfer(*state_of(*this), bytes.data(), data(), bytes.size(), stream, at);
}

void Tensor::write(std::span<const double> values, Stream stream, Where at) const {
  if (std::ssize(values) != size()) {
    throw error<ArgumentError>(at, "the tensor has {} elements, but {} are given", size(), values.size());
  }
  const tileweave::DType type = internal(dtype());
  const size_t width = type.bytes();
  std::vector<std::byte> bytes(values.size() * width);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = encode(type, values[i], at);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  write_bytes(bytes, stream, at);
}

std::vector<double> Tensor::read(Stream stream, Where at) const {
  const tileweave::DType type = internal(dtype());
  const size_t width = type.bytes();
  std::vector<std::byte> bytes(size() * width);
  read_bytes(bytes, stream, at);
  std::vector<double> values(size());
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * width], width);
    values[i] = decode(type, bits);
  }
  return values;
}

}  // namespace tw
