#include "sim/ptx/variables.h"

#include <algorithm>
#include <charconv>

namespace tileweave::sim::ptx {
namespace {

template <class Visit>
void for_each_variable(const Statement& block, const Visit& visit) {
  for (const Variable& variable : block.variables) visit(variable);
  for (const Statement& inner : block.body) for_each_variable(inner, visit);
}

bool mentions(const Argument& argument, std::string_view name) {
  return argument.name == name || std::ranges::any_of(argument.items, [&](auto& item) { return mentions(item, name); });
}

/// Whether `name` occurs in `statement`, or in a function that it calls.
bool mentions(const Module& module, const Statement& statement, std::string_view name,
              std::vector<const Function*>& visited) {
  for (const Argument& argument : statement.arguments) {
    if (mentions(argument, name)) return true;
    if (!statement.name.starts_with("call")) continue;
    const auto callee = std::ranges::find(module.functions, argument.name, &Function::name);
    if (callee == module.functions.end() || std::ranges::count(visited, &*callee) > 0) continue;
    if (visited.size() > 4096) return true;
    visited.push_back(&*callee);
    if (mentions(module, callee->body, name, visited)) return true;
  }
  return std::ranges::any_of(statement.body, [&](auto& inner) { return mentions(module, inner, name, visited); });
}

}  // namespace

std::vector<const Variable*> shared_variables_of(const Module& module, const Function& entry) {
  std::vector<const Variable*> used;
  const auto add_if_used = [&](const Variable& variable) {
    std::vector<const Function*> visited;
    if (variable.space == Space::Shared && mentions(module, entry.body, variable.name, visited))
      used.push_back(&variable);
  };
  std::ranges::for_each(module.variables, add_if_used);
  for (const Function& function : module.functions) for_each_variable(function.body, add_if_used);
  return used;
}

std::string plain_name(std::string_view symbol) {
  if (!symbol.starts_with("_ZZ")) return std::string(symbol);
  for (size_t at = symbol.find_first_of("123456789", symbol.find('E')); at < symbol.size(); ++at) {
    size_t length = 0;
    const char* end = std::from_chars(symbol.begin() + at, symbol.end(), length).ptr;
    if (length > 0 && length == static_cast<size_t>(symbol.end() - end)) return {end, length};
  }
  return std::string(symbol);
}

}  // namespace tileweave::sim::ptx
