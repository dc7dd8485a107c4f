#include "target/target.h"

#include <array>

#include "support/error.h"

namespace tileweave::target {
namespace {

constexpr int64_t kKiB = 1024;
constexpr auto kTargets = std::to_array<Target>({{80, 163 * kKiB},
                                                 {86, 99 * kKiB},
                                                 {87, 163 * kKiB},
                                                 {89, 99 * kKiB},
                                                 {90, 227 * kKiB},
                                                 {100, 227 * kKiB},
                                                 {103, 227 * kKiB},
                                                 {120, 99 * kKiB},
                                                 {121, 99 * kKiB}});

}  // namespace

Target Target::named(std::string_view arch) {
  std::vector<std::string> names;
  for (const Target& target : kTargets) {
    names.push_back(format("sm_{}", target.capability));
    if (arch == names.back() || (target.capability >= 90 && arch == names.back() + "a")) return target;
  }
  throw CompileError({}, "the architecture `{}` is not supported", arch).help("use one of {}", join(names));
}

std::string Target::arch() const { return format("sm_{}{}", capability, is_hopper() ? "a" : ""); }

}  // namespace tileweave::target
