#pragma once

#include "sim/program.h"

namespace tileweave::sim {

/// Marks the instructions that use a register of a wgmma, and lets short-lived registers share slots.
///
/// PTX has thousands of virtual registers, most of which live for a few instructions. With a slot each, a warp's
/// registers would not fit the host's cache.
void assign_register_slots(Program& program);

}  // namespace tileweave::sim
