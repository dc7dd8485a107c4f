#include "sim/ptx/variables.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace tileweave::sim::ptx {
namespace {

template <class Visit>
void for_each_variable(const Statement& block, const Visit& visit) {
  for (const Variable& variable : block.variables) visit(variable);
  for (const Statement& inner : block.body) for_each_variable(inner, visit);
}

bool is_call(const Statement& statement) { return statement.name == "call" || statement.name == "call.uni"; }

template <class Test>
bool any_statement(const Statement& statement, const Test& test) {
  return test(statement) ||
         std::ranges::any_of(statement.body, [&](auto& inner) { return any_statement(inner, test); });
}

bool mentions(const std::vector<Argument>& arguments, std::string_view name) {
  return std::ranges::any_of(arguments,
                             [&](auto& argument) { return argument.name == name || mentions(argument.items, name); });
}

/// `entry`, and all that it may call.
std::vector<const Function*> functions_reached(const Module& module, const Function& entry) {
  std::vector<const Function*> reached{&entry};
  const auto add = [&](const Function* function) {
    if (std::ranges::count(reached, function) == 0) reached.push_back(function);
  };
  bool follows_pointers = false;
  for (size_t i = 0; i < reached.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
    any_statement(reached[i]->body, [&](const Statement& statement) {
      if (!is_call(statement)) return false;
      if (calls_through_pointer(statement) && !std::exchange(follows_pointers, true))
        std::ranges::for_each(functions_pointed_to(module), add);
      for (const Function& function : module.functions) {
        if (mentions(statement.arguments, function.name)) add(&function);
      }
      return false;
    });
  }
  return reached;
}

}  // namespace

bool calls_through_pointer(const Statement& statement) {
  return is_call(statement) && std::ranges::count(statement.arguments, Argument::Kind::Name, &Argument::kind) > 1;
}

std::vector<const Function*> functions_pointed_to(const Module& module) {
  std::vector<const Function*> found;
  for (const Function& function : module.functions) {
    const auto stores = [&](const Variable& variable) { return mentions(variable.initializer, function.name); };
    const auto takes = [&](const Function& user) {
      return any_statement(user.body, [&](auto& statement) {
        return !is_call(statement) && mentions(statement.arguments, function.name);
      });
    };
    if (!function.is_entry &&
        (std::ranges::any_of(module.variables, stores) || std::ranges::any_of(module.functions, takes)))
      found.push_back(&function);
  }
  return found;
}

std::vector<const Variable*> shared_variables_of(const Module& module, const Function& entry) {
  const std::vector<const Function*> reached = functions_reached(module, entry);
  std::vector<const Variable*> used;
  const auto add_if_used = [&](const Variable& variable) {
    const auto uses = [&](const Function* function) {
      return any_statement(function->body,
                           [&](auto& statement) { return mentions(statement.arguments, variable.name); });
    };
    if (variable.space == Space::Shared && std::ranges::any_of(reached, uses)) used.push_back(&variable);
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
