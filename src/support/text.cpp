// The one file that holds the implementation of {fmt}.
#define FMT_HEADER_ONLY
#include "support/text.h"

#include <array>
#include <charconv>

namespace tileweave {

std::string to_text(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string vformat(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

}  // namespace tileweave
