#include "ir/row_copy.h"

#include "nvidia/lower/manual.h"
#include "nvidia/lower/operations.h"
#include "nvidia/lower/tcgen05.h"

namespace tileweave::lower {
namespace {

constexpr const char* kGather = R"(TW_INLINE void gather_rows(unsigned to, const TensorMap& map, int column,
                           int r0, int r1, int r2, int r3, unsigned barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];"
               ::"r"(to), "l"(&map), "r"(column), "r"(r0), "r"(r1), "r"(r2), "r"(r3), "r"(barrier) : "memory");
})";

constexpr const char* kScatter = R"(TW_INLINE void scatter_rows(unsigned from, const TensorMap& map, int column,
                            int r0, int r1, int r2, int r3) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];"
               ::"r"(from), "l"(&map), "r"(column), "r"(r0), "r"(r1), "r"(r2), "r"(r3) : "memory");
})";

}  // namespace

std::optional<Block> lower_row_copy(const Stmt& stmt, Context& context) {
  const auto* op = stmt.as<ir::TmaRowCopy>();
  if (op == nullptr) return std::nullopt;
  const ir::Var map = context.tensor_map(op->tensor, op->tile, {1, op->tile->shape[1]->int_value});
  std::vector<Expr> args{shared_address(op->tile, {0, 0}), map, column_in_map(op->column, op->tile)};
  args.insert(args.end(), op->rows.begin(), op->rows.end());
  if (!op->barrier) return Block{invoke(stmt.location(), "scatter_rows", kScatter, std::move(args))};
  args.push_back(shared_address_of(op->barrier));
  return Block{invoke(stmt.location(), "gather_rows", kGather, std::move(args))};
}

}  // namespace tileweave::lower
