#include "ir/printer.h"

#include <utility>

#include "ir/control.h"
#include "ir/expr_text.h"
#include "ir/remote_ops.h"
#include "ir/syntax.h"

namespace tileweave::ir {
namespace {

/// The text starts by declaring the variables that are mentioned ahead of any binding, and then the buffers. Those come
/// in order of creation, on which passes depend.
class Printer final : public Syntax, ExprWriter {
 public:
  Printer() : Syntax(false) {}

  std::string finish() const {
    std::string result = variables_;
    for (const auto& [serial, known] : buffers_) result += known.declaration;
    return result.append(body_).append("\n");
  }

  bool accept(std::string_view word, bool present) override {
    if (present) body_ += word;
    return present;
  }
  bool line(std::string_view start, bool present) override {
    if (present) body_.append(body_.empty() ? "" : "\n").append(2 * depth_, ' ').append(start);
    return present;
  }
  [[noreturn]] void fail() override { throw InternalError("the printer has met a value that has no text form"); }

  void leaf(int64_t& number) override { body_ += std::to_string(number); }
  void leaf(std::string& words) override { body_ += quoted_if_needed(words); }
  void leaf(Expr& expr) override { body_ += text(expr); }
  void leaf(Buffer& buffer) override { body_ += name(buffer); }
  void leaf(Var& var) override { body_ += name(var); }
  void bind(Var& var) override {
    body_ += known_as(var).name;
    if (var->type != kInt32) body_ += ": " + tileweave::to_text(var->type);
  }
  void parameter(Buffer& tensor, Var& scalar) override { tensor ? leaf(tensor) : bind(scalar); }
  void statements(Block& block) override {
    for (const Stmt& stmt : block) statement(stmt);
  }

 private:
  struct KnownVar {
    std::string name;
    bool is_declared = false;
  };
  struct KnownBuffer {
    Buffer buffer;
    std::string name, declaration;
  };

  bool shows_all_types() const override { return true; }
  bool is_for_parsing() const override { return true; }

  std::string fresh_name(const std::string& wanted) {
    const int uses = ++name_counts_[wanted];
    return uses == 1 ? quoted_if_needed(wanted) : format("{}#{}", quoted_if_needed(wanted), uses);
  }

  KnownVar& known_as(const Var& var) {
    TW_INVARIANT(static_cast<bool>(var));
    KnownVar& known = vars_[var->serial];
    if (known.name.empty()) known.name = fresh_name(var->name);
    return known;
  }

  std::string name(const Var& var) override {
    const bool must_declare = is_declaring_ || !vars_.contains(var->serial);
    KnownVar& known = known_as(var);
    if (must_declare && !std::exchange(known.is_declared, true))
      variables_ += format("{}: {}\n", known.name, var->type);
    return known.name;
  }

  std::string name(const Buffer& buffer) override {
    TW_INVARIANT(static_cast<bool>(buffer));
    const auto [first, last] = buffers_.equal_range(buffer->serial);
    for (auto each = first; each != last; ++each) {
      const Buffer& other = each->second.buffer;
      if (&*other == &*buffer || (equal(other->shape, buffer->shape) && equal(other->strides, buffer->strides))) {
        return each->second.name;
      }
    }
    const std::string original = first == last ? "" : first->second.name;
    KnownBuffer& known = buffers_.emplace(buffer->serial, KnownBuffer{buffer, fresh_name(buffer->name)})->second;
    const bool was_declaring = std::exchange(is_declaring_, true);
    std::string result = format("{}: {} {}[{}]", known.name, buffer->scope, buffer->dtype, list(buffer->shape));
    if (!buffer->strides.empty()) result += format(" strides [{}]", list(buffer->strides));
    if (buffer->view_of) result += " view of " + name(buffer->view_of);
    if (buffer->pointer) result += " at " + name(buffer->pointer);
    if (buffer->internal) result += " internal";
    if (is_rank_table(buffer)) result += " builtin";
    if (!original.empty()) result += " respells " + original;
    is_declaring_ = was_declaring;
    known.declaration = result + "\n";
    return known.name;
  }

  void statement(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) {
      const std::string value = text(let->value);
      Var var = let->var;
      line("let ", true);
      bind(var);
      body_.append(" = ").append(value);
    } else if (const auto* store = stmt.as<Store>()) {
      line(name(store->buffer), true);
      body_.append("[").append(list(store->indices)).append("] = ");
      body_ += text(store->value);
    } else if (const auto* branch = stmt.as<If>()) {
      line("if " + text(branch->condition), true);
      arm(branch->then);
      if (line("else", !branch->otherwise.empty())) arm(branch->otherwise);
    } else {
      line(stmt.name(), true);
      record([&] { stmt.inspect(*this); });
    }
  }

  void arm(const Block& block) {
    nested([&] {
      for (const Stmt& stmt : block) statement(stmt);
    });
  }

  std::map<uint64_t, KnownVar> vars_;             // By serial.
  std::multimap<uint64_t, KnownBuffer> buffers_;  // Likewise, with an entry for each spelling of the sizes.
  std::map<std::string, int> name_counts_;
  std::string variables_, body_;
  bool is_declaring_ = false;
};

}  // namespace

std::string print(const std::function<void(Syntax&)>& rule) {
  Printer printer;
  rule(printer);
  return printer.finish();
}

// The printer changes nothing.
std::string to_text(const Function& function) {
  return print([&](Syntax& s) { spell(s, const_cast<Function&>(function)); });
}

std::string to_text(const Block& block) {
  return print([&](Syntax& s) { s.statements(const_cast<Block&>(block)); });
}

}  // namespace tileweave::ir
