#pragma once

#include <cstdint>
#include <map>

#include "ir/stmt.h"

namespace tileweave::frontend {

/// Knows when each buffer may last have changed, while a kernel is built. A load in an expression happens in the
/// statement that uses it, so a front end asks here whether that is still the value that its author saw.
class WriteClock {
 public:
  int64_t now() const { return now_; }
  void note(const ir::Stmt& stmt);
  /// A loop starts. Its next iteration sees what it writes, which is not yet known.
  void note_loop() { loop_at_ = ++now_; }

  /// Whether `value` reads memory that may have been written after the time `since`.
  bool may_have_changed(const ir::Expr& value, int64_t since) const;

 private:
  int64_t written_at(const ir::Buffer& buffer) const;

  int64_t now_ = 0;
  int64_t loop_at_ = 0;
  /// Shared and global memory count as one buffer: arguments may overlap, and other threads write there too.
  int64_t memory_at_ = 0;
  std::map<uint64_t, int64_t> registers_at_;  // By the serial of their storage.
};

}  // namespace tileweave::frontend
