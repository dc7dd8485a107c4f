#include "frontend/ops/row_copy.h"

#include "frontend/ops/manual.h"
#include "ir/row_copy.h"
#include "ir/scalar.h"

namespace tileweave::frontend {

void copy_rows(Builder& b, const Buffer& tensor, const Buffer& tile, const Expr& column, const std::vector<Expr>& rows,
               const std::optional<Operand>& barrier) {
  const char* name = barrier ? "T.tma_gather4" : "T.tma_scatter4";
  b.current_kernel(name);
  if (tensor->scope != Scope::Global || tensor->rank() != 2)
    throw b.error("{} needs a matrix in global memory, which `{}` is not", name, tensor->name);
  if (tile->scope != Scope::Shared || tile->view_of || tile->rank() != 2 ||
      !is_int(tile->shape[0], TmaRowCopy::kRows) || tile->dtype != tensor->dtype) {
    throw b.error("{} needs a shared buffer of 4 rows of {}, which `{}` is not", name, tensor->dtype, tile->name);
  }
  if (rows.size() != TmaRowCopy::kRows) throw b.error("{} takes 4 rows, not {}", name, rows.size());
  // What does not fit is outside the tensor, and must stay there.
  const auto coordinate = [](const Expr& value) {
    const Expr index = scalar::index(value, "a coordinate");
    return cast(kInt32, index->type == kInt64 ? max(min(index, INT32_MAX), INT32_MIN) : index);
  };
  TmaRowCopy op{tensor, tile, coordinate(column)};
  for (const Expr& row : rows) op.rows.push_back(coordinate(row));
  if (barrier) op.barrier = one_mbarrier(b, *barrier);
  b.emit(std::move(op));
}

}  // namespace tileweave::frontend
