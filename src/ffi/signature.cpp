#include "ffi/signature.h"

#include <array>

#include "support/text.h"

namespace tileweave::ffi {
namespace {

// Each in the order of its enumeration.
constexpr std::array kKinds{"tensor", "scalar", "pointer"};
constexpr std::array kRoles{"input", "output", "scratch"};
constexpr std::array kOps{"constant", "symbol",   "add", "sub", "mul", "floordiv", "floormod",
                          "truncdiv", "truncmod", "min", "max", "and", "or",       "xor",
                          "shl",      "shr",      "eq",  "lt",  "le",  "select"};
static_assert(kOps.size() == static_cast<size_t>(plan::IntExpr::Op::Select) + 1);

std::string json_string(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ' || c == '"' || c == '\\') {
      result += {'\\', 'u', '0', '0', kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      result += c;
    }
  }
  return result + '"';
}

std::string_view boolean(bool value) { return value ? "true" : "false"; }

template <class T, class Convert>
std::string list(const std::vector<T>& items, Convert convert) {
  std::vector<std::string> texts;
  for (const T& item : items) texts.push_back(convert(item));
  return "[" + join(texts) + "]";
}

std::string size_json(const plan::IntExpr& expr) {
  return list(expr.steps, [](const plan::IntExpr::Step& step) {
    return format("[{}, {}]", json_string(kOps[static_cast<size_t>(step.op)]), step.value);
  });
}

std::string parameter_json(const plan::Parameter& parameter) {
  const DType storage = runtime::storage_type(parameter.dtype);
  return format(
      R"({{"name": {}, "kind": "{}", "role": "{}", "dtype": "{}", "storage": "{}", "packing": {}, )"
      R"("shape": {}, "strides": {}, "symbol": {}, "read": {}, "written": {}, "heaps": {}, )"
      R"("needed_if": {}, "host_mapped": {}}})",
      json_string(parameter.name), kKinds[static_cast<size_t>(parameter.kind)],
      kRoles[static_cast<size_t>(parameter.role)], parameter.dtype, storage, storage.bits() / parameter.dtype.bits(),
      list(parameter.shape, size_json), list(parameter.strides, size_json), parameter.symbol, boolean(parameter.read),
      boolean(parameter.written), parameter.heaps, size_json(parameter.needed_if), boolean(parameter.host_mapped));
}

}  // namespace

std::string signature_json(const plan::LaunchPlan& plan, runtime::Place::Kind memory) {
  return format(R"({{"version": 1, "name": {}, "simulated": {}, "symbols": {}, "results": [{}], "parameters": {}, )"
                R"("ranks": {}}})",
                json_string(plan.name), boolean(memory == runtime::Place::Kind::Host),
                list(plan.symbols, [](const plan::Symbol& symbol) { return json_string(symbol.name); }),
                join(plan.results), list(plan.parameters, parameter_json), plan.ranks);
}

}  // namespace tileweave::ffi
