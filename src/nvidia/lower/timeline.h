#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/compilation_unit.h"

/// Instruments a kernel, so that a few of its threads record when they reach each line and each wait.
///
/// Each recorded block owns `block_words` words of 64 bits, which its tracks share equally. A track starts with
///
///     0, 1   the GPU's timer when it began and ended, in nanoseconds
///     2      the SM's clock when it began (low half) and ended
///     3      the block's number and its SM
///     4      the number of records, with bit 31 set if some had no room, and the request's tag plus one
///
/// and each further word is a record: the SM's clock, and one more than the number of the span that begins then.
///
/// Records that always follow each other are a run. Its first one takes room for all, and names its span. The others
/// cost only a reading and a store: they leave their high halves zero, and their spans have the next numbers.
/// Recording takes no branch and no call, since either would make ptxas serialise the wgmmas around it.
namespace tileweave::lower {

inline constexpr int kTrackHeaderWords = 5;

struct TimelineRequest {
  int blocks = 0;  // How many to record, spread evenly over the grid.
  int block_words = 0;
  int tag = 0;  // Tells the reader which variant of the code has run.
};

/// What a thread does from one record to the next.
///
/// ptxas interleaves consecutive lines of arithmetic on registers, so that they keep several units busy, but moves
/// nothing across a reading of the clock. Such lines are therefore one span, whose time they share by their operations.
struct Span {
  struct Line {
    Location at;
    int64_t operations = 0;  // Of each thread, if the line is such arithmetic.
    bool operator==(const Line&) const = default;
  };
  std::vector<Line> lines;
  std::string waits_for;  // Empty if it works.
  bool operator==(const Span&) const = default;
};

/// One thread that records, on behalf of its neighbours.
struct Track {
  std::string role;
  int thread = 0;
};

struct TimelineLayout {
  Location at;
  std::vector<Span> spans;
  std::vector<Track> tracks;
  bool waits_for_flags = false;  // Then the kernel may not end if it is simply run again.
};

class TimelineRecorder {
 public:
  /// `buffer` is a handle to the records of all kernels of the function, of which this is number `kernel`.
  TimelineRecorder(const analysis::CompilationUnit& unit, TimelineRequest request, ir::Var buffer, int kernel);

  /// The code of one role, as `ir::Roles` numbers them, with its records.
  ir::Block instrument(const ir::Block& code, int role);
  const TimelineLayout& layout() const { return layout_; }

 private:
  using Run = std::vector<std::pair<size_t, Span>>;  // Each with the position of the statement that begins it.

  void add_users_tracks(const ir::Block& code);
  /// `current` is the span that the threads are in, where that is known.
  ir::Block with_marks(const ir::Block& block, std::optional<Span>& current);
  void mark(const Run& run, ir::Block& block);
  ir::Stmt close() const;
  bool is_brief(const ir::Stmt& stmt) const;
  int track_words() const;

  const analysis::CompilationUnit& unit_;
  TimelineRequest request_;
  ir::Var buffer_;
  int kernel_;
  ir::Buffer cursor_;  // The next word of the thread's track, if it has one, and the end of that while it records.
  int users_tracks_ = 0;
  int64_t largest_fragment_ = 0;
  TimelineLayout layout_;
};

}  // namespace tileweave::lower
