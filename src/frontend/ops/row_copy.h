#pragma once

#include "frontend/ops/access.h"

namespace tileweave::frontend {

/// `T.tma_gather4` if there is a `barrier`, and otherwise `T.tma_scatter4`. See ir/row_copy.h.
void copy_rows(Builder& b, const Buffer& tensor, const Buffer& tile, const Expr& column, const std::vector<Expr>& rows,
               const std::optional<Operand>& barrier);

}  // namespace tileweave::frontend
