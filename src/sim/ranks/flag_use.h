#pragma once

#include <cstdint>

namespace tileweave::sim {

/// What a stream does with a flag and a value. The waits are those of `cuStreamWaitValue32`.
enum class FlagUse : uint8_t {
  Store,
  AwaitEqual,
  AwaitAtLeast,  // Their difference, as a signed number of the flag's width, is not negative.
  AwaitAnd,      // Some bit is set in both.
  AwaitNor,      // Some bit is set in neither.
};

}  // namespace tileweave::sim
