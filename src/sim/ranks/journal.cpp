#include "sim/ranks/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "support/rank_table.h"

namespace tileweave::sim {
namespace {

// The file has a word for the end of the entries, a word for how far each reader has come, and then the entries, each
// after a word for its length. The end moves last, so a process that dies while it writes leaves nothing half done.
constexpr uint64_t kWord = sizeof(uint64_t);
constexpr uint64_t kEnd = 0, kPositions = kWord, kEntries = kPositions + rank_table::kMaxRanks * kWord;

constexpr uint64_t kBytesWorthFreeing = uint64_t{1} << 20;

void fail_unless_interrupted(const char* doing) {
  if (errno != EINTR) throw std::system_error(errno, std::generic_category(), doing);
}

/// Leaves alone what lies beyond the end of the file.
void read_at(int file, uint64_t offset, void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = pread(file, static_cast<char*>(data) + done, bytes - done, static_cast<off_t>(offset + done));
    if (count == 0) return;
    if (count < 0) fail_unless_interrupted("reading the simulated ranks' journal");
    done += std::max<ssize_t>(count, 0);
  }
}

void write_at(int file, uint64_t offset, const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        pwrite(file, static_cast<const char*>(data) + done, bytes - done, static_cast<off_t>(offset + done));
    if (count < 0) fail_unless_interrupted("writing the simulated ranks' journal, which is a temporary file");
    done += std::max<ssize_t>(count, 0);
  }
}

}  // namespace

Journal::Journal(const std::string& path, int reader, int readers)
    : file_(open(path.c_str(), O_RDWR | O_CLOEXEC)), reader_(reader), readers_(readers) {
  if (file_ < 0) throw std::system_error(errno, std::generic_category(), "opening the simulated ranks' journal");
}

Journal::~Journal() { close(file_); }

void Journal::lock() {
  while (flock(file_, LOCK_EX) != 0) fail_unless_interrupted("locking the simulated ranks' journal");
  read_at(file_, kEnd, &end_, kWord);
}

void Journal::unlock() const { flock(file_, LOCK_UN); }

std::optional<std::string> Journal::next() {
  if (position_ - reported_position_ >= kBytesWorthFreeing) free_what_all_have_read();
  if (position_ == end_) return std::nullopt;
  uint64_t length = 0;
  read_at(file_, kEntries + position_, &length, kWord);
  std::string entry(length, '\0');
  read_at(file_, kEntries + position_ + kWord, entry.data(), length);
  position_ += kWord + length;
  return entry;
}

void Journal::append(std::string_view entry) {
  const uint64_t length = entry.size();
  write_at(file_, kEntries + end_, &length, kWord);
  write_at(file_, kEntries + end_ + kWord, entry.data(), length);
  position_ = end_ += kWord + length;
  write_at(file_, kEnd, &end_, kWord);
}

void Journal::free_what_all_have_read() {
  reported_position_ = position_;
  write_at(file_, kPositions + reader_ * kWord, &position_, kWord);
  std::vector<uint64_t> positions(readers_);
  read_at(file_, kPositions, positions.data(), readers_ * kWord);
  // Where this fails, for a file system that has no holes, the file only takes more room.
  fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kEntries,
            static_cast<off_t>(std::ranges::min(positions)));
}

}  // namespace tileweave::sim
