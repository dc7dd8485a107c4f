#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/module_image.h"
#include "sim/program.h"

namespace tileweave::sim {

/// A `.global` or `.const` variable.
struct ModuleVariable {
  std::string name;
  std::vector<uint8_t> storage;
  uint8_t* data = nullptr;  // Within `storage`, aligned.
  size_t bytes = 0;
};

struct LoadedModule {
  std::vector<ModuleVariable> variables;
  std::vector<Program> kernels;  // In the order of `ModuleImage::kernels`.
};

/// Parses and decodes the image's PTX. Throws `SimulationError` if it is malformed or uses what is not simulated.
LoadedModule load_module(const plan::ModuleImage& image);

}  // namespace tileweave::sim
