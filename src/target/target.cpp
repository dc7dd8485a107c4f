#include "target/target.h"

#include <array>

#include "support/error.h"

namespace tileweave::target {
namespace {

constexpr int64_t kKiB = 1024;

constexpr Limits kLarge{.shared_bytes = 227 * kKiB};
constexpr Limits kSmall{.shared_bytes = 99 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 24};
constexpr Instructions kHopper{.fp8_mma = true, .stmatrix = true, .tma = true, .wgmma = true, .setmaxnreg = true};
constexpr Instructions kBlackwell{.fp8_mma = true, .stmatrix = true, .tma = true};

constexpr auto kTargets = std::to_array<Target>({
    {"sm_80", 80, {.shared_bytes = 163 * kKiB}},
    {"sm_86", 86, {.shared_bytes = 99 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 16}},
    {"sm_87", 87, {.shared_bytes = 163 * kKiB, .threads_per_sm = 1536, .blocks_per_sm = 16}},
    {"sm_89", 89, kSmall, {.fp8_mma = true}},
    {"sm_90a", 90, kLarge, kHopper, {.prefers_tma = true}},
    {"sm_100", 100, kLarge, kBlackwell},
    {"sm_103", 103, kLarge, kBlackwell},
    {"sm_120", 120, kSmall, kBlackwell},
    {"sm_121", 121, kSmall, kBlackwell},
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
