#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "sim/decoder.h"
#include "sim/machine.h"

// Compiles a function for several generations of x86 processors; the loader picks one.
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)
#define TW_SIM_MULTIVERSION __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define TW_SIM_MULTIVERSION
#endif

/// Makes handlers of functions on one lane's values.
namespace tileweave::sim {

template <class T>
T read_lane(const Slot* slot, int lane) {
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(slot[0].lane[lane] | uint64_t{slot[1].lane[lane]} << 32);
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(slot->lane[lane]);
  } else if constexpr (std::is_same_v<T, bool>) {
    return (slot->lane[lane] & 1) != 0;
  } else {
    return static_cast<T>(slot->lane[lane]);
  }
}

template <class T>
void write_lane(Slot* slot, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    slot[0].lane[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value));
    slot[1].lane[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> 32);
  } else if constexpr (std::is_same_v<T, float>) {
    slot->lane[lane] = std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);  // The GPU has one NaN.
  } else {
    slot->lane[lane] = static_cast<uint32_t>(value);
  }
}

inline void copy_lanes(Slot& to, const Slot& from, Mask lanes) {
  if (lanes == kAllLanes) {
    to = from;
  } else {
    for (const int lane : LanesOf{lanes}) to.lane[lane] = from.lane[lane];
  }
}

template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Inputs>
struct Lanewise<Function, Result (Function::*)(Inputs...) const> {
  static void run(Warp& warp, const Instruction& instruction, Mask lanes) {
    run(warp, instruction, lanes, std::index_sequence_for<Inputs...>());
  }

  template <size_t... I>
  [[gnu::always_inline]] static void run(Warp& warp, const Instruction& instruction, Mask lanes,
                                         std::index_sequence<I...> /*inputs*/) {
    const std::array inputs{warp.source(instruction.inputs[I])...};
    std::array<Slot, sizeof(Result) == 8 ? 2 : 1> result;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      write_lane(result.data(), lane, Function()(read_lane<Inputs>(inputs[I], lane)...));
    }
    Slot* output = warp.destination(instruction.outputs[0]);
    for (size_t half = 0; half < result.size(); ++half) copy_lanes(output[half], result[half], lanes);
  }
};

/// The handler that applies a lambda such as `[](float a, float b) { return a + b; }`. It computes all 32 lanes, which
/// vectorises, and keeps those that are active; so the lambda must be defined for all values.
template <class Function>
Handler lanewise(Function /*function*/) {
  return static_cast<Handler>(&Lanewise<Function>::run);
}

using InputBits = std::array<uint64_t, 4>;

/// The slower handler, for rare instructions and for those that look at their modifiers.
template <uint64_t (*Function)(const Instruction&, const InputBits&)>
void each_lane(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    InputBits inputs{};
    for (size_t i = 0; i < instruction.inputs.size(); ++i) inputs[i] = warp.get(instruction.inputs[i], lane);
    warp.put(instruction.outputs[0], lane, Function(instruction, inputs));
  }
}

/// Calls `choose` with a value of the C++ type that stands for an integer type.
template <class Choose>
Handler by_integer_type(Type type, const Choose& choose) {
  switch (type.bits) {
    case 16: return type.is_signed() ? choose(int16_t{}) : choose(uint16_t{});
    case 32: return type.is_signed() ? choose(int32_t{}) : choose(uint32_t{});
    case 64: return type.is_signed() ? choose(int64_t{}) : choose(uint64_t{});
    default: return nullptr;
  }
}

/// The same, for operations whose low bits depend on neither the sign nor the higher bits of their inputs.
template <class Choose>
Handler by_width(Type type, const Choose& choose) {
  return type.bits == 64 ? choose(uint64_t{}) : choose(uint32_t{});
}

}  // namespace tileweave::sim
