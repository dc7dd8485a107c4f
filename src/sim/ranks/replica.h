#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "sim/ranks/common_memory.h"
#include "sim/ranks/journal.h"

namespace tileweave::sim {

/// Keeps the `CommonMemory` of this process in step with those of the processes that simulate the other ranks.
///
/// The processes take turns, which makes their atomics atomic. A turn begins by replaying what the others have done
/// since the last, and ends by writing to a journal what it has done itself: the work that began, its accesses to the
/// heaps, and what it released at flags and under topics. So every process sees all these in one order, and has the
/// timeline, the shadow and the releases that a single simulator would have.
///
/// A race is found by the process that makes the later access. It needs only its own clock for that, so the clocks of
/// accesses are not written down, and a replayed access is recorded without being checked again.
class Replica {
 public:
  /// Unless `shares_history`, the processes only take turns. All must agree on it.
  Replica(CommonMemory& common, const std::string& journal_path, int process, int processes, bool shares_history)
      : common_(common), journal_(journal_path, process, processes), shares_history_(shares_history) {}

  /// Runs `action` in a turn of its own. It returns whether any kernel or copy got further, and so does this for all
  /// processes since the last turn.
  bool take_turn(const std::function<bool()>& action);

 private:
  class Reader;
  class Writer;

  void publish(bool got_further);
  void write_work(Writer& entry, const CommonMemory::News::Work& work) const;
  void write_use(Writer& entry, CommonMemory::News::Use use);
  bool is_repeated_poll(const CommonMemory::News::Use& use);

  /// Returns whether the entry's process got further.
  bool replay(Reader entry);
  void replay_work(Reader& entry);
  void replay_site(Reader& entry);
  void replay_use(Reader& entry);
  void replay_flag(Reader& entry);

  CommonMemory::Author& author_of(uint32_t cluster) const;

  CommonMemory& common_;
  Journal journal_;
  bool shares_history_;
  // What has been written since work last began.
  std::set<std::pair<const Launch*, uint32_t>> sites_;
  std::map<std::tuple<uint32_t, Party, uint32_t, uint64_t, uint64_t>, uint32_t> poll_times_;
};

}  // namespace tileweave::sim
