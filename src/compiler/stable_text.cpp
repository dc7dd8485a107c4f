#include "compiler/stable_text.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "compiler/pass_runner.h"
#include "ir/control.h"
#include "ir/expr_text.h"
#include "ir/sparse_gemm.h"
#include "ir/syntax.h"
#include "ir/tile_ops.h"

namespace tileweave::compiler {
namespace {

using namespace ir;

/// Numbers and keywords stay bare too.
std::string as_word(const std::string& text) {
  if (!text.empty() && std::ranges::all_of(text, is_word_part)) return text;
  return quoted_if_needed(text);
}

std::string_view stable_label(std::string_view label) {
  if (label == "size" || label == "stride" || label == "dilation" || label == "padding") return "window";
  return label == "vars" ? "var" : label == "texts" ? "text" : label;
}

/// Whatever no statement binds (buffers, dynamic sizes) is declared at the top, in order of first use.
class StablePrinter final : public ExprWriter {
 public:
  void function(const Function& function) {
    std::vector<std::string> parameters;
    for (const Parameter& parameter : function.parameters) {
      parameters.push_back(parameter.tensor ? name(parameter.tensor) : bind(parameter.scalar));
    }
    line(format("def {}({}):", as_word(function.name), join(parameters)));
    ++depth_;
    for (const Buffer& buffer : function.scratch) line("scratch " + name(buffer));
    if (function.ranks > 0) line(format("ranks {}", function.ranks));
    for (const Buffer& buffer : function.multicast) line("multicast " + name(buffer));
    for (const Requirement& requirement : function.requirements) {
      line(format("require {}, {}", text(requirement.condition), as_word(requirement.message)));
    }
    for (const Kernel& each : function.kernels) kernel(each);
    --depth_;
  }

  void statements(const Block& block) {
    for (const Stmt& stmt : block) statement(stmt);
  }

  std::string finish() const { return declarations_ + body_; }

 private:
  /// Prints any statement from its `fields`.
  struct Members final : Fields {
    explicit Members(StablePrinter& owner) : printer(owner) { sees_attributes_ = true; }

    void add(std::string_view label, const std::string& value) {
      items.push_back(format("{}={}", stable_label(label), value));
    }
    void expr(std::string_view label, Expr& value) override {
      if (value) add(label, printer.text(value));
    }
    void exprs(std::string_view label, std::vector<Expr>& values) override {
      add(label, format("[{}]", printer.list(values)));
    }
    void buffer(std::string_view label, Buffer& value) override {
      if (value) add(label, printer.name(value));
    }
    void region(std::string_view label, Region& value) override {
      if (value) add(label, printer.region(value));
    }
    void binding(std::string_view label, Var& value) override {
      if (value) add(label, printer.bind(value));
    }
    void block(std::string_view label, Block& value) override { children.emplace_back(label, &value); }
    void attribute(std::string_view label, const std::string& value) override {
      if (label != "completion" && label != "is_matched") add(label, as_word(value));
    }

    StablePrinter& printer;
    std::vector<std::string> items;
    std::vector<std::pair<std::string_view, const Block*>> children;
  };

  bool shows_all_types() const override { return true; }

  std::string fresh_name(const std::string& wanted) {
    const bool reads_as_number = !wanted.empty() && std::isdigit(static_cast<unsigned char>(wanted[0])) != 0;
    const std::string word = as_word(reads_as_number ? wanted + " " : wanted);
    const int uses = ++name_counts_[word];
    return uses == 1 ? word : format("{}#{}", word, uses);
  }

  std::string bind(const Var& var) {
    std::string& known = names_[var->serial];
    if (known.empty()) known = fresh_name(var->name);
    return format("{}: {}", known, var->type);
  }

  std::string name(const Var& var) override {
    if (!names_.contains(var->serial)) declarations_ += bind(var) + "\n";
    return names_[var->serial];
  }

  std::string name(const Buffer& buffer) override {
    std::string& known = names_[buffer->serial];
    if (!known.empty()) return known;
    known = fresh_name(buffer->name);
    std::string declaration = format("{}: {} {}[{}]", known, buffer->scope, buffer->dtype, list(buffer->shape));
    if (!buffer->strides.empty()) declaration += format(" strides [{}]", list(buffer->strides));
    if (buffer->view_of) declaration += " view of " + name(buffer->view_of);
    if (buffer->pointer) declaration += " at " + name(buffer->pointer);
    declarations_ += declaration + "\n";
    return known;
  }

