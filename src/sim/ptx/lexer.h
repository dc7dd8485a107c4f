#pragma once

#include <string>
#include <string_view>

namespace tileweave::sim::ptx {

struct Token {
  /// A word keeps its dots: `ld.shared::cta.u32`, `.reg` and `%tid.x` are one word each.
  enum class Kind { End, Word, Number, String, Symbol };

  Kind kind = Kind::End;
  std::string_view text;
  int line = 1;
};

/// Splits PTX text into tokens, with one token of look-ahead.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) { next(); }

  const Token& peek() const { return token_; }
  Token next();
  bool at(std::string_view text) const { return token_.kind != Token::Kind::String && token_.text == text; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string_view expect(Token::Kind kind, std::string_view what);

  /// Throws `SimulationError`, at the line of the next token.
  [[noreturn]] void fail(const std::string& message) const;

 private:
  void skip_blanks();
  void skip_word();
  void skip_number();
  char ahead(size_t distance = 0) const {
    return position_ + distance < text_.size() ? text_[position_ + distance] : '\0';
  }

  std::string_view text_;
  size_t position_ = 0;
  int line_ = 1;
  Token token_;
};

/// `text` with each byte that is not printable ASCII replaced, fit to be quoted in an error.
std::string printable(std::string_view text);

}  // namespace tileweave::sim::ptx
