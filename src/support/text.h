#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace tileweave {

// A type becomes printable by declaring `to_text` in its own namespace.
inline std::string to_text(std::string_view text) { return std::string(text); }
std::string to_text(double value);

template <std::integral T>
std::string to_text(T value) {
  return std::to_string(value);
}

template <class T>
std::string join(const std::vector<T>& items, std::string_view separator = ", ") {
  std::string joined;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) joined += separator;
    joined += to_text(items[i]);
  }
  return joined;
}

std::string fill_placeholders(std::string_view pattern, std::initializer_list<std::string> values);

/// Replaces each `{}` of `pattern` with the next argument. Other braces are plain text.
/// An object rather than a function, so that argument-dependent lookup cannot offer `std::format` beside it.
inline constexpr auto format = [](std::string_view pattern, const auto&... args) {
  return fill_placeholders(pattern, {to_text(args)...});
};

}  // namespace tileweave
