#pragma once

#include "frontend/linear.h"

/// An index that is provably negative counts from the end of its axis, and any other that is negative is out of range.
/// These are the two cases that one subscript cannot settle alone.
namespace tileweave::frontend {

/// Lane `lane` of the vector `index`. In a ramp, a negative lane counts from the end whether or not that is provable.
ir::Expr index_in_lane(const LinearFacts& facts, const ir::Expr& index, int lane, const ir::Expr& axis_length);

/// `scalar::select`, in whose arms the condition may prove an index negative.
ir::Expr select_with_wrapping(const LinearFacts& facts, const ir::Expr& condition, const ir::Expr& then,
                              const ir::Expr& otherwise);

}  // namespace tileweave::frontend
