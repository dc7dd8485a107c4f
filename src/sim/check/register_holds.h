#pragma once

#include "sim/machine.h"

/// A wgmma holds its accumulators and its A fragments until it has been waited for.
namespace tileweave::sim {

/// Notes that the wgmma which `warp` has just issued holds its registers.
void hold_registers(Warp& warp, const Instruction& wgmma);

/// Fails if an ordinary instruction uses a register that is held. A move is no use: PTX registers are virtual, and
/// moves between them vanish when they are allocated. It passes the hold on.
void check_register_holds(Warp& warp, const Instruction& instruction, Mask lanes);

}  // namespace tileweave::sim
