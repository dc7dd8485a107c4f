#include "ir/scanner.h"

#include <algorithm>
#include <charconv>

#include "ir/syntax.h"

namespace tileweave::ir {
namespace {

size_t after(std::string_view text, size_t from, std::string_view skipped) {
  return std::min(text.find_first_not_of(skipped, from), text.size());
}

size_t end_of_line(std::string_view text, size_t from) { return std::min(text.find('\n', from), text.size()); }

}  // namespace

std::optional<size_t> Scanner::match(size_t from, std::string_view wanted) const {
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == ' ') continue;
    if (i == 0 || wanted[i - 1] == ' ') from = after(text_, from, " ");
    if (from == text_.size() || text_[from] != wanted[i]) return std::nullopt;
    ++from;
    const bool ends_word = is_word_part(wanted[i]) && (i + 1 == wanted.size() || wanted[i + 1] == ' ');
    if (ends_word && from < text_.size() && is_word_part(text_[from])) return std::nullopt;
    if (wanted[i] == ',') from = after(text_, from, " \n");
  }
  return from;
}

void Scanner::note_missing(std::string_view wanted) {
  rest();
  if (missing_at_ != position_) missing_.clear();
  missing_at_ = position_;
  missing_.emplace_back(wanted);
}

bool Scanner::accept(std::string_view wanted) {
  const std::optional<size_t> end = match(position_, wanted);
  if (!end) note_missing(wanted);
  position_ = end.value_or(position_);
  return end.has_value();
}

void Scanner::expect(std::string_view wanted) {
  if (!accept(wanted)) fail();
}

std::optional<size_t> Scanner::next_line() const {
  size_t start = position_;
  if (start > 0) {
    start = after(text_, start, " ");
    if (start < text_.size() && text_[start] != '\n') return std::nullopt;
  }
  for (;; start = std::min(end_of_line(text_, start) + 1, text_.size())) {
    const size_t first = after(text_, start, " ");
    if (first == text_.size()) return first;
    if (text_[first] != '#' && text_[first] != '\n') return start;
  }
}

bool Scanner::accept_line(size_t depth, std::string_view wanted) {
  const size_t start = next_line().value_or(text_.size());
  if (start == text_.size() || after(text_, start, " ") != start + 2 * depth) return false;
  const std::optional<size_t> end = match(start + 2 * depth, wanted);
  if (!end) note_missing(wanted);
  position_ = end.value_or(position_);
  return end.has_value();
}

std::string_view Scanner::rest() {
  if (position_ > 0) position_ = after(text_, position_, " ");
  return text_.substr(position_);
}

void Scanner::expect_end() {
  const std::optional<size_t> start = next_line();
  if (start == text_.size()) return;
  if (!start) fail("the end of the line");
  position_ = *start;
  throw CompileError(here(), "this line is out of place")
      .help("indent by two spaces, and give `@` lines in the order in which they are printed");
}

std::string Scanner::word() {
  const std::string_view ahead = rest();
  if (!ahead.starts_with('"')) {
    std::string found(ahead.begin(), std::ranges::find_if_not(ahead, is_word_part));
    if (found.empty()) fail("a name");
    skip(found.size());
    return found;
  }
  std::string found;
  for (size_t i = 1; i < ahead.size() && ahead[i] != '\n'; ++i) {
    if (ahead[i] == '"') {
      skip(i + 1);
      return found;
    }
    const bool is_escaped = ahead[i] == '\\' && i + 1 < ahead.size();
    if (is_escaped) ++i;
    found += is_escaped && ahead[i] == 'n' ? '\n' : ahead[i];
  }
  throw CompileError(here(), "this string has no end");
}

std::string_view Scanner::number() {
  const std::string_view ahead = rest();
  double value = 0;
  const size_t size = std::from_chars(ahead.data(), ahead.data() + ahead.size(), value).ptr - ahead.data();
  // `from_chars` also takes names such as `Inf` and `nano`.
  const std::string_view found = ahead.substr(0, size);
  const bool is_number =
      found.find_first_of("0123456789") != std::string_view::npos || found.ends_with("inf") || found.ends_with("nan");
  return is_number && (size == ahead.size() || !is_word_part(ahead[size])) ? found : std::string_view();
}

int64_t Scanner::integer() {
  const std::string_view ahead = rest();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(ahead.data(), ahead.data() + ahead.size(), value);
  if (error != std::errc()) fail("an integer");
  skip(end - ahead.data());
  return value;
}

Location Scanner::here() const {
  const std::string_view before = text_.substr(0, position_);
  const size_t start = after(text_, before.rfind('\n') + 1, " ");
  return {file_,
          static_cast<int>(std::ranges::count(before, '\n')) + 1,
          std::string(text_.substr(start, end_of_line(text_, start) - start)),
          {}};
}

void Scanner::fail(std::string_view also) {
  const std::string_view ahead = rest().substr(0, end_of_line(rest(), 0));
  std::vector<std::string> choices;
  for (const std::string& wanted : missing_) {
    const size_t first = after(wanted, 0, wanted.size() > 2 ? ", " : " ");
    const std::string_view tokens = std::string_view(wanted).substr(first, wanted.find_last_not_of(' ') + 1 - first);
    if (missing_at_ == position_ && also.empty()) choices.push_back(format("`{}`", tokens));
  }
  if (choices.empty()) choices.emplace_back(also.empty() ? "something else" : also);
  throw CompileError(here(), "expected {}, but found {}", join(choices, " or "),
                     ahead.empty() ? "the end of the line" : format("`{}`", ahead));
}

}  // namespace tileweave::ir
