#pragma once

// The assertions of {fmt} would put the path of its headers into every exported library.
#define FMT_ASSERT(condition, message) static_cast<void>(0)
#include <fmt/base.h>

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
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

/// A {fmt} format string, checked while compiling. Literal braces are doubled.
template <class... Texts>
struct CheckedFormat {
  template <std::convertible_to<std::string_view> Text>
  consteval CheckedFormat(const Text& pattern) : text(pattern) {
    [[maybe_unused]] const fmt::format_string<Texts...> parsed(pattern);
    // {fmt} itself lets surplus arguments pass.
    size_t fields = 0;
    for (size_t i = 0; i < text.size(); ++i) {
      if (text[i] != '{') continue;
      if (text[++i] != '{') ++fields;
    }
    if (fields != sizeof...(Texts)) fmt::report_error("more arguments than fields");
  }

  std::string_view text;
};

template <class>
using AsText = std::string;

template <class... Args>
using FormatString = std::type_identity_t<CheckedFormat<AsText<Args>...>>;

/// Out of line, so that only one file pays for compiling the rest of {fmt}.
std::string vformat(fmt::string_view pattern, fmt::format_args args);

/// `fmt::format` on the `to_text` of each argument. An object rather than a function, so that argument-dependent lookup
/// cannot offer `std::format` beside it.
inline constexpr auto format = []<class... Args>(FormatString<Args...> pattern, const Args&... args) {
  return [&](const auto&... texts) { return vformat(pattern.text, fmt::make_format_args(texts...)); }(to_text(args)...);
};

}  // namespace tileweave
