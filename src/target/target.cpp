#include "target/target.h"

#include <array>

#include "support/error.h"

namespace tileweave::target {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;

constexpr Limits kLarge{.shared_bytes = 227 * kKiB};
constexpr Limits kSmall{.shared_bytes = 99 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 24};
constexpr Instructions kHopper{.fp8_mma = true, .stmatrix = true, .tma = true, .wgmma = true, .setmaxnreg = true};
constexpr Instructions kBlackwell{.fp8_mma = true, .stmatrix = true, .tma = true};

constexpr Peaks kA100{"A100 SXM 80GB", 108, 312, 19.5, 19.5, 2039, 40 * kMiB};
constexpr Peaks kA40{"A40", 84, 149.7, 37.4, 0.58, 696, 6 * kMiB};
constexpr Peaks kOrin{"Jetson AGX Orin 64GB", 16, 42.5, 5.3, 0.08, 204.8, 4 * kMiB};
constexpr Peaks kL40S{"L40S", 142, 362, 91.6, 1.4, 864, 96 * kMiB};
constexpr Peaks kH100{"H100 SXM", 132, 989.4, 67, 67, 3350, 50 * kMiB};
constexpr Peaks kB200{"B200", 148, 2250, 75, 37, 7700, 126 * kMiB};
constexpr Peaks kB300{"B300", 148, 2250, 75, 1.2, 7700, 126 * kMiB};
constexpr Peaks kRtxPro{"RTX PRO 6000 Blackwell", 188, 503.8, 126, 2, 1792, 128 * kMiB};
constexpr Peaks kGB10{"GB10", 48, 125, 31, 0.5, 273, 24 * kMiB};

constexpr auto kTargets = std::to_array<Target>({
    {"sm_80", 80, kA100, {.shared_bytes = 163 * kKiB}},
    {"sm_86", 86, kA40, {.shared_bytes = 99 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 16}},
    {"sm_87", 87, kOrin, {.shared_bytes = 163 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 16}},
    {"sm_89", 89, kL40S, kSmall, {.fp8_mma = true}},
    {"sm_90a", 90, kH100, kLarge, kHopper, {.prefers_tma = true}},
    {"sm_100", 100, kB200, kLarge, kBlackwell},
    {"sm_103", 103, kB300, kLarge, kBlackwell},
    {"sm_120", 120, kRtxPro, kSmall, kBlackwell},
    {"sm_121", 121, kGB10, kSmall, kBlackwell},
});

}  // namespace

const Target& Target::named(std::string_view name) {
  std::vector<std::string> names;
  for (const Target& target : kTargets) {
    names.push_back(format("sm_{}", target.capability));
    if (name == names.back() || (target.capability >= 90 && name == names.back() + "a")) return target;
  }
  throw CompileError({}, "the architecture `{}` is not supported", name).help("use one of {}", join(names));
}

}  // namespace tileweave::target
