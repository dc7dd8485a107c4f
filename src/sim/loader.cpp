#include "sim/loader.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "sim/program_builder.h"
#include "sim/ptx/variables.h"
#include "sim/simulator.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

using ptx::Argument;

uint64_t initial_value(const Argument& argument, Type type, const AddressTable& addresses) {
  if (argument.kind == Argument::Kind::Applied && argument.items.size() == 1) {
    const uint64_t inner = initial_value(argument.items[0], type, addresses);
    if (!argument.name.empty()) return inner + argument.value;
    return argument.value == 0 ? 0 : (inner & argument.value) >> std::countr_zero(argument.value);
  }
  if (argument.kind != Argument::Kind::Name) return literal_bits(argument, type);
  const auto found = addresses.find(argument.name);
  if (found == addresses.end()) {
    throw SimulationError(format("unsupported PTX: the address of `{}` as an initial value", argument.name));
  }
  return found->second + argument.value;
}

bool is_module_data(const ptx::Variable& variable) {
  return !variable.is_extern && (variable.space == Space::Global || variable.space == Space::Const);
}

AddressTable place_variables(const ptx::Module& module, std::vector<ModuleVariable>& placed) {
  AddressTable addresses;
  uint64_t unmapped = 0;  // No tensor lies this low.
  for (const ptx::Function* function : ptx::functions_pointed_to(module)) addresses[function->name] = unmapped += 16;
  for (const ptx::Variable& variable : module.variables) {
    if (!is_module_data(variable)) continue;
    ModuleVariable& memory = placed.emplace_back();
    memory.name = variable.name;
    memory.bytes = variable.bytes;
    memory.storage.resize(variable.bytes + variable.alignment);
    memory.data = memory.storage.data() + (0 - reinterpret_cast<uintptr_t>(memory.storage.data())) % variable.alignment;
    addresses[variable.name] = reinterpret_cast<uintptr_t>(memory.data);
    for (size_t i = 0; i < variable.initializer.size(); ++i) {
      const uint64_t value = initial_value(variable.initializer[i], variable.type, addresses);
      std::memcpy(memory.data + i * variable.type.bytes(), &value, variable.type.bytes());
    }
  }
  return addresses;
}

}  // namespace

LoadedModule load_module(const plan::ModuleImage& image) {
  const ptx::Module module = ptx::parse(image.ptx);
  LoadedModule loaded;
  const AddressTable addresses = place_variables(module, loaded.variables);
  for (const plan::KernelInfo& kernel : image.kernels) {
    const auto entry = std::ranges::find(module.functions, kernel.name, &ptx::Function::name);
    if (entry == module.functions.end() || !entry->is_entry) {
      throw SimulationError(format("invalid PTX: there is no kernel `{}`", kernel.name));
    }
    loaded.kernels.push_back(ProgramBuilder(module, image, addresses).build(*entry, kernel));
  }
  return loaded;
}

}  // namespace tileweave::sim
