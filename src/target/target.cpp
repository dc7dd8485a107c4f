#include "target/target.h"

#include <array>

#include "support/error.h"

namespace tileweave::target {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;

constexpr Limits kLarge{.shared_bytes = 227 * kKiB};
constexpr Limits kSmall{.shared_bytes = 99 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 24};
constexpr Instructions kHopper{
    .fp8_mma = true, .stmatrix = true, .tma = true, .wgmma = true, .setmaxnreg = true, .unmapped_tma_bases = true};

constexpr Instructions blackwell(bool tcgen05, bool integers) {
  return {.fp8_mma = true,
          .stmatrix = true,
          .tma = true,
          .setmaxnreg = true,
          .tcgen05 = tcgen05,
          .tcgen05_integers = integers,
          .scaled_mma = !tcgen05,
          .launch_control = true,
          .local_tma_loads = true};
}
constexpr Instructions kTensorMemory = blackwell(true, true), kFloatTensorMemory = blackwell(true, false),
                       kNoTensorMemory = blackwell(false, false);

constexpr Peaks kA100{"A100 SXM 80GB", 108, 312, 19.5, 19.5, 2039, 40 * kMiB};
constexpr Peaks kA40{"A40", 84, 149.7, 37.4, 0.58, 696, 6 * kMiB};
constexpr Peaks kOrin{"Jetson AGX Orin 64GB", 16, 42.5, 5.3, 0.08, 204.8, 4 * kMiB};
constexpr Peaks kL40S{"L40S", 142, 362, 91.6, 1.4, 864, 96 * kMiB};
constexpr Peaks kH100{"H100 SXM", 132, 989.4, 67, 67, 3350, 50 * kMiB};
constexpr Peaks kB200{"B200", 148, 2250, 75, 37, 7700, 126 * kMiB};
constexpr Peaks kB300{"B300", 148, 2250, 75, 1.2, 7700, 126 * kMiB};
constexpr Peaks kThor{"Jetson T5000", 20, 258, 8, 0.13, 273, 32 * kMiB};
constexpr Peaks kRtxPro{"RTX PRO 6000 Blackwell", 188, 503.8, 126, 2, 1792, 128 * kMiB};
constexpr Peaks kGB10{"GB10", 48, 125, 31, 0.5, 273, 24 * kMiB};

constexpr auto kTargets = std::to_array<Target>({
    {"sm_80", 80, kA100, {.shared_bytes = 163 * kKiB}, {}, {.multiprocessors = 108}},
    {"sm_86",
     86,
     kA40,
     {.shared_bytes = 99 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 16},
     {},
     {.multiprocessors = 84}},
    {"sm_87",
     87,
     kOrin,
     {.shared_bytes = 163 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 16},
     {},
     {.multiprocessors = 16}},
    {"sm_89", 89, kL40S, kSmall, {.fp8_mma = true}, {.multiprocessors = 142}},
    {"sm_90a", 90, kH100, kLarge, kHopper, {.prefers_tma = true}, {.team_threads = 128}},
    {"sm_100a", 100, kB200, kLarge, kTensorMemory, {.multiprocessors = 148, .prefers_tma = true}},
    {"sm_100f", 100, kB200, kLarge, kFloatTensorMemory, {.multiprocessors = 148, .prefers_tma = true}},
    {"sm_103a", 103, kB300, kLarge, kFloatTensorMemory, {.multiprocessors = 148, .prefers_tma = true}},
    {"sm_110a",
     110,
     kThor,
     {.shared_bytes = 227 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 24},
     kTensorMemory,
     {.multiprocessors = 20, .prefers_tma = true}},
    {"sm_120a", 120, kRtxPro, kSmall, kNoTensorMemory, {.multiprocessors = 188, .prefers_tma = true}},
    {"sm_120f", 120, kRtxPro, kSmall, kNoTensorMemory, {.multiprocessors = 188, .prefers_tma = true}},
    {"sm_121a", 121, kGB10, kSmall, kNoTensorMemory, {.multiprocessors = 48, .prefers_tma = true}},
});

}  // namespace

const Target& Target::named(std::string_view name) {
  std::vector<std::string> names;
  for (const Target& target : kTargets) {
    names.emplace_back(target.arch.substr(0, target.arch.find('a')));
    if (name == names.back() || name == target.arch) return target;
  }
  throw CompileError({}, "the architecture `{}` is not supported", name).help("use one of {}", join(names));
}

const Target& Target::for_linking() const {
  return capability < 100 || capability % 10 == 0 ? *this : named(format("sm_{}f", capability / 10 * 10));
}

}  // namespace tileweave::target
