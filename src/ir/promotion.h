#pragma once

#include "ir/expr.h"

/// The types in which the language's operations compute. `promote`, in ir/scalar.h, goes by types alone; these rules
/// also look at the operands, so that converting one never changes the result.
namespace tileweave::ir::scalar {

/// The type of `a op b`, or of the operands if `op` compares them. `Select` stands for a choice between the two.
DType result_type(Op op, const Expr& a, const Expr& b);

/// `type`, or float32 if it is a narrower float that may not hold the integer `operand`.
DType holding(DType type, const Expr& operand);

/// Whether `value` is a constant, or a vector with the same constant in every lane.
bool is_literal(const Expr& value);
bool may_be_negative(const Expr& value);
/// Whether `value` is a sum of 32-bit integers, so that more can be added to it in 64 bits without overflow.
bool is_narrow(const Expr& value);

}  // namespace tileweave::ir::scalar
