#include <algorithm>
#include <bit>
#include <charconv>
#include <string>
#include <utility>

#include "sim/ptx/lexer.h"
#include "sim/ptx/syntax.h"
#include "support/text.h"

namespace tileweave::sim::ptx {
namespace {

constexpr int kMaxNesting = 64;
constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 30;

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Module parse_module() {
    while (in_.peek().kind != Token::Kind::End) parse_top_level();
    return std::move(module_);
  }

 private:
  using Position = std::array<int, 3>;  // File, line, column.

  std::string_view word(std::string_view what = "a name") { return in_.expect(Token::Kind::Word, what); }
  bool at_directive() const { return in_.peek().kind == Token::Kind::Word && in_.peek().text[0] == '.'; }
  bool at_space() const { return at_directive() && parse_space(in_.peek().text.substr(1)); }

  void skip_line(int line) {
    while (in_.peek().kind != Token::Kind::End && in_.peek().line == line) in_.next();
  }

  void skip_through(std::string_view end) {
    while (!in_.accept(end)) {
      if (in_.next().kind == Token::Kind::End) in_.expect(end);
    }
  }

  uint64_t digits(std::string_view text, int base) const {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
    if (error != std::errc() || end != text.end()) in_.fail(format("`{}` is not a number", text));
    return value;
  }

  Argument number() {
    std::string_view text = in_.expect(Token::Kind::Number, "a number");
    const char prefix = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '\0';
    if (prefix == 'f') return {.kind = Argument::Kind::Single, .value = digits(text.substr(2), 16)};
    if (prefix == 'd') return {.kind = Argument::Kind::Double, .value = digits(text.substr(2), 16)};
    if (text.back() == 'U') text.remove_suffix(1);
    if (prefix == 'x' || prefix == 'b') return {.value = digits(text.substr(2), prefix == 'x' ? 16 : 2)};
    if (text.find_first_of(".eE") == std::string_view::npos) return {.value = digits(text, text[0] == '0' ? 8 : 10)};
    double real = 0;
    if (std::from_chars(text.begin(), text.end(), real).ptr != text.end())
      in_.fail(format("`{}` is not a number", text));
    return {.kind = Argument::Kind::Double, .value = std::bit_cast<uint64_t>(real)};
  }

  static Argument negative(Argument result) {
    if (result.kind == Argument::Kind::Integer) {
      result.value = 0 - result.value;
    } else {
      result.value ^= uint64_t{1} << (result.kind == Argument::Kind::Single ? 31 : 63);
    }
    return result;
  }

  /// A number, with the signs or parentheses around it.
  Argument factor(int depth) {
    if (depth > kMaxNesting) in_.fail("an expression is nested too deeply");
    if (in_.accept("~")) return {.value = ~integer(factor(depth + 1))};
    if (in_.accept("-")) return negative(factor(depth + 1));
    if (!in_.accept("(")) return number();
    Argument inner = expression(depth + 1);
    in_.expect(")");
    return inner;
  }

  /// A number, or arithmetic on integers whose operators are of `kOperators[level]` or bind more tightly.
  Argument expression(int depth, size_t level = 0) {
    static constexpr std::array<std::string_view, 6> kOperators{"|", "^", "&", "<>", "+-", "*/"};
    if (level == kOperators.size()) return factor(depth);
    Argument left = expression(depth, level + 1);
    while (in_.peek().kind == Token::Kind::Symbol &&
           kOperators[level].find(in_.peek().text) != std::string_view::npos) {
      const std::string_view symbol = in_.next().text;
      if (symbol == "<" || symbol == ">") in_.expect(symbol);
      left.value = combined(symbol[0], integer(left), integer(expression(depth, level + 1)));
    }
    return left;
  }

  uint64_t integer(const Argument& number) const {
    if (number.kind != Argument::Kind::Integer) in_.fail("the simulator computes expressions only of integers");
    return number.value;
  }

  uint64_t combined(char symbol, uint64_t a, uint64_t b) const {
    // These two depend on whether the operands count as signed.
    if ((symbol == '/' || symbol == '>') && (a | b) >> 63 != 0)
      in_.fail("the simulator does not divide negative constants");
    if (symbol == '/' && b == 0) in_.fail("a constant is divided by zero");
    switch (symbol) {
      case '|': return a | b;
      case '^': return a ^ b;
      case '&': return a & b;
      case '<': return b < 64 ? a << b : 0;
      case '>': return b < 64 ? a >> b : 0;
      case '+': return a + b;
      case '-': return a - b;
      case '*': return a * b;
      default: return a / b;
    }
  }

