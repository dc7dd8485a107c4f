#pragma once

#include "ir/multimem_ops.h"

namespace tileweave::lower {

/// One `multimem` instruction, which `nvidia::choose_multimem` has made sure exists.
ir::Block lower_multimem(const ir::MultimemAccess& access, const Location& at);

}  // namespace tileweave::lower
