#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/buffer.h"
#include "support/enumerators.h"
#include "support/text.h"

namespace tileweave::ir {

class Stmt;
class Syntax;

/// Statements in order. A variable that one of them binds is visible to those after it.
using Block = std::vector<Stmt>;

/// Receives the members of a statement.
class Fields {
 public:
  virtual ~Fields() = default;
  virtual void expr(std::string_view name, Expr& value) = 0;
  virtual void buffer(std::string_view name, Buffer& value) = 0;
  virtual void binding(std::string_view name, Var& value) = 0;
  virtual void block(std::string_view name, Block& value) = 0;
  virtual void region(std::string_view name, Region& value);
  virtual void exprs(std::string_view name, std::vector<Expr>& values);
  virtual void buffers(std::string_view name, std::vector<Buffer>& values);
  virtual void bindings(std::string_view name, std::vector<Var>& values);
  virtual void blocks(std::string_view name, std::vector<Block>& values);

  /// A member that only the text form sees: anything that `Syntax::item` takes. The text leaves out what is empty, and
  /// a number, flag or enumerator that has its `usual` value.
  template <class T>
  void data(std::string_view name, T& value, std::conditional_t<std::is_scalar_v<T>, T, int> usual = {});

  /// The same for an element type.
  void type(std::string_view name, DType& value);

  /// The next member may be an empty handle, and the text may leave it out.
  Fields& optional() {
    is_optional_ = true;
    return *this;
  }

 protected:
  /// Plain data as compiler/stable_text.h spells it, if `sees_attributes_`.
  virtual void attribute(std::string_view /*name*/, const std::string& /*value*/) {}

  Syntax* syntax_ = nullptr;
  bool sees_attributes_ = false;
  bool is_optional_ = false;

 private:
  template <class T>
  void as_attribute(std::string_view name, T& value);
};

/// The grammar of the text form, which the printer and the parser both run, so that they cannot disagree.
///
/// A rule takes the object that it spells. The printer reads that object and is told which choices to make; the parser
/// makes them by looking at the text, and fills the object in. So `accept(" along ", has_axes)` prints the word if
/// `has_axes`, or consumes it if it comes next, and either way says whether it is there.
class Syntax : public Fields {
 public:
  explicit Syntax(bool is_parser) : parses(is_parser) { syntax_ = this; }

  const bool parses;  // A rule changes its object only if this is set.

  virtual bool accept(std::string_view text, bool present) = 0;
  /// The same for a new line, at the current depth, that starts with `text`.
  virtual bool line(std::string_view text, bool present) = 0;
  /// Nothing that was offered comes next.
  [[noreturn]] virtual void fail() = 0;
  virtual Location here() { return {}; }
  void expect(std::string_view text);

  virtual void leaf(int64_t& number) = 0;
  virtual void leaf(std::string& text) = 0;
  virtual void leaf(Expr& expr) = 0;
  virtual void leaf(Buffer& buffer) = 0;
  virtual void leaf(Var& var) = 0;
  virtual void bind(Var& var) = 0;
  /// A tensor, or else the binding of a scalar.
  virtual void parameter(Buffer& tensor, Var& scalar) = 0;
  virtual void statements(Block& block) = 0;

  /// A leaf, a number, an enumerator, a struct with `fields`, a container of items, or whatever has an overload
  /// `spell(Syntax&, T&)` in its own namespace.
  template <class T>
  void item(T& value);
  /// `(name=item, ...)` of the members that `fields` shows, and then their blocks.
  void record(const std::function<void()>& fields);
  /// Starts a member of a record.
  bool label(std::string_view name, bool present);
  /// `a, b` and then `close`. `each` is called with the index of every item.
  void sequence(std::string_view close, size_t count, const std::function<void(size_t)>& each);
  /// A colon, and the lines of `body` one level deeper.
  void nested(const std::function<void()>& body);

  /// A line `text item`.
  template <class T>
  void item_line(std::string_view text, T& value, bool present) {
    if (line(text, present)) item(value);
  }
  /// A line `text buffer item` for each entry. Parsing starts each item as `blank(buffer)`.
  template <class T>
  void item_lines(std::string_view text, std::map<Buffer, T>& map, T (*blank)(const Buffer&) = nullptr);

