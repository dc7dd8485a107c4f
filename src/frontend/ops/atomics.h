#pragma once

#include "frontend/ops/access.h"
#include "ir/thread_ops.h"

/// Atomic operations on elements and tiles. Values are converted to the destination's type.
namespace tileweave::frontend {

struct AtomicOptions {
  MemoryOrder order = MemoryOrder::Relaxed;
  bool return_previous = false;
};

/// On an element, each thread's own operation; on a tile, one for each element. Gives the old value if asked to.
Expr atomic(Builder& b, Atomic::Kind kind, const Operand& dst, const Expr& value, const AtomicOptions& options = {});
/// One operation for each pair of elements that a copy would pair.
void tile_atomic(Builder& b, Atomic::Kind kind, const Operand& dst, const Operand& values,
                 const AtomicOptions& options = {});
/// Adds `lanes` adjacent elements. `value` is a vector, or the load of the first element.
Expr atomic_add_run(Builder& b, const Operand& dst, const Expr& value, int lanes, bool return_previous);
/// Stores `value` in an element, or only if that has the bits of `expected`, which is optional. Gives the old value.
Expr atomic_exchange(Builder& b, const Operand& dst, const Expr& expected, const Expr& value, MemoryOrder order);
Expr atomic_load(Builder& b, const Operand& src, MemoryOrder order);

}  // namespace tileweave::frontend