  std::string region(const Region& region) {
    std::string result = name(region.buffer);
    if (region.is_whole() && region.axes == Region::whole(region.buffer).axes) return result;
    std::vector<std::string> spans;
    for (size_t axis = 0; axis < region.origin.size(); ++axis) {
      const Expr& extent = region.extents[axis];
      spans.push_back(text(region.origin[axis]) + (is_int(extent, 1) ? "" : " +: " + text(extent)));
    }
    return format("{}[{}] along ({})", result, join(spans), join(region.axes));
  }

  void line(const std::string& content) { body_.append(2 * depth_, ' ').append(content).append("\n"); }

  void nested(const std::string& header, const Block& block) {
    line(header + ":");
    ++depth_;
    statements(block);
    --depth_;
  }

  void statement(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) {
      const std::string value = text(let->value);
      line(format("let {} = {}", bind(let->var), value));
    } else if (const auto* store = stmt.as<Store>()) {
      line(format("{}[{}] = {}", name(store->buffer), list(store->indices), text(store->value)));
    } else if (const auto* branch = stmt.as<If>()) {
      nested("if " + text(branch->condition), branch->then);
      if (!branch->otherwise.empty()) nested("else", branch->otherwise);
    } else if (const auto* sparse = stmt.as<Gemm>(); sparse != nullptr && sparse->is_sparse()) {
      const Buffer& a = sparse->a.buffer;
      const Buffer dense =
          make_on_chip_buffer(a->name + "_dense", a->dtype, Scope::Shared, {sparse->m(), sparse->k()}, {});
      statements(densified(*sparse, dense, {}));
    } else {
      Members members(*this);
      stmt.inspect(members);
      std::string header = format("{}({})", stmt.name(), join(members.items));
      if (members.children.empty()) line(header);
      for (const auto& [label, block] : members.children) {
        nested(members.children.size() == 1 ? header : format("{} {}", header, label), *block);
        header = "then";
      }
      if (const auto* gemm = stmt.as<Gemm>(); gemm != nullptr && gemm->completion != Gemm::Completion::InOrder)
        line(format("detach_gemm(needs_wgmma={})", gemm->completion == Gemm::Completion::AtWaitOnWgmma));
    }
  }

  void kernel(const Kernel& kernel) {
    std::vector<std::string> indices;
    for (const auto& vars : {kernel.block_index, kernel.thread_index}) {
      for (const Var& var : vars) indices.push_back(var ? bind(var) : "none");
    }
    line(format("kernel(grid=[{}], threads=[{}, {}, {}]) as {}:", list({kernel.grid.begin(), kernel.grid.end()}),
                kernel.threads[0], kernel.threads[1], kernel.threads[2], join(indices)));
    ++depth_;
    kernel_options(kernel);
    statements(kernel.body);
    --depth_;
  }

  void kernel_options(const Kernel& kernel) {
    if (kernel.block_order.panel != 0) {
      line(format("@block_order {} {}", kernel.block_order.panel, kernel.block_order.by_column ? "columns" : "rows"));
    }
    if (kernel.min_blocks_per_sm != 0) line(format("@min_blocks_per_sm {}", kernel.min_blocks_per_sm));
    if (kernel.cluster)
      line(format("@cluster {} {} {}", (*kernel.cluster)[0], (*kernel.cluster)[1], (*kernel.cluster)[2]));
    if (const RegisterHints& hints = kernel.register_hints; hints.producer + hints.consumer > 0 || !hints.rebalance) {
      line(format("@register_wishes {} {} {}", hints.producer, hints.consumer, hints.rebalance));
    }
    for (const std::string& source : kernel.prelude) line("@prelude " + as_word(source));
    for (const auto& [buffer, value] : kernel.safe_values) line(format("@safe_value {} {}", name(buffer), text(value)));
    for (const auto& [buffer, ratio] : kernel.l2_hit_ratios) {
      line(format("@l2_hit_ratio {} {}", name(buffer), text(ratio)));
    }
    for (const Buffer& buffer : kernel.may_alias) line("@may_alias " + name(buffer));
  }

  std::map<uint64_t, std::string> names_;  // By serial.
  std::map<std::string, int> name_counts_;
  std::string declarations_, body_;
  size_t depth_ = 0;
};

}  // namespace

std::string stable_text(const ir::Function& function) {
  StablePrinter printer;
  const Options options;
  StepTimer timer(options);
  printer.function(expanded(function, timer));
  return printer.finish();
}

}  // namespace tileweave::compiler
