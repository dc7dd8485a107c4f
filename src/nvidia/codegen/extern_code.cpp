#include "nvidia/codegen/extern_code.h"

#include <algorithm>
#include <array>

#include "nvidia/codegen/stand_in_headers.h"
#include "nvidia/codegen/values.h"
#include "support/text.h"

namespace tileweave::codegen {
namespace {

/// Text that is needed if any word of the users' code holds one of the `clues`.
struct Need {
  std::string_view clues, text;
};

constexpr auto kNeeds = std::to_array<Need>({
    {"half __h", "#include <cuda_fp16.h>\nusing half_t = __half;\n"},
    {"bfloat", "#include <cuda_bf16.h>\nusing bfloat16_t = __nv_bfloat16;\n"},
    {"fp8", "#include <cuda_fp8.h>\nusing fp8_e4_t = __nv_fp8_e4m3;\nusing fp8_e5_t = __nv_fp8_e5m2;\n"},
    {"__nv_fp4 __nv_cvt_fp4 _to_fp4", "#include <cuda_fp4.h>\n"},
    {"int8_t int16_t int32_t int64_t intptr_t INT8_M INT16_M INT32_M INT64_M INT_M", "#include <stdint.h>\n"},
    {"FLT_ DBL_", "#include <float.h>\n"},
    {"INFINITY NAN M_PI M_LOG2E M_LN2 M_SQRT", "#include <math.h>\n"},
    {"uint uchar ushort", "using uint = unsigned;\nusing uchar = unsigned char;\nusing ushort = unsigned short;\n"},
    {"CUDART_", "#include <math_constants.h>\n"},
    {"TL_DEVICE", "#define TL_DEVICE __forceinline__ __device__\n"},
    {"TL_DEVICE_NOINLINE", "#define TL_DEVICE_NOINLINE __noinline__ __device__\n"},
    // Templates, so that code may also bring its own.
    {"__pack_half2",
     "template <class T> __device__ unsigned __pack_half2(T x, T y) {\n"
     "  static_assert(sizeof(T) == 2, \"__pack_half2 takes two 16-bit values\");\n"
     "  return *(unsigned short*)&x | (unsigned)*(unsigned short*)&y << 16;\n}\n"},
});

std::string_view vendor_scalar(Scalar scalar) {
  switch (scalar) {
    case Scalar::Float16: return "half_t";
    case Scalar::BFloat16: return "bfloat16_t";
    case Scalar::Float8E4M3:
    case Scalar::Float8E4M3FN: return "fp8_e4_t";
    case Scalar::Float8E5M2: return "fp8_e5_t";
    default: return "";
  }
}

/// Empty if extern code sees tileweave's own type.
std::string vendor_type(DType type) {
  if (type.lanes == 1) return std::string(vendor_scalar(type.scalar));
  if (type == kFloat16.with_lanes(2)) return "half2";
  if (type == kBFloat16.with_lanes(2)) return "__nv_bfloat162";
  if (alignment_of(type) != type.bytes()) return "";
  if (is_packed(type))
    return type.bytes() > 4 ? format("uint{}", type.bytes() / 4) : type.bytes() == 4 ? "unsigned" : "";
  if (type.is_float()) return format("{}{}", type.scalar_bits() == 64 ? "double" : "float", type.lanes);
  return format("{}{}{}", type.is_signed_int() ? "" : "u", type.scalar_bits() == 64 ? "longlong" : "int", type.lanes);
}

}  // namespace

void ExternCode::note_words(std::string_view text) {
  for (size_t i = 0; i < kNeeds.size(); ++i) {
    for (const std::string_view clue : words_of(kNeeds[i].clues)) {
      if (text.find(clue) != std::string_view::npos) needs_.insert(i);
    }
  }
}

void ExternCode::add_source(const std::string& source) {
  if (source.empty() || std::ranges::find(sources_, source) != sources_.end()) return;
  sources_.push_back(source);
  note_words(source);
}

std::string ExternCode::type(Prelude& prelude, DType type) {
  const std::string name = vendor_type(type);
  note_words(name);
  return name.empty() ? prelude.type(type) : name;
}

Code ExternCode::argument(Prelude& prelude, const Code& value) {
  if (vendor_type(value.type).empty()) return value;
  return bit_cast(prelude, value, type(prelude, value.type), value.type);
}

Code ExternCode::call(Prelude& prelude, const std::string& callee, const std::vector<Code>& args, const DType* type) {
  note_words(callee);
  Code result = codegen::call(callee, args, type ? *type : kHandle);
  if (!type) return result;
  const Code converted = prefix(format("({})", this->type(prelude, *type)), result, *type);
  return vendor_type(*type).empty() ? converted : bit_cast(prelude, converted, prelude.type(*type), *type);
}

void ExternCode::protect_macros(Names& names) const {
  std::vector<std::string_view> texts(sources_.begin(), sources_.end());
  texts.insert(texts.end(), stand_in_headers().texts.begin(), stand_in_headers().texts.end());
  for (const std::string_view text : texts) {
    const std::vector<std::string_view> words = words_of(text);
    for (size_t i = 1; i < words.size(); ++i) {
      if (words[i - 1] == "define") names.avoid(words[i]);
    }
  }
}

std::string ExternCode::text() const {
  std::string text;
  for (const size_t need : needs_) text += kNeeds[need].text;
  if (!text.empty()) text += '\n';
  for (const std::string& source : sources_) text += source + "\n\n";
  return text;
}

}  // namespace tileweave::codegen
