#include <algorithm>
#include <bit>

#include "ir/control.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/operations.h"
#include "nvidia/lower/tcgen05.h"
#include "nvidia/ops/cell_ops.h"

namespace tileweave::lower {
namespace {

using nvidia::GemmTiling;
using nvidia::kBandRows;

constexpr const char* kLoad = R"(TW_INLINE void {}(void* values, unsigned address) {{
  {}* v = ({}*)values;
  asm volatile("tcgen05.ld.sync.aligned.16x256b.x{}.b32 {{{}}}, [%{}];" : {} : "r"(address) : "memory");
}})";

constexpr const char* kStore = R"(TW_INLINE void {}(const void* values, unsigned address) {{
  const unsigned* v = (const unsigned*)values;
  asm volatile("tcgen05.st.sync.aligned.16x128b.x{}.b32 [%{}], {{{}}};" :: {}, "r"(address) : "memory");
}})";

Expr team_of(const GemmTiling& tiling, const Context& context) {
  return (Expr(context.warp) - tiling.threads.begin / layout::kWarpSize) / 4;
}

/// Calls `move(word, count, address)` for the pieces of a thread's words. Each row of the matrix has `row_cells` cells,
/// of which this thread's team holds `team_cells`, from `first` on.
Block in_pieces(const GemmTiling& tiling, const Expr& first, int64_t row_cells, int64_t team_cells,
                const Context& context, const std::function<Block(int64_t, int64_t, const Expr&)>& move) {
  const int64_t bands = tiling.team_rows() / kBandRows, bands_of_step = tiling.step_m / kBandRows;
  const int64_t words = team_cells / 2;  // Of a band: its 16 rows in a warp have 32 threads.
  Block block;
  for (int64_t own = 0; own < bands; ++own) {
    const Expr band = team_of(tiling, context) % tiling.teams_m * bands + own;
    const Expr lane = Expr(context.warp) % 4 * layout::kWarpSize + band % bands_of_step * 16;
    const Expr start = first + lane * ir::kTensorMemoryLaneStride + band / bands_of_step * row_cells;
    for (int64_t word = 0, count = 0; word < words; word += count) {
      count = std::min(most_cells_moved(context), static_cast<int>(std::bit_floor<uint64_t>(words - word)));
      append(block, move(own * words + word, count, start + 2 * word));
    }
  }
  return block;
}

Block lower_store(const nvidia::CellStore& op, const Location& at, Context& context) {
  Block block;
  const Buffer words = pack_into_words(context.registers_of(op.fragment), at, block);
  const int64_t cells = nvidia::cells_of_operand_row(op.tiling);
  block.push_back(tensor_fence(at, true));
  append(block, in_pieces(op.tiling, op.cells.address, cells, cells, context,
                          [&](int64_t word, int64_t count, const Expr& address) {
                            const std::string name = format("store_operand_{}", count);
                            return Block{invoke(at, name,
                                                format(kStore, name, count / 2, count, operand_list(0, count),
                                                       operand_bindings("r", "v", count)),
                                                {address_of(words, {word}), address})};
                          }));
  append(block, {await_cells(at, true), tensor_fence(at, false)});
  // Teams side by side hold the same rows.
  return op.tiling.teams_n == 1 ? block : Block{{at, ir::If{team_of(op.tiling, context) < op.tiling.teams_m, block}}};
}

/// Integers wrap, as they do on tensor cores.
Expr sum_of(const Expr& a, const Expr& b) {
  return a->type.is_float() ? a + b : cast(a->type, cast(kUInt32, a) + cast(kUInt32, b));
}

Stmt load_sums(const Buffer& values, int64_t word, int64_t count, const Expr& address, const Location& at) {
  const bool is_float = values->dtype.is_float();
  const std::string name = format("load_{}_sums_{}", is_float ? "float" : "int", count);
  const char* type = is_float ? "float" : "int";
  return invoke(at, name,
                format(kLoad, name, type, type, count / 4, operand_list(0, count), count,
                       operand_bindings(is_float ? "=f" : "=r", "v", count)),
                {address_of(values, {word}), address});
}

Block lower_load(const nvidia::CellLoad& op, const Location& at, Context& context) {
  const GemmTiling& tiling = op.tiling;
  const Buffer& registers = context.registers_of(op.fragment);
  const Expr first = op.cells.address + team_of(tiling, context) / tiling.teams_m * tiling.team_columns();
  Block block{tensor_fence(at, true)};
  append(block,
         in_pieces(tiling, first, tiling.n, tiling.team_columns(), context,
                   [&](int64_t word, int64_t count, const Expr& address) {
                     if (!op.adds) return Block{load_sums(registers, word, count, address, at)};
                     const Buffer sums = ir::make_on_chip_buffer(registers->name + "_sums", registers->dtype,
                                                                 Scope::Local, {count}, at);
                     Block piece{load_sums(sums, 0, count, address, at), await_cells(at, false)};
                     append(piece, unrolled(at, "word", count, [&](const Expr& own) {
                              return Block{{at, ir::Store{registers,
                                                          {own + word},
                                                          sum_of(load(registers, {own + word}), load(sums, {own}))}}};
                            }));
                     return piece;
                   }));
  if (!op.adds) block.push_back(await_cells(at, false));
  block.push_back(tensor_fence(at, false));
  return is_int(op.when, 1) ? block : Block{{at, ir::If{op.when, block}}};
}

Block lower_gemm(const nvidia::CellGemm& op, const Location& at, const Site& site, const Context& context) {
  const GemmTiling& tiling = op.tiling;
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const Block issue = issue_gemm({.a = op.a,
                                  .b = op.b,
                                  .a_address = op.a_cells.address,
                                  .c_address = op.sums.address,
                                  .a_stride = narrow(nvidia::cells_of_operand_row(tiling)),
                                  .c_stride = narrow(tiling.n),
                                  .a_type = op.a_type,
                                  .transpose_a = op.transpose_a,
                                  .transpose_b = op.transpose_b,
                                  .m = narrow(tiling.m),
                                  .n = narrow(tiling.n),
                                  .k = narrow(tiling.k),
                                  .step_m = narrow(tiling.step_m),
                                  .step_n = narrow(tiling.step_n),
                                  .clear = op.clear,
                                  .paired = op.paired},
                                 at, context);
  return op.by_issuer ? issue : Block{{at, ir::If{equals(site.thread, site.threads.begin), issue}}};
}

Block lower_wait(const nvidia::CellWait& op, const Location& at, const Site& site, const Context& context) {
  const Region barrier = Region::element(op.barrier, {0});
  const Expr parity = load(op.parity, {});
  return {{at, ir::If{equals(site.thread, site.threads.begin),
                      {commit_gemms(shared_address_of(barrier), false, false, at)}}},
          lower_mbarrier_op({ir::MbarrierOp::Kind::Wait, barrier, parity}, at, context.target),
          {at, ir::Store{op.parity, {}, parity ^ 1}}};
}

}  // namespace

std::optional<Block> lower_cell_op(const Stmt& stmt, const Site& site, Context& context) {
  const Location& at = stmt.location();
  if (const auto* op = stmt.as<nvidia::CellStore>()) return lower_store(*op, at, context);
  if (const auto* op = stmt.as<nvidia::CellGemm>()) return lower_gemm(*op, at, site, context);
  if (const auto* op = stmt.as<nvidia::CellWait>()) return lower_wait(*op, at, site, context);
  if (const auto* op = stmt.as<nvidia::CellLoad>()) return lower_load(*op, at, context);
  return std::nullopt;
}

}  // namespace tileweave::lower
