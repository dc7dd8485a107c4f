#include "ir/async_ops.h"

namespace tileweave::ir {

void AsyncCopyWait::fields(Fields& f) {
  f.data("pending", pending);
  for (Buffer& buffer : filled) f.buffer("filled", buffer);
}

void AsyncCopyWait::effects(Effects& e) const {
  for (const Buffer& buffer : filled) e.end_write(buffer);
}

}  // namespace tileweave::ir
