#include "lower/assumption_checks.h"

#include "ir/control.h"

namespace tileweave::lower {

ir::Block check_assumptions(const ir::Block& block, const analysis::Site& start) {
  return rewrite(block, start, [](const ir::Stmt& stmt, const analysis::Site& site) -> std::optional<ir::Block> {
    const auto* assumption = stmt.as<ir::Assume>();
    if (assumption == nullptr || site.facts.proves(assumption->condition)) return std::nullopt;
    const std::string message = format("the kernel assumes that {}", assumption->condition);
    return ir::Block{{stmt.location(), ir::Assert{assumption->condition, message}}, stmt};
  });
}

}  // namespace tileweave::lower
