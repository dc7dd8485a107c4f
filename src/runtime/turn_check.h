#pragma once

#include <functional>
#include <memory>

#include "runtime/loaded_module.h"

namespace tileweave::runtime {

/// Stops the device if a rank's calls overlap, or come in another order than those of the other ranks.
///
/// This is for ranks that are partitions of one GPU. Graphs with event nodes do not run side by side there, so nothing
/// can make replays on two streams take turns.
class TurnCheck {
 public:
  /// Both words start at zero. `common` is the same one for all ranks.
  TurnCheck(std::shared_ptr<Device> device, uint64_t* own, uint64_t* common);

  /// `queue` puts the work of one call on `stream`.
  void around(Stream stream, const std::function<void()>& queue);

  /// These go before and after a call. All ranks have the same `name` for it.
  void enter(uint32_t name, Stream stream) { step(0, name, stream); }
  void leave(uint32_t name, Stream stream) { step(1, name, stream); }

 private:
  void step(uint32_t is_inside, uint32_t name, Stream stream);

  std::shared_ptr<LoadedModule> loaded_;
  uint64_t* own_;
  uint64_t* common_;
  uint32_t captured_calls_ = 0;
};

}  // namespace tileweave::runtime
