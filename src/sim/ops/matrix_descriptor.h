#pragma once

#include <array>
#include <cstdint>

#include "sim/tensor_map.h"

namespace tileweave::sim {

/// How `wgmma` and `tcgen05` find a matrix in shared memory, in units of 16 bytes.
struct MatrixDescriptor {
  static constexpr uint32_t kUnit = 16;

  uint32_t start, leading, stride, base_offset, width;
  bool wide_atoms = false;  // The swizzle moves 32 bytes at a time. Only `tcgen05` has that.

  explicit MatrixDescriptor(uint64_t bits)
      : start((bits & 0x3fff) << 4),
        leading((bits >> 16 & 0x3fff) << 4),
        stride((bits >> 32 & 0x3fff) << 4),
        base_offset(bits >> 49 & 7),
        width(std::array{16, 128, 64, 32}[bits >> 62]) {}

  /// The address of bytes `byte` to `byte + 15` of a row that runs along K.
  uint32_t along_depth(uint32_t row, uint32_t byte) const {
    const uint32_t within = width == kUnit ? byte / kUnit * leading : byte;
    return swizzled(start + row / 8 * stride + row % 8 * width + within, width, base_offset);
  }

  /// The address of bytes `byte` to `byte + 15` of step `k`, which runs along M or N.
  uint32_t across_depth(uint32_t k, uint32_t byte) const {
    if (wide_atoms) {
      const uint32_t address = start + byte / width * leading + byte % width + k / 4 * stride + k % 4 * width;
      return address ^ (address >> 7 & 3) << 5;
    }
    const uint32_t offset = width == kUnit ? byte / kUnit * stride + k / 8 * leading
                                           : byte / width * leading + byte % width + k / 8 * stride;
    return swizzled(start + offset + k % 8 * width, width, base_offset);
  }
};

}  // namespace tileweave::sim
