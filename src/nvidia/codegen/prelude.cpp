#include "nvidia/codegen/prelude.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace tileweave::codegen {
namespace {

struct ScalarNames {
  std::string_view short_name;
  std::string_view storage;  // The C++ type that holds it.
};

// In the order of the enumeration.
constexpr auto kScalars = std::to_array<ScalarNames>({
    {"bool", "bool"},
    {"i4", "signed char"},
    {"i8", "signed char"},
    {"i16", "short"},
    {"i32", "int"},
    {"i64", "long long"},
    {"u4", "unsigned char"},
    {"u8", "unsigned char"},
    {"u16", "unsigned short"},
    {"u32", "unsigned"},
    {"u64", "unsigned long long"},
    {"e2m1", "unsigned char"},
    {"e4m3", "unsigned char"},
    {"e4m3", "unsigned char"},
    {"e4m3fnuz", "unsigned char"},
    {"e5m2", "unsigned char"},
    {"e5m2fnuz", "unsigned char"},
    {"e8m0", "unsigned char"},
    {"f16", "unsigned short"},
    {"bf16", "unsigned short"},
    {"tf32", "float"},
    {"f32", "float"},
    {"f64", "double"},
    {"e2m3", "unsigned char"},
    {"e3m2", "unsigned char"},
    {"e2m1_unpacked", "unsigned char"},
    {"e2m3_unpacked", "unsigned char"},
    {"e3m2_unpacked", "unsigned char"},
    {"pointer", "void*"},
});
static_assert(kScalars.size() == static_cast<size_t>(Scalar::Handle) + 1);

const ScalarNames& names_of(DType type) { return kScalars[static_cast<size_t>(type.scalar)]; }

std::string indented(std::string_view lines) {
  std::string text = "  ";
  for (const char letter : lines) text += letter == '\n' ? "\n  " : std::string(1, letter);
  return text;
}

}  // namespace

std::string short_name(DType type) {
  const std::string name(names_of(type).short_name);
  return type.lanes == 1 ? name : format("{}x{}", name, type.lanes);
}

DType unsigned_type(int bits) { return bits <= 8 ? kUInt8 : bits <= 16 ? kUInt16 : bits <= 32 ? kUInt32 : kUInt64; }

int alignment_of(DType type) {
  const auto bytes = static_cast<int>(type.bytes());
  return std::min(bytes & -bytes, 16);
}

DType word_type(DType vector) { return unsigned_type(std::min(alignment_of(vector), 4) * 8); }

std::string Prelude::type(DType type) {
  const std::string_view storage = names_of(type).storage;
  if (type.lanes == 1 && !is_narrow_float(type)) return std::string(storage);
  const std::string name = short_name(type);
  if (defined_.contains(name)) return "tw::" + name;
  if (type.lanes == 1) {
    define(name, format("struct {} {{ {} bits; }};", name, storage));
  } else if (is_packed(type)) {
    const DType word = word_type(type);
    define(name, format("struct alignas({}) {} {{ {} word[{}]; }};", alignment_of(type), name, names_of(word).storage,
                        type.bytes() / word.bytes()));
  } else {
    define(name, format("struct alignas({}) {} {{ {} lane[{}]; }};", alignment_of(type), name, storage, type.lanes));
  }
  return "tw::" + name;
}

void Prelude::define(const std::string& key, std::string_view definition) {
  if (!defined_.insert(key).second) return;
  while (definition.starts_with('\n')) definition.remove_prefix(1);
  while (definition.ends_with('\n')) definition.remove_suffix(1);
  definitions_.append(definition).append("\n\n");
}

void Prelude::define_function(const std::string& name, const std::string& result, const std::vector<Code>& args,
                              const Body& body) {
  std::vector<Code> parameters;
  std::vector<std::string> declarations;
  for (const Code& arg : args) {
    const size_t index = parameters.size();
    parameters.push_back({args.size() > 4 ? format("x{}", index) : std::string(1, "abcd"[index]), arg.type});
    declarations.push_back(format("{} {}", type(arg.type), parameters.back()));
  }
  // Writing the body defines what it uses, ahead of it.
  std::string text =
      format("TW_INLINE {} {}({}) {{\n{}\n}}", result, name, join(declarations), indented(body(parameters)));
  for (size_t at = 0; (at = text.find("tw::", at)) != std::string::npos;) text.erase(at, 4);
  define(name, text);
}

Code Prelude::call(const std::string& name, DType result, const std::vector<Code>& args, const Body& body) {
  if (!defined_.contains(name)) define_function(name, type(result), args, body);
  return codegen::call("tw::" + name, args, result);
}

std::string Prelude::call_statement(const std::string& name, const std::vector<Code>& args, const Body& body) {
  if (!defined_.contains(name)) define_function(name, "void", args, body);
  return format("tw::{}({});", name, join(args));
}

std::string Prelude::text() const {
  if (definitions_.empty()) return "";
  return "#define TW_INLINE static __device__ __forceinline__\n\nnamespace tw {\n\n" + definitions_ +
         "}  // namespace tw\n\n";
}

}  // namespace tileweave::codegen
