#include "support/location.h"

#include "support/text.h"

namespace tileweave {

struct Location::Frame {
  std::string file;
  int line = 0;
  std::string text;
  Location caller;
};

namespace {

const Location::Frame& or_unknown(const std::shared_ptr<const Location::Frame>& frame) {
  static const Location::Frame unknown{.file = "<unknown>"};
  return frame ? *frame : unknown;
}

}  // namespace

Location::Location(std::string file, int line, std::string text, Location caller)
    : frame_(std::make_shared<Frame>(Frame{std::move(file), line, std::move(text), std::move(caller)})) {}

const std::string& Location::file() const { return or_unknown(frame_).file; }
int Location::line() const { return or_unknown(frame_).line; }
const std::string& Location::text() const { return or_unknown(frame_).text; }
Location Location::caller() const { return or_unknown(frame_).caller; }

bool Location::operator==(const Location& other) const {
  return frame_ == other.frame_ || (line() == other.line() && file() == other.file() && caller() == other.caller());
}

std::string to_text(const Location& at) { return at ? format("{}:{}", at.file(), at.line()) : at.file(); }

std::string quote_source(const Location& at) {
  std::string quoted;
  if (!at.text().empty()) quoted += format("\n    {}", at.text());
  if (const Location caller = at.caller()) quoted += format("\n  called from {}{}", caller, quote_source(caller));
  return quoted;
}

}  // namespace tileweave
