#include "nvidia/codegen/names.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "nvidia/codegen/code.h"
#include "support/text.h"

namespace tileweave::codegen {
namespace {

constexpr std::string_view kKeywords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
    "default defined delete do double dynamic_cast else enum explicit export extern false float for friend goto if "
    "inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public "
    "register reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct "
    "switch template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void "
    "volatile wchar_t while xor xor_eq";

constexpr std::string_view kBuiltIns =
    "main tw threadIdx blockIdx blockDim gridDim warpSize printf min max abs llabs isnan isinf isfinite half half2 "
    "half_t signbit bfloat16_t fp8_e4_t fp8_e5_t float2 float4 double2 int2 int4 uint2 uint4 longlong2 ulonglong2";

/// Each also has a float form that ends in `f`.
constexpr std::string_view kMathFunctions =
    "fabs exp exp2 exp10 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh atan erf floor ceil trunc rint "
    "round fmod copysign pow fma fmin fmax asin acos asinh acosh atanh atan2 hypot ldexp";

constexpr std::string_view kMacros =
    "NULL EOF NDEBUG assert offsetof errno linux unix va_arg va_copy va_end va_start TW_INLINE TL_DEVICE HUGE_VAL "
    "HUGE_VALF CHAR_BIT";

constexpr auto kMacroPrefixes = std::to_array<std::string_view>({"cuda", "CUDA", "CU_", "NV_", "FP_"});

constexpr size_t kLongestName = 64;

bool is_word_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

bool is_reserved(const std::string& name) {
  static const std::unordered_set<std::string> reserved = [] {
    std::unordered_set<std::string> words;
    for (const std::string_view list : {kKeywords, kBuiltIns, kMathFunctions, kMacros}) {
      for (const std::string_view word : words_of(list)) words.emplace(word);
    }
    for (const std::string_view word : words_of(kMathFunctions)) words.insert(format("{}f", word));
    return words;
  }();
  return reserved.contains(name);
}

/// Removes the first UTF-8 sequence from `text`, and gives its code point.
uint32_t take_code_point(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  uint32_t point = lead & (lead >= 0xF0 ? 0x07 : lead >= 0xE0 ? 0x0F : 0x1F);
  for (text.remove_prefix(1); !text.empty() && (text[0] & 0xC0) == 0x80; text.remove_prefix(1)) {
    point = point << 6 | (text[0] & 0x3F);
  }
  return point;
}

/// Letters, digits and single underscores, starting with a letter. Other scripts are spelled by code point.
std::string identifier(std::string_view wanted) {
  std::string name;
  while (!wanted.empty() && name.size() < kLongestName) {
    if (static_cast<unsigned char>(wanted[0]) >= 0x80) {
      name += "u" + hexadecimal(take_code_point(wanted)).substr(2);
      continue;
    }
    const char letter = is_word_letter(wanted[0]) ? wanted[0] : '_';
    if (letter != '_' || (!name.empty() && name.back() != '_')) name += letter;
    wanted.remove_prefix(1);
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty() || name[0] <= '9') return "v" + name;
  const auto starts_name = [&](std::string_view start) { return name.starts_with(start); };
  return std::any_of(kMacroPrefixes.begin(), kMacroPrefixes.end(), starts_name) ? "v_" + name : name;
}

}  // namespace

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (const auto* start = text.begin(); (start = std::find_if(start, text.end(), is_word_letter)) != text.end();) {
    const auto* end = std::find_if_not(start, text.end(), is_word_letter);
    words.emplace_back(start, end);
    start = end;
  }
  return words;
}

void Names::avoid(std::string_view text) {
  for (const std::string_view word : words_of(text)) taken_.emplace(word, 0);
}

std::string Names::claim(std::string_view wanted) {
  Claim claim{.stem = identifier(wanted)};
  if (is_reserved(claim.stem)) taken_.emplace(claim.stem, 0);
  claim.name = claim.stem;
  if (const auto found = taken_.find(claim.stem); found != taken_.end()) {
    claim.previous_suffix = found->second;
    while (taken_.contains(claim.name)) claim.name = format("{}_{}", claim.stem, ++found->second);
  }
  taken_.emplace(claim.name, 0);
  return claims_.emplace_back(std::move(claim)).name;
}

void Names::release(size_t mark) {
  for (; claims_.size() > mark; claims_.pop_back()) {
    const Claim& claim = claims_.back();
    taken_[claim.stem] = claim.previous_suffix;
    taken_.erase(claim.name);
  }
}

}  // namespace tileweave::codegen
