#include "compiler/missing_libraries.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <string_view>

namespace tileweave::compiler {
namespace {

struct Library {
  std::string_view name, folder, scope;
};

constexpr auto kLibraries = std::to_array<Library>({
    {"TileLang's C++ templates", "tl_templates/", "tl::"},
    {"CuTe", "cute/", "cute::"},
    {"CUTLASS", "cutlass/", "cutlass::"},
});

bool has_word(std::string_view text, std::string_view word) {
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if (at == 0 || (std::isalnum(static_cast<unsigned char>(text[at - 1])) == 0 && text[at - 1] != '_')) return true;
  }
  return false;
}

/// The first error of NVRTC's log, with the line of source that it quotes.
std::string_view first_error(std::string_view log) {
  const size_t start = log.find("error: ");
  return start == std::string_view::npos ? std::string_view() : log.substr(start, log.find('^', start) - start);
}

}  // namespace

void blame_missing_library(const ir::Function& function, const CompileError& complaint) {
  const std::string_view error = first_error(complaint.message());
  for (const Library& library : kLibraries) {
    const bool includes = error.find("open source file") != std::string_view::npos && has_word(error, library.folder);
    const bool names = error.find("namespace") != std::string_view::npos && has_word(error, library.scope);
    if (!includes && !names) continue;
    const std::string_view clue = includes ? library.folder : library.scope;
    const auto user = std::ranges::find_if(function.kernels, [&](const ir::Kernel& kernel) {
      return std::ranges::any_of(kernel.prelude, [&](const std::string& text) { return has_word(text, clue); });
    });
    const Location& kernel = user != function.kernels.end() ? user->at : function.at;
    throw CompileError(complaint.location() ? complaint.location() : kernel,
                       "extern code {} `{}`, but tileweave does not come with {}",
                       includes ? "includes a header from" : "uses", clue, library.name)
        .help("write it in plain CUDA or inline PTX, or with the operations of T");
  }
}

}  // namespace tileweave::compiler
