#pragma once

#include "sim/decoder.h"

namespace tileweave::sim {

enum class Reduction : uint8_t { Add, Min, Max, And, Or, Xor, Increment, Decrement, Exchange, CompareAndSwap };

Reduction take_reduction(Decoder& decoder);

/// What an atomic update of memory in `space` leaves there. Not for `CompareAndSwap`.
uint64_t reduce(Reduction reduction, Type type, uint64_t old, uint64_t operand, Space space);

/// A compare-and-swap loop starts from a plain load, whose value is only a guess that the swap then checks. This gives
/// such loads the swap's scope, so that they do not race with atomics. Each register must still have a slot to itself.
void mark_compare_and_swap_guesses(Program& program);

}  // namespace tileweave::sim
