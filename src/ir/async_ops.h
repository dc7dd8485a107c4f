#pragma once

#include "ir/stmt.h"

/// The asynchronous copies and the barriers that passes add.
namespace tileweave::ir {

/// The loads in `body`, with the control flow around them, write each element of the shared buffer `tile` once, and do
/// nothing else. So they can run ahead as one.
struct AssembleTile {
  static constexpr std::string_view kName = "assemble_tile";
  static constexpr bool kCollective = true;
  Buffer tile;
  Block body;

  void fields(Fields& f) {
    f.buffer("tile", tile);
    f.block("body", body);
  }
};

/// The global-to-shared copies in `body` may land at any time before the `AsyncCopyWait` that covers their group.
struct AsyncCopies {
  static constexpr std::string_view kName = "async_copies";
  Block body;
  bool into_free_slots = false;  // Of their rings, so they need not wait for a product that reads those.

  void fields(Fields& f) {
    f.data("into_free_slots", into_free_slots);
    f.block("body", body);
  }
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
  bool spares_last_slot =
      false;  // The next copies leave alone the slot that was read last, so its products may run on.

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
