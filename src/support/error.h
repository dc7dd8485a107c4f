#pragma once

#include <exception>
#include <string>

#include "support/location.h"
#include "support/text.h"

namespace tileweave {

/// A mistake in the user's kernel, told in the user's names at the user's line.
class CompileError : public std::exception {
 public:
  template <class... Args>
  CompileError(Location at, FormatString<Args...> pattern, const Args&... args)
      : at_(std::move(at)), message_(format(pattern, args...)) {
    render();
  }

  /// Adds a second place that bears on the error.
  template <class... Args>
  CompileError&& note(const Location& at, FormatString<Args...> pattern, const Args&... args) {
    notes_ += format("\n{}: note: {}{}", at, format(pattern, args...), quote_source(at));
    render();
    return std::move(*this);
  }

  /// Suggests a remedy.
  template <class... Args>
  CompileError&& help(FormatString<Args...> pattern, const Args&... args) {
    help_ = format(pattern, args...);
    render();
    return std::move(*this);
  }

  /// Expressions have no line of their own, so whoever knows the statement supplies it.
  void locate_if_unknown(const Location& at);

  const Location& location() const { return at_; }
  const std::string& message() const { return message_; }
  const std::string& help_text() const { return help_; }
  const char* what() const noexcept override { return rendered_.c_str(); }

 private:
  void render();

  Location at_;
  std::string message_, notes_, help_, rendered_;
};

/// A bug in tileweave itself.
class InternalError : public std::exception {
 public:
  explicit InternalError(const std::string& message) : text_("internal error in tileweave: " + message) {}
  const char* what() const noexcept override { return text_.c_str(); }

 private:
  std::string text_;
};

[[noreturn]] void fail_invariant(const char* condition, const char* file, int line);

/// Checks something that no input should be able to make false.
#define TW_INVARIANT(condition) ((condition) ? void() : ::tileweave::fail_invariant(#condition, __FILE__, __LINE__))

}  // namespace tileweave
