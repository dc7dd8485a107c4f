#pragma once

#include "frontend/ops/access.h"
#include "ir/thread_ops.h"

/// What one thread asks of memory with one instruction: `T.ldg128` and its kin, and prefetches.
///
/// An access starts at the operand's first element, which must be aligned to its size, and may run on into later rows.
/// It is recorded as that promise and a vectorised loop, so it has the guards, barriers and layouts of any other.
namespace tileweave::frontend {

struct WideAccess {
  Scope scope = Scope::Global;  // Where the operand must be.
  int bits = 32;
  Expr predicate;  // Optional. Where it is false, a load gives zero and a store does nothing.
};

/// Gives a uint32, or a vector of them.
Expr load_wide(Builder& b, const Operand& source, const WideAccess& access);
/// Stores the bits of `value`. An integer that is narrower than 32 bits, or a constant one, is converted to a word.
void store_wide(Builder& b, const Operand& target, const Expr& value, const WideAccess& access);

/// Does nothing for a local array, which is in registers.
void prefetch(Builder& b, const Operand& element, Prefetch::Cache cache);

}  // namespace tileweave::frontend
