#include "nvidia/codegen/local_paths.h"

#include <fcntl.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <functional>
#include <set>

#include "support/text.h"

namespace tileweave::codegen {
namespace {

constexpr std::string_view kOwnProcess = "/proc/self/";
constexpr size_t kShortestFolder = 4;  // A shorter string could be part of an instruction.

std::string alias_for(int descriptor) { return format("{}fd/{}", kOwnProcess, descriptor); }

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

/// The bytes that a path in a `.file` directive stands for.
std::string unescaped(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view digits = text.substr(i + 1, 3);
    unsigned char code = 0;
    if (text[i] != '\\' || digits.empty()) {
      bytes += text[i];
    } else if (std::from_chars(digits.data(), digits.data() + digits.size(), code, 8).ec == std::errc()) {
      bytes += static_cast<char>(code);
      i += digits.size();
    } else {
      ++i;
      bytes += text[i] == 'n' ? '\n' : text[i] == 't' ? '\t' : text[i];
    }
  }
  return bytes;
}

/// Leaves only the files' names in the `.file` directives, and returns the folders that they had.
std::vector<std::string> cut_folders(std::string& ptx) {
  constexpr std::string_view kDirective = "\t.file\t";
  std::vector<std::string> folders;
  for (size_t at = ptx.find(kDirective); at != std::string::npos; at = ptx.find(kDirective, at + 1)) {
    const size_t first = ptx.find('"', at) + 1;
    const size_t slash = ptx.rfind('/', ptx.find('\n', at));
    if (first == 0 || slash == std::string::npos || slash < first) continue;
    folders.push_back(ptx.substr(first, slash - first));
    ptx.erase(first, slash + 1 - first);
  }
  return folders;
}

/// PTX spells a string, such as the `__FILE__` of an assertion, as a list of numbers. A cubin embeds its PTX.
void blank_in_byte_lists(std::string& ptx, const std::string& folder) {
  std::string bytes;
  std::vector<std::pair<size_t, size_t>> spellings;  // The position and length of each.
  for (size_t at = 1; at < ptx.size(); ++at) {
    if (ptx[at - 1] != ' ' && ptx[at - 1] != ',' && ptx[at - 1] != '{') continue;
    unsigned char byte = 0;
    const auto [end, error] = std::from_chars(&ptx[at], ptx.data() + ptx.size(), byte);
    if (error != std::errc()) continue;
    bytes += static_cast<char>(byte);
    spellings.emplace_back(at, end - &ptx[at]);
  }
  for (size_t at = bytes.find(folder); at != std::string::npos; at = bytes.find(folder, at + folder.size())) {
    for (size_t i = at; i < at + folder.size(); ++i) {
      const auto [position, length] = spellings[i];
      if (length > 1) ptx.replace(position, length, length == 2 ? "47" : " 47");
    }
  }
}

}  // namespace

FolderAliases::~FolderAliases() {
  for (const auto& [descriptor, folder] : open_folders_) close(descriptor);
}

std::string FolderAliases::alias_of(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return folder;
  open_folders_.emplace_back(descriptor, folder);
  return alias_for(descriptor);
}

std::string FolderAliases::in_option(const std::string& option) {
  const std::string name = option.substr(0, option.find('=') + 1);
  const std::filesystem::path path = option.substr(name.size());
  if (name == "--include-path=") return name + alias_of(path);
  if (name != "--pre-include=" || !path.is_absolute()) return option;
  return format("{}{}/{}", name, alias_of(path.parent_path()), path.filename().string());
}

std::string FolderAliases::restored(std::string log) const {
  replace_all(log, kWorkingDirectory, "");
  for (const auto& [descriptor, folder] : open_folders_) replace_all(log, alias_for(descriptor) + '/', folder + '/');
  return log;
}

void erase_folders(NvrtcResult& result, bool has_debug_information) {
  std::set<std::string, std::greater<>> folders;  // A folder comes before its parent.
  for (const std::string& folder : cut_folders(result.ptx)) folders.insert({folder, unescaped(folder)});
  std::error_code ignored;
  if (has_debug_information) folders.insert(std::filesystem::current_path(ignored));
  for (const std::string& folder : folders) {
    if (folder.starts_with(kOwnProcess) || folder.size() < kShortestFolder) continue;
    for (std::string* code : {&result.ptx, &result.cubin}) blank_in_byte_lists(*code, folder);
    // With as many slashes, nothing in the cubin moves.
    for (const char end : {'/', '\0'}) replace_all(result.cubin, folder + end, std::string(folder.size(), '/') + end);
  }
}

}  // namespace tileweave::codegen
