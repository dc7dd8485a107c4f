#include "ir/async_ops.h"

namespace tileweave::ir {

void AsyncCopyWait::fields(Fields& f) {
  f.data("pending", pending);
  f.buffers("filled", filled);
}

void AsyncCopyWait::effects(Effects& e) const {
  for (const Buffer& buffer : filled) e.end_write(buffer);
}

}  // namespace tileweave::ir
