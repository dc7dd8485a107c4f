#pragma once

#include "sim/decoder.h"

namespace tileweave::sim {

enum class Reduction : uint8_t { Add, Min, Max, And, Or, Xor, Increment, Decrement, Exchange, CompareAndSwap };

Reduction take_reduction(Decoder& decoder);

/// What an atomic update of memory in `space` leaves there. Not for `CompareAndSwap`.
uint64_t reduce(Reduction reduction, Type type, uint64_t old, uint64_t operand, Space space);

}  // namespace tileweave::sim
