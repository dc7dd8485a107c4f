#include "nvidia/codegen/assembler_log.h"

#include <charconv>
#include <sstream>

namespace tileweave::codegen {
namespace {

/// Sets `value` if `line` has a number just before `unit`.
void read_number(const std::string& line, std::string_view unit, int& value) {
  const size_t end = line.find(unit);
  if (end == std::string::npos || end == 0) return;
  std::from_chars(line.data() + (line.find_last_not_of("0123456789", end - 1) + 1), line.data() + end, value);
}

}  // namespace

AssemblerAccount read_assembler_log(std::string_view log, const std::string& entry_name) {
  constexpr std::string_view kSerialised = "are serialized ";
  AssemblerAccount account;
  bool is_ours = false;
  std::istringstream lines{std::string(log)};
  for (std::string line; std::getline(lines, line);) {
    const size_t reason = line.find(kSerialised);
    if (reason != std::string::npos && line.find("'" + entry_name + "'") != std::string::npos) {
      const size_t begin = reason + kSerialised.size();
      account.why_wgmma_is_serial = line.substr(begin, line.rfind(" in ") - begin);
    }
    if (line.find("Function properties for ") != std::string::npos) is_ours = line.ends_with(" " + entry_name);
    if (!is_ours) continue;
    read_number(line, " bytes stack frame", account.stack_bytes);
    read_number(line, " bytes spill stores", account.spill_bytes);
    if (line.find(": Used ") != std::string::npos) read_number(line, " registers", account.registers);
  }
  return account;
}

}  // namespace tileweave::codegen
