#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "runtime/stream_mark.h"

namespace tileweave::runtime {

/// Has calls run one after another on a device, in the order in which they are made, from any threads and streams.
class Turns {
 public:
  using MakeMark = std::function<std::unique_ptr<StreamMark>()>;

  /// `queue` puts the work of one call on `stream`. `make_mark` is asked once for each device, and may give null if
  /// calls on that device are over when they return.
  void take(const std::shared_ptr<Device>& device, Stream stream, const MakeMark& make_mark,
            const std::function<void()>& queue);

 private:
  std::mutex mutex_;
  std::weak_ptr<Device> device_;  // Simulators come and go.
  std::unique_ptr<StreamMark> end_of_last_;
};

}  // namespace tileweave::runtime
