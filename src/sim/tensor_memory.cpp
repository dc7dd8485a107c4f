#include "sim/tensor_memory.h"

#include "sim/check/report.h"
#include "support/text.h"

namespace tileweave::sim {

TensorMemory& tensor_memory_of(Block& block) {
  if (!block.tensor_memory) block.tensor_memory = std::make_unique<TensorMemory>();
  return *block.tensor_memory;
}

Block& member_of_group(const Warp& warp, int lane, uint32_t member) {
  if (warp.launch.program.cta_group != 2) return warp.block;
  std::deque<Block>& blocks = warp.cluster.blocks;
  if (blocks.size() % 2 != 0) {
    fail_at(warp, lane_bit(lane),
            format("invalid launch: .cta_group::2 needs clusters of an even number of blocks, not {}", blocks.size()));
  }
  return blocks[(warp.block.rank & ~1U) + member];
}

}  // namespace tileweave::sim
