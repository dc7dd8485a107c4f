#include "sim/ptx/lexer.h"

#include <algorithm>

#include "sim/simulator.h"
#include "support/text.h"

namespace tileweave::sim::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }

}  // namespace

std::string printable(std::string_view text) {
  std::string result(text.substr(0, 200));
  std::ranges::replace_if(
      result, [](char c) { return c < ' ' || c > '~'; }, '?');
  return result;
}

void Lexer::skip_blanks() {
  while (position_ < text_.size()) {
    const char c = ahead();
    size_t end = position_ + 1;
    if (c == '/' && ahead(1) == '/') {
      end = std::min(text_.find('\n', position_), text_.size());
    } else if (c == '/' && ahead(1) == '*') {
      end = std::min(text_.find("*/", position_ + 2), text_.size() - 2) + 2;
    } else if (c != ' ' && c != '\t' && c != '\n' && c != '\r' && c != '\0') {
      return;
    }
    for (; position_ < end; ++position_) line_ += text_[position_] == '\n' ? 1 : 0;
  }
}

void Lexer::skip_word() {
  for (++position_;; ++position_) {
    if (ahead() == ':' && ahead(1) == ':') {
      ++position_;
    } else if (!is_letter(ahead()) && !is_digit(ahead()) && ahead() != '.') {
      return;
    }
  }
}

void Lexer::skip_number() {
  const bool hexadecimal = ahead() == '0' && is_letter(ahead(1));
  for (char last = 0;; last = text_[position_++]) {
    const bool exponent_sign = !hexadecimal && (last == 'e' || last == 'E') && (ahead() == '-' || ahead() == '+');
    if (!is_letter(ahead()) && !is_digit(ahead()) && ahead() != '.' && !exponent_sign) return;
  }
}

Token Lexer::next() {
  const Token current = token_;
  skip_blanks();
  const size_t start = position_;
  const char c = ahead();
  token_ = {.line = line_};
  if (position_ == text_.size()) return current;
  if (c == '"') {
    const size_t end = text_.find('"', start + 1);
    if (end == std::string_view::npos) fail("a string does not end");
    position_ = end + 1;
    token_ = {Token::Kind::String, text_.substr(start + 1, end - start - 1), line_};
    return current;
  }
  if (is_digit(c)) {
    token_.kind = Token::Kind::Number;
    skip_number();
  } else if (is_letter(c) || c == '%' || c == '.') {
    token_.kind = Token::Kind::Word;
    skip_word();
  } else {
    token_.kind = Token::Kind::Symbol;
    ++position_;
  }
  token_.text = text_.substr(start, position_ - start);
  return current;
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) fail(format("expected `{}`, found `{}`", text, token_.text));
}

std::string_view Lexer::expect(Token::Kind kind, std::string_view what) {
  if (token_.kind != kind) fail(format("expected {}, found `{}`", what, token_.text));
  return next().text;
}

void Lexer::fail(const std::string& message) const {
  throw SimulationError(format("invalid PTX at line {}: {}", token_.line, printable(message)));
}

}  // namespace tileweave::sim::ptx
