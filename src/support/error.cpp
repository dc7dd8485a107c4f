#include "support/error.h"

namespace tileweave {

void CompileError::locate_if_unknown(const Location& at) {
  if (at_) return;
  at_ = at;
  render();
}

void CompileError::render() {
  rendered_ = at_ ? format("{}: {}{}", at_, message_, quote_source(at_)) : message_;
  rendered_ += notes_;
  if (!help_.empty()) rendered_ += "\nhelp: " + help_;
}

void fail_invariant(const char* condition, const char* file, int line) {
  const std::string_view path = file;
  throw InternalError(format("`{}` does not hold at {}:{}", condition, path.substr(path.rfind('/') + 1), line));
}

}  // namespace tileweave
