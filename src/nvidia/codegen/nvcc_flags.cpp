#include "nvidia/codegen/nvcc_flags.h"

#include <algorithm>
#include <array>
#include <optional>

#include "support/error.h"

namespace tileweave::codegen {
namespace {

enum class Value : uint8_t {
  None,
  Separate,  // After `=`, or as the next word.
  Joined,    // Also directly after the short name, as in `-DN=4`.
  List,      // Separate, and divided by commas.
};

struct Flag {
  std::string_view short_name, long_name;
  Value value = Value::None;
  bool forwarded = true;
};

constexpr auto kFlags = std::to_array<Flag>({
    {"-D", "--define-macro", Value::Joined},
    {"-U", "--undefine-macro", Value::Joined},
    {"-I", "--include-path", Value::Joined},
    {"-isystem", "--include-path", Value::Separate},
    {"-include", "--pre-include", Value::Separate},
    {"-std", "--std", Value::Separate},
    {"-use_fast_math", "--use_fast_math"},
    {"-ftz", "--ftz", Value::Separate},
    {"-fmad", "--fmad", Value::Separate},
    {"-prec-div", "--prec-div", Value::Separate},
    {"-prec-sqrt", "--prec-sqrt", Value::Separate},
    {"-maxrregcount", "--maxrregcount", Value::Separate},
    {"-Xptxas", "--ptxas-options", Value::List},
    {"-restrict", "--restrict"},
    {"-extra-device-vectorization", "--extra-device-vectorization"},
    {"-w", "--disable-warnings"},
    {"-diag-suppress", "--diag-suppress", Value::Separate},
    {"-G", "--device-debug"},
    // Device code is always optimised and carries line numbers, and there is no host code.
    {"-O", "--optimize", Value::Joined, false},
    {"-lineinfo", "--generate-line-info", Value::None, false},
    {"-res-usage", "--resource-usage", Value::None, false},
    {"-expt-relaxed-constexpr", "--expt-relaxed-constexpr", Value::None, false},
    {"-expt-extended-lambda", "--expt-extended-lambda", Value::None, false},
    {"-extended-lambda", "--extended-lambda", Value::None, false},
    {"-Xcompiler", "--compiler-options", Value::Separate, false},
    {"-g", "--debug", Value::None, false},
    {"-Xlinker", "--linker-options", Value::Separate, false},
    {"-l", "--library", Value::Joined, false},
    {"-L", "--library-path", Value::Joined, false},
    // These change only what nvcc prints, or how long it takes.
    {"-W", "--Werror", Value::Joined, false},
    {"-v", "--verbose", Value::None, false},
    {"-t", "--threads", Value::Separate, false},
});

/// Cuts `text` at each `separator`, or only at those that `next` follows.
std::vector<std::string> split(std::string_view text, char separator, std::string_view next = "") {
  std::vector<std::string> parts;
  const std::string mark = separator + std::string(next);
  while (!text.empty()) {
    const size_t end = std::min(text.find(mark), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

/// What follows the name of `flag` in `word`, if `word` is that flag.
std::optional<std::string_view> match(const Flag& flag, std::string_view word) {
  for (const std::string_view name : {flag.long_name, flag.short_name}) {
    if (!word.starts_with(name)) continue;
    const std::string_view rest = word.substr(name.size());
    if (rest.empty()) return rest;
    if (flag.value == Value::None) continue;
    if (rest[0] == '=' || rest[0] == ' ') return rest.substr(1);
    if (flag.value == Value::Joined && name == flag.short_name) return rest;
  }
  return std::nullopt;
}

const Flag& find_flag(const std::string& word) {
  const auto* flag = std::find_if(kFlags.begin(), kFlags.end(), [&](const Flag& known) { return match(known, word); });
  if (flag != kFlags.end()) return *flag;
  std::vector<std::string_view> names;
  for (const Flag& known : kFlags) names.push_back(known.short_name);
  throw CompileError({}, "the compile flag `{}` is not supported", word).help("these are: {}", join(names, " "));
}

}  // namespace

std::vector<std::string> translate_nvcc_flags(const std::vector<std::string>& flags) {
  std::vector<std::string> words;
  for (const std::string& item : flags) {
    for (std::string& word : split(item, ' ', "-")) {
      word.erase(word.find_last_not_of(' ') + 1);
      if (!word.empty()) words.push_back(std::move(word));
    }
  }
  std::vector<std::string> options;
  for (size_t i = 0; i < words.size(); ++i) {
    const Flag& flag = find_flag(words[i]);
    std::string value(match(flag, words[i]).value_or(""));
    if (flag.value != Value::None && value.empty()) {
      if (i + 1 == words.size()) throw CompileError({}, "the compile flag `{}` needs a value", words[i]);
      value = words[++i];
    }
    if (!flag.forwarded) continue;
    if (flag.value == Value::None) options.emplace_back(flag.long_name);
    for (const std::string& part : split(value, flag.value == Value::List ? ',' : '\0')) {
      options.push_back(format("{}={}", flag.long_name, part));
    }
  }
  return options;
}

}  // namespace tileweave::codegen
