#include "runtime/driver_ptx.h"

#include <algorithm>

#include "support/text.h"

namespace tileweave::runtime {
namespace {

/// NVRTC writes an instruction as a tab, the opcode, a space, a tab and the operands.
std::string respelled(std::string_view line) {
  constexpr std::string_view kMaximum = "\tmax.s32 \t", kWithZero = ", 0;";
  if (line.starts_with(kMaximum) && line.ends_with(kWithZero)) {
    const std::string_view operands = line.substr(kMaximum.size(), line.size() - kMaximum.size() - kWithZero.size());
    return format("\t{{ .reg .s32 sign; shr.s32 sign, {}, 31; lop3.b32 {}, sign, 0, 0x30; }}",
                  operands.substr(operands.find(' ') + 1), operands);
  }
  if (line.starts_with("\tneg.s32 \t") || line.starts_with("\tneg.s16 \t")) {
    // A subtraction from zero would become a negation again.
    const std::string_view bits = line.substr(line.find(' ') - 2, 2), operands = line.substr(line.rfind('\t') + 1);
    const std::string_view result = operands.substr(0, operands.find(','));
    return format("\tadd.s{} {}, -1; not.b{} {}, {};", bits, operands.substr(0, operands.size() - 1), bits, result,
                  result);
  }
  return std::string(line);
}

}  // namespace

std::string safe_for_driver(std::string_view ptx) {
  std::string result;
  for (size_t start = 0, end = 0; start < ptx.size(); start = end + 1) {
    end = std::min(ptx.find('\n', start), ptx.size());
    result += respelled(ptx.substr(start, end - start)).append(ptx.substr(end, 1));
  }
  return result;
}

}  // namespace tileweave::runtime
