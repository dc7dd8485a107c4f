#pragma once

#include <string>

#include "ir/stmt.h"

namespace tileweave::lower {

/// What the statement itself waits for, in the user's names. Empty if it does not wait.
std::string awaited_by(const ir::Stmt& stmt);

}  // namespace tileweave::lower
