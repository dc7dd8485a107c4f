#pragma once

#include "runtime/launcher.h"

namespace tileweave::exported {

/// Where the library's kernel runs. Each template links one definition.
runtime::Platform platform();

}  // namespace tileweave::exported
