#include "support/replace_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <random>
#include <string>
#include <system_error>

namespace tileweave {
namespace {

namespace fs = std::filesystem;

template <class Status>
Status checked(Status status) {
  if (status < 0) throw std::system_error(errno, std::generic_category());
  return status;
}

class OutputFile {
 public:
  OutputFile(const fs::path& path, int flags, mode_t mode = 0)
      : descriptor_(checked(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, mode))) {}
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() { close(descriptor_); }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      if (count >= 0 || errno != EINTR) bytes.remove_prefix(checked(count));
    }
  }

  void take_permissions(const struct stat& other) const {
    // Only root can give a file away, and others can still keep its group.
    [[maybe_unused]] const bool kept = fchown(descriptor_, other.st_uid, other.st_gid) == 0 ||
                                       fchown(descriptor_, static_cast<uid_t>(-1), other.st_gid) == 0;
    checked(fchmod(descriptor_, other.st_mode & ALLPERMS));
  }

  void flush() const { checked(fsync(descriptor_)); }

 private:
  int descriptor_;
};

/// Where the links at `path` lead. Nothing for one like /dev/stdout, which stands for an open file and not for a name.
std::optional<fs::path> link_target(fs::path path) {
  while (fs::is_symlink(path)) {
    const fs::path folder = fs::canonical(fs::absolute(path).parent_path());
    if (folder.native().starts_with("/proc/")) return std::nullopt;
    path = folder / fs::read_symlink(path);
  }
  return path;
}

}  // namespace

void replace_file(const fs::path& path, std::string_view contents, bool executable) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) checked(-1);
  const std::optional<fs::path> target = link_target(path);
  if (!target || (exists && !S_ISREG(old.st_mode))) return OutputFile(path, O_TRUNC).write(contents);
  if (exists) checked(faccessat(AT_FDCWD, target->c_str(), W_OK, AT_EACCESS));

  const fs::path partial = target->parent_path() / (".tileweave-" + std::to_string(std::random_device()()));
  const OutputFile file(partial, O_CREAT | O_EXCL, executable ? ACCESSPERMS : DEFFILEMODE);
  try {
    if (exists) file.take_permissions(old);
    file.write(contents);
    file.flush();
    fs::rename(partial, *target);
  } catch (const std::system_error&) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace tileweave
