#pragma once

#include "runtime/device.h"

namespace tileweave::runtime {

/// A point in the work of a stream, for which any stream of the same device can wait. The host never waits.
class StreamMark {
 public:
  virtual ~StreamMark() = default;

  /// Moves the mark to the end of what has been queued on `stream`.
  virtual void set(Stream stream) = 0;
  /// Has what is queued on `stream` from now on wait for the mark, if that has been set.
  virtual void hold_back(Stream stream) = 0;
};

}  // namespace tileweave::runtime
