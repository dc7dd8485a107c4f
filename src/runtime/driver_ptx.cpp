#include "runtime/driver_ptx.h"

#include "support/text.h"

namespace tileweave::runtime {

std::string without_clamps_at_zero(std::string_view ptx) {
  // As NVRTC spells `max.s32 result, value, 0;`.
  constexpr std::string_view kStart = "\n\tmax.s32 \t", kEnd = ", 0;";
  std::string result;
  for (size_t start = 0; (start = ptx.find(kStart)) != std::string_view::npos;) {
    const size_t end = ptx.find(';', start) + 1;
    if (end == 0) break;
    std::string_view operands = ptx.substr(0, end).substr(start + kStart.size());
    if (operands.ends_with(kEnd)) {
      operands.remove_suffix(kEnd.size());
      result += ptx.substr(0, start);
      result += format("\n\t{ .reg .s32 sign; shr.s32 sign, {}, 31; lop3.b32 {}, sign, 0, 0x30; }",
                       operands.substr(operands.find(' ') + 1), operands);
    } else {
      result += ptx.substr(0, end);
    }
    ptx.remove_prefix(end);
  }
  return result += ptx;
}

}  // namespace tileweave::runtime
