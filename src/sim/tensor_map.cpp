#include "sim/tensor_map.h"

#include <algorithm>
#include <cstring>

#include "sim/simulator.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

static_assert(sizeof(TensorMap) == sizeof(runtime::EncodedTensorMap));

uint64_t checksum_of(const TensorMap& map) {
  std::array<uint64_t, 15> words{};
  std::memcpy(words.data(), &map, sizeof words);
  uint64_t sum = 0xcbf29ce484222325;
  for (const uint64_t word : words) sum = (sum ^ word) * 0x100000001b3;
  return sum;
}

template <class... Args>
void require(bool condition, FormatString<Args...> pattern, const Args&... args) {
  if (!condition) throw SimulationError("invalid tensor map: " + format(pattern, args...));
}

void validate_unpacking(const runtime::TensorMapSpec& spec) {
  require(spec.dims[0] % kUnpackedRow == 0, "its rows have {} elements, and unpacking takes a multiple of {}",
          spec.dims[0], kUnpackedRow);
  require(spec.box[0] == kUnpackedRow, "the rows of its box have {} elements, and unpacking takes {}", spec.box[0],
          kUnpackedRow);
  require(spec.swizzle_bytes == 0 || spec.swizzle_bytes == 128, "unpacking has no swizzle of {} bytes",
          spec.swizzle_bytes);
  uint64_t addresses = reinterpret_cast<uintptr_t>(spec.base);
  for (int axis = 1; axis < spec.rank; ++axis) addresses |= spec.byte_strides[axis - 1];
  require(addresses % kUnpackedSourceAlignment == 0, "unpacking needs rows that are aligned to {} bytes",
          kUnpackedSourceAlignment);
}

void validate(const runtime::TensorMapSpec& spec) {
  const int bits = spec.dtype.bits(), swizzle = spec.swizzle_bytes;
  require(spec.rank >= 1 && spec.rank <= 5, "its rank is {}, and must be 1 to 5", spec.rank);
  require(bits == 8 || bits == 16 || bits == 32 || bits == 64, "its elements cannot be {}", spec.dtype);
  require(reinterpret_cast<uintptr_t>(spec.base) % 16 == 0, "its base is not aligned to 16 bytes");
  for (int axis = 0; axis < spec.rank; ++axis) {
    require(spec.dims[axis] >= 1 && spec.dims[axis] <= uint64_t{1} << 32,
            "axis {} has {} elements, and must have 1 to 2^32", axis, spec.dims[axis]);
    require(spec.box[axis] >= 1 && spec.box[axis] <= 256,
            "its box spans {} elements of axis {}, and must span 1 to 256", spec.box[axis], axis);
    const uint64_t stride = axis == 0 ? 0 : spec.byte_strides[axis - 1];
    require(stride % 16 == 0 && stride >> 40 == 0, "axis {} has a stride of {} bytes, not a multiple of 16 below 2^40",
            axis, stride);
  }
  if (spec.dtype.is_unpacked()) validate_unpacking(spec);
  if (spec.pixel_step != 0) {
    const auto is_corner = [](int offset) { return offset >= INT8_MIN && offset <= INT8_MAX; };
    const auto shortest = static_cast<int64_t>(std::min(spec.dims[1], spec.dims[2]));
    require(spec.rank == 4 && spec.pixel_step > 0 && spec.pixel_step <= 8 && is_corner(spec.first_pixel) &&
                is_corner(spec.last_pixel) && shortest + spec.last_pixel > spec.first_pixel,
            "im2col cannot step by {} between corners {} and {} at rank {}", spec.pixel_step, spec.first_pixel,
            spec.last_pixel, spec.rank);
  }
  const int row_bytes = static_cast<int>(spec.box[0]) * bits / 8;
  require(row_bytes % 16 == 0, "the rows of its box have {} bytes, not a multiple of 16", row_bytes);
  require(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128, "there is no swizzle of {} bytes", swizzle);
  require(swizzle == 0 || row_bytes <= swizzle, "the rows of its box have {} bytes, more than its swizzle of {}",
          row_bytes, swizzle);
}

