#pragma once

#include <optional>
#include <string_view>

#include "sim/program.h"

namespace tileweave::sim {

/// The register that a name such as `%tid.x` stands for, without a slot.
std::optional<SpecialRegister> parse_special_register(std::string_view name);
uint32_t special_value(const SpecialRegister& special, const Warp& warp, int lane);

}  // namespace tileweave::sim
