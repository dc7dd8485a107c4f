#pragma once

#include <filesystem>
#include <string_view>

namespace tileweave {

/// Gives the file at `path` these contents all at once. If that fails it throws `std::system_error`, and leaves what
/// was there. Processes that have the old file open or mapped keep the old contents.
///
/// Otherwise it acts as a plain write: it follows symbolic links, respects and keeps a file's permissions, and writes
/// straight to a pipe or a device.
void replace_file(const std::filesystem::path& path, std::string_view contents, bool executable = false);

}  // namespace tileweave
