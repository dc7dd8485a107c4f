#pragma once

#include <array>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/function.h"

namespace tileweave::frontend {

/// A schedule that deals a kernel's statements out to warps. The kernel runs as if it had none, so it is refused if it
/// could tell the difference.
struct WrittenSchedule {
  /// For each name that only one role runs: the role's first thread, and how many it has.
  using Roles = std::map<std::string, std::array<int, 2>>;

  Location at;  // Not set if the kernel has no schedule.
  Roles roles;
  std::vector<std::pair<ir::Stmt, std::string>> names;

  /// Refuses whatever would do something else if the schedule's threads ran it.
  void check(const ir::Kernel& kernel) const;
};

}  // namespace tileweave::frontend
