#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

namespace tileweave {

/// GCC and Clang end this in `= Scope::Shared]`, or in `= (Scope)7]` for a value that has no name.
template <auto kValue>
const char* signature_with() {
  return __PRETTY_FUNCTION__;
}

std::vector<std::string_view> names_in_signatures(std::initializer_list<const char*> signatures);

/// The names of a scoped enumeration's values, which must count from zero and be fewer than 16.
template <class Enum>
const std::vector<std::string_view>& enumerators() {
  static const auto names = []<int... kValues>(std::integer_sequence<int, kValues...>) {
    return names_in_signatures({signature_with<static_cast<Enum>(kValues)>()...});
  }
  (std::make_integer_sequence<int, 16>());
  return names;
}

}  // namespace tileweave
