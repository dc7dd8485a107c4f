#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "runtime/device.h"
#include "sim/ptx/type.h"

namespace tileweave::sim {

/// Where the 16-byte unit at a shared address really lies, for a swizzle of `width` bytes (16 for none).
constexpr uint32_t swizzled(uint32_t address, uint32_t width, uint32_t base_offset = 0) {
  return address ^ (((address >> 7) - base_offset) & (width / 16 - 1)) << 4;
}

/// The simulator's encoding of a tensor map.
struct TensorMap {
  uint64_t base;
  std::array<uint64_t, 5> dims;
  std::array<uint64_t, 4> byte_strides;
  std::array<uint16_t, 5> box;
  uint8_t rank;
  uint8_t swizzle_width;
  Type element;
  int32_t pixel_step, first_pixel, last_pixel;  // For im2col mode, in which the box is (channels, pixels).
  uint32_t packed_unit;                         // If not 0, each 16 bytes of shared memory get this many of the tensor.
  std::array<uint32_t, 2> unused;
  uint64_t checksum;

  uint32_t box_row_bytes() const { return box[0] * element.bytes(); }
  /// A swizzled row takes the swizzle's width, even if the box is narrower.
  uint32_t shared_pitch() const { return swizzle_width > 16 ? swizzle_width : box_row_bytes(); }
  uint32_t box_rows() const { return uint32_t{box[1]} * box[2] * box[3] * box[4]; }
};

/// Throws `SimulationError` for what the CUDA driver would refuse.
void encode_tensor_map(const runtime::TensorMapSpec& spec, runtime::EncodedTensorMap& encoded);

/// Nothing if the 128 bytes are not what `encode_tensor_map` writes.
std::optional<TensorMap> decode_tensor_map(const uint8_t* bytes);

/// A row of a box. Bytes `begin` to `end` of it are inside the tensor, and byte `begin` is at `address`.
struct BoxRow {
  uint64_t address = 0;
  uint32_t begin = 0, end = 0;
};

BoxRow box_row(const TensorMap& map, const std::array<int32_t, 5>& corner, uint32_t row);

/// The same in im2col mode: the pixel `row` steps on from `corner`, displaced by `tap`. Nothing if `corner` is none of
/// the pixels that the map steps through.
std::optional<BoxRow> pixel_row(const TensorMap& map, std::array<int32_t, 5> corner, const std::array<uint32_t, 2>& tap,
                                uint32_t row);

}  // namespace tileweave::sim