Type element_type(DType dtype) {
  using enum Type::Kind;
  const Type::Kind kind = dtype.lanes != 1        ? Bits
                          : dtype.is_float()      ? Float
                          : dtype.is_signed_int() ? Signed
                                                  : Unsigned;
  return {kind, static_cast<uint8_t>(dtype.bits()), 1,
          dtype.scalar == Scalar::TFloat32 ? Scalar::Float32 : dtype.scalar};
}

}  // namespace

void encode_tensor_map(const runtime::TensorMapSpec& spec, runtime::EncodedTensorMap& encoded) {
  validate(spec);
  TensorMap map{.base = reinterpret_cast<uintptr_t>(spec.base),
                .rank = static_cast<uint8_t>(spec.rank),
                .swizzle_width = static_cast<uint8_t>(std::max(spec.swizzle_bytes, 16)),
                .element = element_type(spec.dtype),
                .pixel_step = spec.pixel_step,
                .first_pixel = spec.first_pixel,
                .last_pixel = spec.last_pixel,
                .packed_unit = static_cast<uint32_t>(spec.dtype.is_unpacked() ? spec.dtype.packed().bytes(16) : 0)};
  for (int axis = 0; axis < 5; ++axis) {
    map.dims[axis] = axis < spec.rank ? spec.dims[axis] : 1;
    map.box[axis] = axis < spec.rank ? spec.box[axis] : 1;
    if (axis > 0 && axis < spec.rank) map.byte_strides[axis - 1] = spec.byte_strides[axis - 1];
  }
  map.checksum = checksum_of(map);
  std::memcpy(encoded.opaque.data(), &map, sizeof map);
}

std::optional<TensorMap> decode_tensor_map(const uint8_t* bytes) {
  TensorMap map;
  std::memcpy(&map, bytes, sizeof map);
  return map.checksum == checksum_of(map) ? std::optional(map) : std::nullopt;
}

BoxRow box_row(const TensorMap& map, const std::array<int32_t, 5>& corner, uint32_t row) {
  uint64_t address = map.base;
  for (size_t axis = 1; axis < 5; ++axis) {
    const int64_t index = int64_t{corner[axis]} + row % map.box[axis];
    if (index < 0 || static_cast<uint64_t>(index) >= map.dims[axis]) return {};
    address += index * map.byte_strides[axis - 1];
    row /= map.box[axis];
  }
  const int64_t start = corner[0], bytes = map.element.bytes();
  const int64_t first = std::max<int64_t>(start, 0),
                last = std::min(start + map.box[0], static_cast<int64_t>(map.dims[0]));
  if (first >= last) return {};
  return {address + (map.packed_unit == 0 ? first * bytes : first / 16 * map.packed_unit),
          static_cast<uint32_t>((first - start) * bytes), static_cast<uint32_t>((last - start) * bytes)};
}

std::optional<BoxRow> pixel_row(const TensorMap& map, std::array<int32_t, 5> corner, const std::array<uint32_t, 2>& tap,
                                uint32_t row) {
  int64_t carry = row;
  for (const size_t axis : {1U, 2U}) {
    const int64_t span = static_cast<int64_t>(map.dims[axis]) + map.last_pixel - map.first_pixel;
    const int64_t offset = corner[axis] - map.first_pixel;
    if (offset < 0 || offset >= span || offset % map.pixel_step != 0) return std::nullopt;
    const int64_t positions = (span - 1) / map.pixel_step + 1;
    carry += offset / map.pixel_step;
    corner[axis] = static_cast<int32_t>(map.first_pixel + carry % positions * map.pixel_step + tap[axis - 1]);
    carry /= positions;
  }
  corner[3] += static_cast<int32_t>(carry);
  return box_row(map, corner, 0);
}

}  // namespace tileweave::sim
