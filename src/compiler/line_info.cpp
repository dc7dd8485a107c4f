#include "compiler/line_info.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "nvidia/codegen/code.h"
#include "support/text.h"

namespace tileweave::compiler {
namespace {

constexpr std::string_view kDirective = "#line ";

/// NVRTC copies a name into the PTX as it is, where these would end the string.
std::string printable(std::string file) {
  std::ranges::replace_if(
      file, [](unsigned char letter) { return letter < ' ' || letter == '"' || letter == '\\'; }, '_');
  return file;
}

}  // namespace

std::string with_users_lines(const std::string& annotated_source, const plan::ModuleImage& image) {
  const std::string ending = format("{}\"", plan::kSourceTableFile);
  std::istringstream lines(annotated_source);
  std::string text;
  Location latest;
  for (std::string line; std::getline(lines, line);) {
    size_t entry = 0;
    if (line.starts_with(kDirective) && line.ends_with(ending))
      std::from_chars(line.data() + kDirective.size(), line.data() + line.size(), entry);
    if (entry > 0 && entry <= image.source_table.size()) {
      if (const Location& at = image.source_table[entry - 1].at; at && at.line() > 0) latest = at;
      if (!latest) continue;
      line = format("{}{} {}", kDirective, latest.line(), codegen::string_literal(printable(latest.file())));
    }
    text += line + '\n';
  }
  return text;
}

}  // namespace tileweave::compiler
