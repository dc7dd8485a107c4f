#pragma once

#include "ir/function.h"
#include "target/target.h"

namespace tileweave::nvidia {

/// Writes each access to a multicast tensor as `MultimemAccess`es that one `multimem` instruction can do, and that stay
/// inside their tensors. It is an error if there is none. Follows `passes::find_multicast_tensors`.
void choose_multimem(ir::Function& function, const target::Target& target);

}  // namespace tileweave::nvidia
