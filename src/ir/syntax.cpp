#include "ir/syntax.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace tileweave::ir {

void Syntax::expect(std::string_view text) {
  if (!accept(text, true)) fail();
}

size_t Syntax::choice(const std::vector<std::string_view>& names, size_t index) {
  size_t i = 0;
  while (i < names.size() && !accept(names[i], i == index)) ++i;
  if (i == names.size()) fail();
  return i;
}

void Syntax::sequence(std::string_view close, size_t count, const std::function<void(size_t)>& each) {
  for (size_t i = 0; !accept(close, i == count); ++i) {
    if (i > 0) expect(", ");
    each(i);
  }
}

void Syntax::nested(const std::function<void()>& body) {
  expect(":");
  ++depth_;
  body();
  --depth_;
}

void Syntax::record(const std::function<void()>& fields) {
  Record outer = std::exchange(record_, {});
  expect("(");
  fields();
  expect(")");
  const std::vector<Child> children = std::exchange(record_, std::move(outer)).children;
  if (children.empty()) return;
  nested([&] {
    if (children.size() == 1 && children[0].one != nullptr) return statements(*children[0].one);
    for (const auto& [name, one, many] : children) {
      for (size_t i = 0; (many != nullptr || i == 0) && line(name, many == nullptr || i < many->size()); ++i) {
        Block& child = many != nullptr ? grown_to(*many, i) : *one;
        nested([&] { statements(child); });
      }
    }
  });
}

bool Syntax::label(std::string_view name, bool present) {
  is_optional_ = false;
  if (!parses && !present) return false;
  if (!accept(std::string(record_.has_members ? ", " : "").append(name).append("="), true)) return false;
  record_.has_members = true;
  return true;
}

bool Syntax::required(std::string_view name, bool is_set) {
  if (is_optional_) return label(name, is_set);
  if (!label(name, true)) fail();
  return true;
}

void Syntax::expr(std::string_view name, Expr& value) {
  if (required(name, static_cast<bool>(value))) leaf(value);
}

void Syntax::buffer(std::string_view name, Buffer& value) {
  if (required(name, static_cast<bool>(value))) leaf(value);
}

void Syntax::binding(std::string_view name, Var& value) {
  if (required(name, static_cast<bool>(value))) bind(value);
}

void Syntax::region(std::string_view name, Region& value) {
  if (required(name, static_cast<bool>(value))) item(value);
}

void Syntax::bindings(std::string_view name, std::vector<Var>& values) {
  if (!label(name, !values.empty())) return;
  expect("[");
  sequence("]", values.size(), [&](size_t i) { bind(grown_to(values, i)); });
}

void Syntax::exprs(std::string_view name, std::vector<Expr>& values) { data(name, values); }
void Syntax::buffers(std::string_view name, std::vector<Buffer>& values) { data(name, values); }
void Syntax::block(std::string_view name, Block& value) { record_.children.push_back({name, &value, nullptr}); }
void Syntax::blocks(std::string_view name, std::vector<Block>& values) {
  record_.children.push_back({name, nullptr, &values});
}

void spell(Syntax& s, bool& flag) {
  const bool is_true = s.accept("True", flag);
  if (!is_true) s.expect("False");
  if (s.parses) flag = is_true;
}

/// `A`, or `A[i, 0 +: 64]`. The tile's axes are those that have an extent, unless `along [...]` follows.
void spell(Syntax& s, Region& region) {
  s.item(region.buffer);
  const Region whole = Region::whole(region.buffer);
  const bool is_whole = equal(region.origin, whole.origin) && equal(region.extents, whole.extents);
  if (!s.accept("[", !is_whole || region.axes != whole.axes)) {
    if (s.parses) region = whole;
    return;
  }
  std::vector<int> axes;
  s.sequence("]", region.origin.size(), [&](size_t axis) {
    s.item(grown_to(region.origin, axis));
    if (s.parses) region.extents.emplace_back(1);
    if (!s.accept(" +: ", !equal(region.extents[axis], 1))) return;
    s.item(region.extents[axis]);
    axes.push_back(static_cast<int>(axis));
  });
  if (s.parses) region.axes = axes;
  if (s.accept(" along ", region.axes != axes)) s.item(region.axes);
}

void spell(Syntax& s, BufferValue& entry) {
  s.item(entry.buffer);
  s.expect(": ");
  s.item(entry.value);
}

namespace {

/// The text may leave out the last ones, if nothing uses them.
void indices(Syntax& s, std::string_view name, std::array<Var, 3>& vars) {
  for (size_t axis = 0; s.parses && axis < vars.size(); ++axis) vars[axis] = make_var({name[0], "xyz"[axis]});
  if (!s.label(name, true)) return;
  s.expect("[");
  s.sequence("]", vars.size(), [&](size_t axis) { axis < vars.size() ? s.bind(vars[axis]) : s.fail(); });
}

void spell_kernel(Syntax& s, Kernel& kernel) {
  if (s.parses) kernel.at = s.here();
  s.record([&] {
    s.data("grid", kernel.grid);
    s.data("threads", kernel.threads);
    indices(s, "block", kernel.block_index);
    indices(s, "thread", kernel.thread_index);
    s.data("cluster", kernel.cluster);
    s.data("panel", kernel.block_order.panel);
    s.data("by_column", kernel.block_order.by_column);
    s.data("min_blocks_per_sm", kernel.min_blocks_per_sm);
    s.data("producer_registers", kernel.register_hints.producer);
    s.data("consumer_registers", kernel.register_hints.consumer);
    s.data("rebalance", kernel.register_hints.rebalance, true);
    s.data("prelude", kernel.prelude);
    s.data("safe_values", kernel.safe_values);
    s.data("l2_hit_ratios", kernel.l2_hit_ratios);
    s.data("may_alias", kernel.may_alias);
    s.data("name", kernel.name);
    s.block("body", kernel.body);
  });
}

}  // namespace

void spell(Syntax& s, Function& function) {
  if (!s.line("def ", true)) s.fail();
  if (s.parses) function.at = s.here();
  s.item(function.name);
  s.expect("(");
  s.sequence(")", function.parameters.size(), [&](size_t i) {
    Parameter& parameter = grown_to(function.parameters, i);
    s.parameter(parameter.tensor, parameter.scalar);
  });
  s.nested([&] {
    s.item_line("scratch ", function.scratch, !function.scratch.empty());
    s.item_line("ranks ", function.ranks, function.ranks > 0);
    s.item_line("multicast ", function.multicast, !function.multicast.empty());
    for (size_t i = 0; s.line("require ", i < function.requirements.size()); ++i) {
      Requirement& requirement = grown_to(function.requirements, i);
      if (s.parses) requirement.at = s.here();
      s.item(requirement.condition);
      s.expect(", ");
      s.item(requirement.message);
    }
    for (size_t i = 0; s.line("kernel", i < function.kernels.size()); ++i)
      spell_kernel(s, grown_to(function.kernels, i));
  });
}

bool is_word_part(char c) {
  return c == '_' || static_cast<unsigned char>(c) >= 0x80 || std::isalnum(static_cast<unsigned char>(c)) != 0;
}

std::string quoted_if_needed(const std::string& text) {
  constexpr auto kReserved =
      std::to_array<std::string_view>({"True", "False", "none", "inf", "nan", "not", "let", "if", "else", "def"});
  const bool is_word = !text.empty() && std::ranges::all_of(text, is_word_part) && (text[0] < '0' || text[0] > '9');
  if (is_word && std::ranges::find(kReserved, text) == kReserved.end()) return text;
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

}  // namespace tileweave::ir