  bool at_expression() const {
    Lexer ahead = in_;
    for (int depth = 0; depth < kMaxNesting && ahead.at("("); ++depth) ahead.next();
    return ahead.at("-") || ahead.at("~") || ahead.peek().kind == Token::Kind::Number;
  }

  int count() {
    const Argument result = number();
    if (result.kind != Argument::Kind::Integer || result.value > kMaxVariableBytes) in_.fail("a count is out of range");
    return static_cast<int>(result.value);
  }

  std::vector<Argument> arguments_until(std::string_view end, int depth) {
    if (depth > kMaxNesting) in_.fail("brackets are nested too deeply");
    std::vector<Argument> items;
    while (!in_.accept(end)) {
      if (!items.empty()) in_.expect(",");
      items.push_back(argument(depth + 1));
      if (in_.accept("|")) items.back() = {.kind = Argument::Kind::Pair, .items = {items.back(), argument(depth + 1)}};
    }
    return items;
  }

  Argument argument(int depth) {
    if (in_.accept("[")) return {.kind = Argument::Kind::Address, .items = arguments_until("]", depth)};
    if (in_.accept("{")) return {.kind = Argument::Kind::Vector, .items = arguments_until("}", depth)};
    const bool is_number = at_expression();
    if (!is_number && in_.accept("(")) return {.kind = Argument::Kind::List, .items = arguments_until(")", depth)};
    Argument result;
    if (is_number) {
      result = expression(depth);
    } else {
      result.kind = Argument::Kind::Name;
      result.negated = in_.accept("!");
      result.name = word("an operand");
    }
    if (in_.accept("(")) {
      result.kind = Argument::Kind::Applied;
      result.items = arguments_until(")", depth);
    }
    if (in_.accept("+") || in_.at("-")) result.value += expression(depth).value;
    return result;
  }

  /// The directives before a variable's name. They may be written without blanks, as in `.reg.b32`.
  Variable variable_attributes() {
    Variable variable;
    uint64_t vector_length = 1;
    bool has_space = false, has_type = false, is_pointer = false;
    while (at_directive()) {
      for (std::string_view rest = in_.next().text; !rest.empty();) {
        const std::string_view name = rest.substr(1, rest.find('.', 1) - 1);
        rest.remove_prefix(name.size() + 1);
        if (name == "align") {
          const int alignment = count();
          if (!std::has_single_bit(static_cast<unsigned>(alignment)) || alignment > 65536) in_.fail("bad alignment");
          if (!is_pointer) variable.alignment = alignment;
        } else if (name == "ptr") {
          is_pointer = true;
        } else if (name == "v2" || name == "v4") {
          vector_length = name[1] - '0';
        } else if (const auto space = parse_space(name)) {
          if (!std::exchange(has_space, true)) variable.space = *space;
        } else if (const auto type = name == "b128" ? Type{.bits = 128} : parse_type(name)) {
          variable.type = *type;
          has_type = true;
        } else {
          in_.fail(format("the simulator does not support variables with `.{}`", name));
        }
      }
    }
    if (!has_space || !has_type) in_.fail("a variable needs a state space and a type");
    variable.bytes = variable.type.bytes() * vector_length;
    variable.alignment = std::max(variable.alignment, variable.bytes);
    return variable;
  }

  Variable declarator(Variable variable) {
    variable.name = word();
    if (in_.accept("<")) {
      variable.numbered = count();
      in_.expect(">");
    }
    while (in_.accept("[")) {
      variable.bytes *= in_.at("]") ? 0 : count();
      if (variable.bytes > kMaxVariableBytes) in_.fail(format("`{}` is too large", variable.name));
      in_.expect("]");
    }
    if (in_.accept("=")) {
      variable.initializer = in_.accept("{") ? arguments_until("}", 0) : std::vector{argument(0)};
      variable.bytes = std::max<uint64_t>(variable.bytes, variable.initializer.size() * variable.type.bytes());
    }
    return variable;
  }

  void declaration(std::vector<Variable>& variables, bool is_extern) {
    Variable attributes = variable_attributes();
    attributes.is_extern = is_extern;
    variables.push_back(declarator(attributes));
    while (in_.accept(",")) variables.push_back(declarator(attributes));
    in_.expect(";");
  }

  std::vector<Variable> parameter_list() {
    std::vector<Variable> parameters;
    if (!in_.accept("(")) return parameters;
    while (!in_.accept(")")) {
      if (!parameters.empty()) in_.expect(",");
      parameters.push_back(declarator(variable_attributes()));
    }
    return parameters;
  }

