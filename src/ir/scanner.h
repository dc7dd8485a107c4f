#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/error.h"

namespace tileweave::ir {

/// A position in the text form. Spaces between tokens mean nothing, a line may break after a comma, and a line that
/// starts with `#` is a comment.
class Scanner {
 public:
  Scanner(std::string_view text, std::string file) : text_(text), file_(std::move(file)) {}

  /// Consumes the tokens of `wanted` if they come next.
  bool accept(std::string_view wanted);
  void expect(std::string_view wanted);
  /// The same for the next line, if it is indented by `depth` levels.
  bool accept_line(size_t depth, std::string_view wanted);
  /// What is left, from the next token on.
  std::string_view rest();
  void skip(size_t count) { position_ += count; }
  void expect_end();

  /// A word, or a string in quotes.
  std::string word();
  /// Digits with any sign, point and exponent, or `inf` or `nan`; empty if there are none. It consumes nothing.
  std::string_view number();
  int64_t integer();

  Location here() const;
  /// Says what was looked for at this position in vain, and `also`.
  [[noreturn]] void fail(std::string_view also = {});

 private:
  std::optional<size_t> match(size_t from, std::string_view wanted) const;
  /// Where the next line with content starts, if nothing is left of this one.
  std::optional<size_t> next_line() const;
  void note_missing(std::string_view wanted);

  std::string_view text_;
  std::string file_;
  size_t position_ = 0;
  size_t missing_at_ = 0;
  std::vector<std::string> missing_;
};

}  // namespace tileweave::ir
