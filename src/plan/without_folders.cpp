#include "plan/without_folders.h"

#include <regex>

namespace tileweave::plan {
namespace {

Location without_folders(const Location& at) {
  if (!at) return at;
  return {at.file().substr(at.file().rfind('/') + 1), at.line(), at.text(), without_folders(at.caller())};
}

}  // namespace

Artifact without_folders(Artifact artifact) {
  for (Check& check : artifact.plan.checks) check.at = without_folders(check.at);
  for (Assertion& assertion : artifact.plan.assertions) assertion.at = without_folders(assertion.at);
  for (SourceEntry& entry : artifact.image.source_table) entry.at = without_folders(entry.at);
  static const std::regex absolute_path(R"((#[ \t]*(?:include|define[ \t]+\w+)[ \t]*["<])(?:/[^/">\n]*)*/)");
  artifact.source = std::regex_replace(artifact.source, absolute_path, "$1");
  return artifact;
}

}  // namespace tileweave::plan
