#pragma once

#include "plan/launch_plan.h"

namespace tileweave::plan {

/// `artifact` as it may leave this machine: its locations, and the absolute `#include`s of its source, name each file
/// without its folder.
Artifact without_folders(Artifact artifact);

}  // namespace tileweave::plan
