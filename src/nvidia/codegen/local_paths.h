#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nvidia/codegen/nvrtc.h"

/// NVRTC writes the absolute path of each file that it reads into the code, and has no option against that. Such a path
/// would tell of this machine in every export, and a double quote in it makes the PTX unreadable.
namespace tileweave::codegen {

/// The working directory, by a name that is the same everywhere.
inline constexpr std::string_view kWorkingDirectory = "/proc/self/cwd/";

/// Neutral names for folders, which hold while this object lives.
class FolderAliases {
 public:
  FolderAliases() = default;
  FolderAliases(const FolderAliases&) = delete;
  FolderAliases& operator=(const FolderAliases&) = delete;
  ~FolderAliases();

  /// NVRTC's `option`, with an alias for the folder that it names, if any.
  std::string in_option(const std::string& option);
  /// NVRTC's `log`, with the folders as the user named them.
  std::string restored(std::string log) const;

 private:
  std::string alias_of(const std::string& folder);

  std::vector<std::pair<int, std::string>> open_folders_;
};

/// Blanks the folders that no alias hides: those of files included by their absolute paths, and the working directory
/// in debug information.
void erase_folders(NvrtcResult& result, bool has_debug_information);

}  // namespace tileweave::codegen
