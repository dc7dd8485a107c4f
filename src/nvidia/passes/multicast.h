#pragma once

#include <set>

#include "ir/function.h"
#include "target/target.h"

/// Multicast tensors. These steps see the whole function as it was recorded, ahead of all passes.
namespace tileweave::nvidia {

/// Lists in `function.multicast` the parameters that multimem calls use, and those at the positions `passed`. A copy
/// into one becomes a `MultimemTile`, a TMA store into one stays, and any other access to one is an error.
/// If there are any, the kernels also learn which parameters `may_alias`, for the steps below.
void find_multicast_tensors(ir::Function& function, const std::set<int>& passed, const std::set<int>& may_alias);

/// Writes each access to a multicast tensor as a loop over the peer views of the ranks' copies.
void loop_over_copies(ir::Function& function);

/// Or else as `MultimemAccess`es that one `multimem` instruction can do, and that stay inside their tensors. It is an
/// error if there is no such instruction.
void choose_multimem(ir::Function& function, const target::Target& target);

}  // namespace tileweave::nvidia
