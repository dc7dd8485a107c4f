#pragma once

#include <functional>

#include "ir/expr.h"

namespace tileweave::ir {

/// Beyond the sum of a few int32 values: only a product gets this far.
inline constexpr int64_t kFar = int64_t{1} << 34;

/// Whether `expr` is int32 arithmetic, which means the same in a wider type until it overflows.
bool is_widenable(const Expr& expr);

/// The int32 or int64 `expr` as an int64, with its arithmetic done in that type. Where `given` returns something for a
/// part, that stands for it.
Expr widened(const Expr& expr, const std::function<Expr(const Expr&)>& given = {});

}  // namespace tileweave::ir