  void expr(std::string_view name, Expr& value) final;
  void buffer(std::string_view name, Buffer& value) final;
  void binding(std::string_view name, Var& value) final;
  void block(std::string_view name, Block& value) final;
  void region(std::string_view name, Region& value) final;
  void exprs(std::string_view name, std::vector<Expr>& values) final;
  void buffers(std::string_view name, std::vector<Buffer>& values) final;
  void bindings(std::string_view name, std::vector<Var>& values) final;
  void blocks(std::string_view name, std::vector<Block>& values) final;
  /// A member that must be there, unless `optional` came just before.
  bool required(std::string_view name, bool is_set = true);

  /// Objects that statements share, each known by a buffer of its own. The first mention spells one out.
  std::map<Buffer, std::shared_ptr<const void>> shared;

 protected:
  size_t depth_ = 0;

 private:
  struct Child {
    std::string_view name;
    Block* one;
    std::vector<Block>* many;
  };
  struct Record {
    bool has_members = false;
    std::vector<Child> children;
  };

  size_t choice(const std::vector<std::string_view>& names, size_t index);

  Record record_;
};

/// The `index`th item, which the parser has yet to add.
template <class T>
T& grown_to(std::vector<T>& items, size_t index) {
  return index < items.size() ? items[index] : items.emplace_back();
}

void spell(Syntax& s, bool& flag);
void spell(Syntax& s, Region& region);

template <class T>
void spell(Syntax& s, std::vector<T>& items) {
  if (s.parses) items.clear();
  s.expect("[");
  s.sequence("]", items.size(), [&](size_t i) { s.item(grown_to(items, i)); });
}

/// The text may leave out the last items, which then stay as they are.
template <class T, size_t kSize>
void spell(Syntax& s, std::array<T, kSize>& items) {
  s.expect("[");
  s.sequence("]", kSize, [&](size_t i) { i < kSize ? s.item(items[i]) : s.fail(); });
}

template <class T>
void spell(Syntax& s, std::set<T>& items) {
  std::vector<T> list(items.begin(), items.end());
  s.item(list);
  if (s.parses) items = {list.begin(), list.end()};
}

template <class T>
void spell(Syntax& s, std::optional<T>& value) {
  s.item(s.parses ? value.emplace() : *value);
}

template <class T>
void Syntax::item(T& value) {
  if constexpr (requires { spell(*this, value); }) {
    spell(*this, value);
  } else if constexpr (std::is_enum_v<T>) {
    const size_t index = choice(enumerators<T>(), static_cast<size_t>(value));
    if (parses) value = static_cast<T>(index);
  } else if constexpr (std::is_integral_v<T>) {
    int64_t number = value;
    leaf(number);
    if (parses) value = static_cast<T>(number);
  } else if constexpr (requires { leaf(value); }) {
    leaf(value);
  } else {
    record([&] { value.fields(*this); });
  }
}

template <class T>
void Syntax::item_lines(std::string_view text, std::map<Buffer, T>& map, T (*blank)(const Buffer&)) {
  for (auto entry = map.begin(); line(text, !parses && entry != map.end()); ++entry) {
    Buffer key = parses ? Buffer() : entry->first;
    leaf(key);
    expect(" ");
    if constexpr (std::is_default_constructible_v<T>) {
      if (parses) entry = map.try_emplace(key).first;
    } else {
      if (parses) entry = map.try_emplace(key, blank(key)).first;
    }
    item(entry->second);
  }
}

template <class T>
void Fields::as_attribute(std::string_view name, T& value) {
  using tileweave::to_text;
  if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    for (const std::string& each : value) attribute(name, each);
  } else if constexpr (std::is_same_v<T, std::vector<int>> || std::is_same_v<T, std::vector<int64_t>>) {
    attribute(name, join(value));
  } else if constexpr (requires { value.fields(*this); }) {
    value.fields(*this);
  } else if constexpr (requires { to_text(value); }) {
    attribute(name, to_text(value));
  } else if constexpr (std::is_enum_v<T>) {
    attribute(name, to_text(static_cast<int>(value)));
  }
}

template <class T>
void Fields::data(std::string_view name, T& value, std::conditional_t<std::is_scalar_v<T>, T, int> usual) {
  if (sees_attributes_) as_attribute(name, value);
  if (syntax_ == nullptr) return;
  bool is_there = false;
  if constexpr (std::is_scalar_v<T>) {
    is_there = syntax_->label(name, value != usual);
    if (!is_there && syntax_->parses) value = usual;
  } else if constexpr (requires { value.empty(); }) {
    is_there = syntax_->label(name, !value.empty());
  } else if constexpr (requires { value.has_value(); }) {
    is_there = syntax_->label(name, value.has_value());
  } else {
    is_there = syntax_->required(name);
  }
  if (is_there) syntax_->item(value);
}

}  // namespace tileweave::ir
