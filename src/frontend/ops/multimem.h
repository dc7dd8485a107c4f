#pragma once

#include <optional>

#include "frontend/ops/access.h"
#include "ir/tile_ops.h"

/// The `T.multimem_*` calls; see ir/multimem_ops.h. Operands pair up as those of a copy do.
namespace tileweave::frontend {

/// Folds all copies of `src` into the fragment `dst`.
void multimem_load_reduce(Builder& b, const Operand& src, const Operand& dst, Combiner combiner);
/// Stores the fragment `src` to all copies of `dst`, or combines it into them.
void multimem_store(Builder& b, const Operand& src, const Operand& dst, std::optional<Combiner> combiner);
/// The same from shared memory, which must stay as it is until a wait for TMA stores.
void multimem_bulk_store(Builder& b, const Operand& src, const Operand& dst, std::optional<Combiner> combiner);
/// Each thread stores or adds `value` to all copies of `flag`, and releases at system scope.
void multimem_signal(Builder& b, const Operand& flag, const Expr& value, bool adds);

}  // namespace tileweave::frontend
