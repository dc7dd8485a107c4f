#pragma once

#include <string>

#include "plan/module_image.h"

namespace tileweave::compiler {

/// The annotated source, with each `#line` naming the user's file and line instead of an entry of the image's table.
std::string with_users_lines(const std::string& annotated_source, const plan::ModuleImage& image);

}  // namespace tileweave::compiler
