#pragma once

#include "arith/facts.h"
#include "ir/expr.h"

/// Arithmetic on 16-bit floats takes one instruction for two of them. So does making them from small integers, which is
/// most of the work of unpacking quantised weights: the integers go into the low bits of a float that is large enough
/// to count in ones, and that float is subtracted.
namespace tileweave::lower {

/// Whether `value` is such arithmetic, on at least one such integer.
bool unpacks_integers(const ir::Expr& value, const arith::Facts& facts);

/// A vector of what `value` is in the lanes `first` and `first + 1`.
ir::Expr as_pair(const ir::Expr& value, const ir::Var& lane, const ir::Expr& first, const arith::Facts& facts);

}  // namespace tileweave::lower
