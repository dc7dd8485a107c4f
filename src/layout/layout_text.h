#pragma once

#include "ir/fields.h"
#include "layout/register_layout.h"

namespace tileweave::layout {

/// `0..127`.
void spell(ir::Syntax& s, ThreadRange& threads);
/// `4 along 1 step 2`, or `4 copies`.
void spell(ir::Syntax& s, Digit& digit);
void spell(ir::Syntax& s, RegisterLayout& layout);

}  // namespace tileweave::layout