  void source_line() {
    const Position at{count(), count(), count()};
    SourceLine line{at[0], at[1]};
    while (in_.accept(",")) {
      if (word() != "inlined_at") {
        argument(0);
        continue;
      }
      const Position caller{count(), count(), count()};
      if (!latest_line_at_.contains(caller)) add_line(caller, {caller[0], caller[1]});
      line.inlined_at = latest_line_at_[caller];
    }
    add_line(at, line);
  }

  void add_line(const Position& at, const SourceLine& line) {
    current_line_ = latest_line_at_[at] = static_cast<int>(module_.lines.size());
    module_.lines.push_back(line);
  }

  Statement instruction_or_label() {
    Statement statement{.ptx_line = in_.peek().line, .source_line = current_line_};
    if (in_.accept("@")) {
      statement.guard = {.kind = Argument::Kind::Name, .negated = in_.accept("!"), .name = word("a predicate")};
    }
    statement.name = word("an instruction");
    if (in_.accept(":")) {
      if (in_.at(".callprototype") || in_.at(".calltargets")) skip_through(";");
      statement.kind = in_.accept(".branchtargets") ? Statement::Kind::BranchTargets : Statement::Kind::Label;
      if (statement.kind == Statement::Kind::Label) return statement;
    }
    statement.arguments = arguments_until(";", 0);
    return statement;
  }

  /// The bytes that a pragma says the next load has no use for.
  uint64_t pragma() {
    constexpr std::string_view kMask = "used_bytes_mask ";
    const std::string_view text = in_.peek().text;
    skip_through(";");
    if (!text.starts_with(kMask)) return 0;
    const std::string_view mask = text.substr(kMask.size());
    return ~(mask.starts_with("0x") ? digits(mask.substr(2), 16) : digits(mask, 10));
  }

  Statement block(int depth) {
    if (depth > kMaxNesting) in_.fail("blocks are nested too deeply");
    Statement result{.kind = Statement::Kind::Block};
    uint64_t unused_bytes = 0;
    while (!in_.accept("}")) {
      if (in_.accept("{")) {
        result.body.push_back(block(depth + 1));
      } else if (in_.accept(".loc")) {
        source_line();
      } else if (in_.accept(".pragma")) {
        unused_bytes = pragma();
      } else if (at_directive()) {
        declaration(result.variables, false);
      } else if (!in_.accept(";")) {
        result.body.emplace_back(instruction_or_label()).unused_bytes = std::exchange(unused_bytes, 0);
      }
    }
    return result;
  }

  void function_attribute(Function& function) {
    const std::string_view name = in_.next().text;
    if (name == ".pragma") return skip_through(";");
    std::array<uint32_t, 3> values{1, 1, 1};
    for (size_t i = 0; i < 3 && in_.peek().kind == Token::Kind::Number; ++i) {
      values[i] = count();
      in_.accept(",");
    }
    if (name == ".maxntid" || name == ".reqntid") function.max_threads = uint64_t{values[0]} * values[1] * values[2];
    if (name == ".minnctapersm") function.min_blocks = std::max(values[0], 1U);
    if (name == ".reqnctapercluster") function.cluster = values;
  }

  void function(bool is_entry) {
    Function result{.is_entry = is_entry};
    result.results = parameter_list();
    result.name = word();
    result.parameters = parameter_list();
    while (at_directive()) function_attribute(result);
    if (in_.accept(";")) return;
    in_.expect("{");
    current_line_ = -1;
    result.body = block(0);
    module_.functions.push_back(std::move(result));
  }

  void parse_top_level() {
    const int line = in_.peek().line;
    if (in_.at(".version") || in_.at(".target")) return skip_line(line);
    if (in_.accept(".address_size")) {
      if (count() != 64) in_.fail("addresses must have 64 bits");
    } else if (in_.accept(".file")) {
      const int index = count();
      module_.files[index] = in_.expect(Token::Kind::String, "a file name");
      skip_line(line);
    } else if (in_.accept(".section")) {
      skip_through("}");
    } else if (in_.accept(".pragma")) {
      skip_through(";");
    } else {
      const bool is_extern = in_.accept(".extern");
      if (in_.at(".visible") || in_.at(".weak") || in_.at(".common")) in_.next();
      if (in_.at(".entry") || in_.at(".func")) return function(in_.next().text == ".entry");
      if (!at_space()) in_.fail(format("expected a declaration, found `{}`", in_.peek().text));
      declaration(module_.variables, is_extern);
    }
  }

  Lexer in_;
  Module module_;
  std::map<Position, int> latest_line_at_;
  int current_line_ = -1;
};

}  // namespace

Module parse(std::string_view text) { return Parser(text).parse_module(); }

}  // namespace tileweave::sim::ptx
