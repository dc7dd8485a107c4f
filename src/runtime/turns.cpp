#include "runtime/turns.h"

namespace tileweave::runtime {

void Turns::take(const std::shared_ptr<Device>& device, Stream stream, const MakeMark& make_mark,
                 const std::function<void()>& queue) {
  const std::scoped_lock lock(mutex_);
  if (device_.lock() != device) {
    end_of_last_ = make_mark();
    device_ = device;
  }
  if (end_of_last_) end_of_last_->hold_back(stream);
  queue();
  if (end_of_last_) end_of_last_->set(stream);
}

}  // namespace tileweave::runtime
