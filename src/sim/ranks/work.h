#pragma once

#include <memory>
#include <string>

#include "sim/loader.h"
#include "sim/ranks/common_memory.h"
#include "sim/ranks/flag_use.h"

/// What a simulated stream holds.
namespace tileweave::sim {

/// Where a piece of work stands in its stream, and what is known to come before it.
struct WorkStart {
  CommonMemory& common;
  int rank;
  Party stream;
  uint32_t position;
  Knowledge known;
};

class Work {
 public:
  enum class Step : uint8_t {
    Changed,  // It did something that waiting work could notice.
    Busy,
    Waiting,  // It only looked at what it waits for, but may yet stop looking.
    Stuck,    // It goes on only if other work changes something.
    Done,
  };

  virtual ~Work() = default;
  virtual void start(const WorkStart& start) = 0;
  virtual Step step() = 0;
  /// Other work has changed something.
  virtual void wake() {}
  /// When it is done: what it has learnt of other work.
  virtual Knowledge learnt() const { return nullptr; }
  /// When it is stuck: lines that say what it waits for, each after a line break.
  virtual std::string complaint() const { return {}; }
};

/// What the kernel prints, and its warnings, are added to `output`. Throws if the GPU would refuse the launch.
std::unique_ptr<Work> make_kernel_work(std::shared_ptr<const LoadedModule> module,
                                       const runtime::LaunchRequest& request, const Options& options,
                                       const CommonMemory& common, Launch::Output& output);

/// `site` is the user's line.
std::unique_ptr<Work> make_copy_work(void* to, const void* from, size_t bytes, const std::string& site,
                                     const Options& options);
/// A store has release order, and a wait acquire order.
std::unique_ptr<Work> make_flag_work(FlagUse use, void* flag, int bytes, uint64_t value, const std::string& site,
                                     const Options& options);

}  // namespace tileweave::sim
