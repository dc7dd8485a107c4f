#pragma once

#include "sim/check/tensor_order.h"
#include "sim/decoder.h"
#include "sim/memory.h"
#include "sim/ops/matrix_descriptor.h"

/// What the families of `tcgen05` instructions share.
namespace tileweave::sim {

void decode_tensor_load_or_store(Decoder& decoder, bool stores);
void decode_tensor_copy(Decoder& decoder);
void decode_tensor_product(Decoder& decoder);

/// Fails on bits that the hardware does not define.
MatrixDescriptor tensor_descriptor(const Warp& warp, int lane, uint64_t bits);

/// Checks and records the reads of shared memory that a product or a copy makes.
class SharedReader {
 public:
  SharedReader(Warp& warp, int lane, const Access& instruction);

  /// The 16 bytes at `address` in `block`.
  Place unit(Block& block, uint32_t address);

 private:
  Warp& warp_;
  int lane_;
  AccessRecorder recorder_;
};

}  // namespace tileweave::sim
