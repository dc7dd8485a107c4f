#pragma once

#include "passes/passes.h"

/// A kernel between two passes, as text: its function with that kernel alone, and then lines such as `@ring` for the
/// setup and for what the passes have decided. Remarks are left out.
namespace tileweave::compiler {

std::string to_text(const analysis::CompilationUnit& unit, const passes::Setup& setup);

/// Parses and verifies `text`, runs the passes of these names, verifying after each, and prints the result.
std::string run_passes_on_text(std::string_view text, const std::string& file, const std::vector<std::string>& names);

}  // namespace tileweave::compiler
