#include "ir/async_ops.h"

namespace tileweave::ir {

void AsyncCopyWait::fields(Fields& f) {
  f.data("pending", pending);
  f.buffers("filled", filled);
  f.data("spares_last_slot", spares_last_slot);
}

void AsyncCopyWait::effects(Effects& e) const {
  for (const Buffer& buffer : filled) e.end_write(buffer);
}

}  // namespace tileweave::ir
