#pragma once

#include <memory>
#include <string>

namespace tileweave {

/// A line of the user's source, with the chain of macro calls that led to it. Cheap to copy.
class Location {
 public:
  struct Frame;

  Location() = default;
  /// `text` is the line itself: notebook cells have no file to read it back from.
  Location(std::string file, int line, std::string text, Location caller);

  explicit operator bool() const { return frame_ != nullptr; }
  const std::string& file() const;
  int line() const;
  const std::string& text() const;
  /// Where the macro that holds this line was called; empty in the kernel's own body.
  Location caller() const;

  bool operator==(const Location& other) const;

 private:
  std::shared_ptr<const Frame> frame_;
};

/// `file.py:12`.
std::string to_text(const Location& at);

/// The source line and the macro calls above it, each on an indented line of its own.
std::string quote_source(const Location& at);

}  // namespace tileweave
