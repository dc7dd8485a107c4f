#include "support/text.h"

#include <array>
#include <charconv>

namespace tileweave {

std::string to_text(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string fill_placeholders(std::string_view pattern, std::initializer_list<std::string> values) {
  std::string text;
  for (const std::string& value : values) {
    const size_t at = pattern.find("{}");
    if (at == std::string_view::npos) break;
    text.append(pattern.substr(0, at)).append(value);
    pattern.remove_prefix(at + 2);
  }
  return text.append(pattern);
}

}  // namespace tileweave
