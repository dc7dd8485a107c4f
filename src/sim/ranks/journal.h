#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tileweave::sim {

/// A file of entries that several processes append to, and that each of them reads in order.
///
/// It may be used only while it is locked, as by `std::scoped_lock`. What all have read gives its disk space back.
class Journal {
 public:
  /// The file is empty at first.
  Journal(const std::string& path, int reader, int readers);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  void lock();
  void unlock() const;

  /// The oldest entry that this process has neither read nor written.
  std::optional<std::string> next();
  /// All entries must have been read.
  void append(std::string_view entry);

 private:
  void free_what_all_have_read();

  int file_, reader_, readers_;
  // These count from the first entry.
  uint64_t position_ = 0, end_ = 0;
  uint64_t reported_position_ = 0;
};

}  // namespace tileweave::sim
