#pragma once

#include "ir/stmt.h"

/// The asynchronous copies and the barriers that passes add.
namespace tileweave::ir {

/// The global-to-shared copies in `body` may land at any time before the `AsyncCopyWait` that covers their group.
struct AsyncCopies {
  static constexpr std::string_view kName = "async_copies";
  Block body;

  void fields(Fields& f) { f.block("body", body); }
};

/// Closes a group of `AsyncCopies`, which may be empty.
struct AsyncCopyCommit {
  static constexpr std::string_view kName = "async_copy_commit";
  static constexpr bool kCollective = true;

  static void fields(Fields& /*f*/) {}
};

/// Waits until at most `pending` of this thread's groups are under way.
struct AsyncCopyWait {
  static constexpr std::string_view kName = "async_copy_wait";
  static constexpr bool kCollective = true;
  int pending = 0;
  std::vector<Buffer> filled;

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// A barrier over the active threads.
struct RangeBarrier {
  static constexpr std::string_view kName = "range_barrier";
  static constexpr bool kCollective = true;

  static void fields(Fields& /*f*/) {}
};

}  // namespace tileweave::ir
