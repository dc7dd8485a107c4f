#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace tileweave::target {

inline constexpr int kMaxThreadsPerBlock = 1024;
inline constexpr int kMaxThreadsPerMultiprocessor = 2048;
/// Of the largest Hopper GPUs; it only guides choices.
inline constexpr int kUsualMultiprocessors = 132;
inline constexpr int kRegistersPerMultiprocessor = 65536;
inline constexpr int kMaxRegistersPerThread = 255;
inline constexpr int kNamedBarriers = 16;
/// The driver keeps this much of an SM's shared memory for each resident block.
inline constexpr int64_t kReservedSharedBytes = 1024;

inline constexpr int kRegisterGranule = 8;
/// As many of `registers` as a thread can be given.
constexpr int whole_registers(int registers) { return registers / kRegisterGranule * kRegisterGranule; }
/// What each thread can have if one SM holds so many.
constexpr int registers_among(int threads) {
  return whole_registers(std::min(kRegistersPerMultiprocessor / threads, kMaxRegistersPerThread));
}

/// What one GPU architecture offers.
struct Target {
  int capability = 0;        // 90 for compute capability 9.0.
  int64_t shared_bytes = 0;  // The most that one block may have.

  /// Of a name such as "sm_90"; throws `CompileError` for one that is not supported.
  static Target named(std::string_view arch);

  /// The name to compile for.
  std::string arch() const;
  /// The most that each of so many blocks on one SM may have.
  int64_t shared_bytes_for(int blocks) const {
    return (shared_bytes + kReservedSharedBytes) / blocks - kReservedSharedBytes;
  }
  bool is_hopper() const { return capability == 90; }
  /// And all that came with it: clusters, the asynchronous proxy, dependent launch.
  bool has_tma() const { return capability >= 90; }
  bool has_stmatrix() const { return capability >= 90; }
  bool has_fp8_mma() const { return capability >= 89; }
};

}  // namespace tileweave::target
