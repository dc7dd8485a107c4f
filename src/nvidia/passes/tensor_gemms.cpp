#include "nvidia/passes/tensor_gemms.h"

#include "analysis/liveness.h"
#include "nvidia/ops/gemm_tiling.h"

namespace tileweave::nvidia {
namespace {

using ir::Region;

constexpr int kMostColumns = 256;

void check_types(const ir::AsyncGemm& op, const Location& at, const target::Target& target) {
  const DType a = op.gemm.a.buffer->dtype, b = op.gemm.b.buffer->dtype, c = op.gemm.c.buffer->dtype;
  const auto is_known = [](DType type) {
    return type.is_unpacked() || (!operand_type_name(type).empty() && type != kFloat64);
  };
  const bool has_half_sums = c == kFloat16 && (a == kFloat16 || a.is_byte_float()) && !op.a_factors;
  if (!is_known(a) || !is_known(b) || (c != (a.is_int() ? kInt32 : kFloat32) && !has_half_sums) ||
      op.gemm.is_sparse()) {
    throw CompileError(at, "a gemm in tensor memory cannot multiply {}{} by {} into {}",
                       op.gemm.is_sparse() ? "sparse " : "", a, b, c)
        .help("{}", a.scalar == Scalar::Float4E2M1
                        ? "allocate the tiles as T.float4_e2m1_unpacked"
                        : "it takes floats of up to 32 bits into float32, and 8-bit integers into int32");
  }
  if (a.is_int() && !target.has.tcgen05_integers)
    throw CompileError(at, "{} cannot multiply integers in tensor memory", target.arch);
  if (op.a_factors && !a.is_byte_float())
    throw CompileError(at, "block scales are for floats of up to 8 bits, not {}", a);
}

/// Makes sure that a descriptor can describe each `lines` by `depth` of the operand.
void lay_out_operand(const Region& operand, bool k_is_last, int lines, int depth, const Location& at,
                     const analysis::Site& site, analysis::CompilationUnit& unit) {
  const ir::Buffer& buffer = operand.buffer;
  const int rank = buffer->rank();
  if (buffer->scope != ir::Scope::Shared)
    throw CompileError(at, "a gemm in tensor memory cannot read `{}` from registers", buffer->name)
        .help("copy it to shared memory");
  const auto swizzled = layout::MemoryLayout::swizzled(buffer);
  if (swizzled && !analysis::exposed_buffers(unit.kernel.body).contains(storage_of(buffer)))
    unit.shared_layouts.emplace(buffer, *swizzled);
  const layout::MemoryLayout layout = unit.memory_layout(buffer);
  if (layout.swizzle_bytes() == 0 || operand.axes != std::vector{rank - 2, rank - 1}) {
    throw CompileError(at, "a gemm in tensor memory needs `{}` swizzled along its last two axes", buffer->name)
        .help(
            "give it a multiple of 8 rows, each a multiple of 32 bytes, and take neither a view of it nor its address");
  }
  if (!k_is_last && buffer->dtype.bits() == 32) {
    throw CompileError(at, "K must be the last axis of `{}`, since it is {}", buffer->name, buffer->dtype)
        .help("store A as M x K, and B as N x K with transpose_B=True");
  }
  if (!k_is_last && buffer->dtype.is_unpacked() && lines % kUnpackedRow != 0) {
    throw CompileError(
        at,
        "K is not the last axis of the unpacked `{}`, so each step must take a multiple of {} of its columns, not {}",
        buffer->name, kUnpackedRow, lines);
  }
  const int64_t panel = layout.panel_width();
  const int64_t columns = k_is_last ? depth : lines < panel && panel % lines == 0 ? lines : panel;
  const bool is_one_step = is_int(operand.extents[rank - 1], lines);
  if (site.facts.divides(8, operand.origin[rank - 2]) && site.facts.divides(columns, operand.origin[rank - 1]) &&
      (k_is_last || is_one_step || lines % columns == 0)) {
    return;
  }
  throw CompileError(at, "each step of the gemm must start at a multiple of 8 rows and {} columns of `{}`", columns,
                     buffer->name);
}

int columns_of_step(const ir::AsyncGemm& op, int fold, const Location& at) {
  const DType type = op.gemm.b.buffer->dtype;
  const auto n = static_cast<int>(op.gemm.c.tile_shape()[1]->int_value);
  const bool doubles = type.is_int() || (type.bits() == 8 && !op.gemm.transpose_b);
  const int granule = (op.paired ? 16 : 8) * (doubles ? 2 : 1);
  if (n % granule != 0) throw CompileError(at, "the tile's N is {}, and must be a multiple of {}", n, granule);
  if (fold != 0 && fold % granule == 0 && fold <= kMostColumns && (!op.paired || n == fold)) return fold;
  if (fold != 0 && n <= kMostColumns)
    throw CompileError(at, "the tile's N is {}, and a pair's gemms into the 64 rows of `{}` must all have {}", n,
                       op.gemm.c.buffer->name, fold);
  if (n > kMostColumns && (op.paired || op.a_factors))
    throw CompileError(at, "the tile's N is {}, and a pair or block scales allow {}", n, kMostColumns);
  int step = kMostColumns;
  while (n % step != 0) step -= granule;
  return step;
}

}  // namespace

ir::TensorMemoryGemm place_gemm(const ir::AsyncGemm& op, const Location& at, const analysis::Site& site,
                                const TensorTiles& tiles, analysis::CompilationUnit& unit, const target::Target& target,
                                ir::Block& checks) {
  const ir::Gemm& gemm = op.gemm;
  const TensorCells c = tiles.locate(gemm.c, at, site, checks);
  check_types(op, at, target);
  const int depth = kInstructionDepthBytes * 8 / gemm.a.buffer->dtype.bits();
  if (gemm.k() % depth != 0)
    throw CompileError(at, "the tile's K is {}, and must be a multiple of {}", gemm.k(), depth);
  if (const int least = op.a_factors ? ir::kTensorMemoryLanes : op.paired ? 64 : 0; c.tile_rows < least) {
    throw CompileError(at, "{} a multiple of {} rows in `{}`", op.a_factors ? "block scales need" : "a pair needs",
                       least, gemm.c.buffer->name);
  }
  ir::TensorMemoryGemm placed{.a = gemm.a,
                              .b = gemm.b,
                              .c = Region::whole(c.token),
                              .c_address = c.address,
                              .c_stride = c.tile_stride,
                              .a_type = gemm.a.buffer->dtype,
                              .half_result = c.is_padded,
                              .transpose_a = gemm.transpose_a,
                              .transpose_b = gemm.transpose_b,
                              .m = c.tiles * c.tile_rows,
                              .n = c.cells,
                              .k = static_cast<int>(gemm.k()),
                              .step_m = c.tile_rows,
                              .step_n = columns_of_step(op, c.fold, at),
                              .clear = gemm.clear,
                              .paired = op.paired,
                              .steps = op.steps,
                              .folds = c.folds()};
  if (tiles.holds(gemm.b.buffer))
    throw CompileError(at, "B must be in shared memory, and `{}` is not", gemm.b.buffer->name);
  lay_out_operand(gemm.b, gemm.transpose_b, placed.step_n / (op.paired ? 2 : 1), depth, at, site, unit);
  if (tiles.holds(gemm.a.buffer)) {
    const TensorCells a = tiles.locate(gemm.a, at, site, checks);
    if (a.is_padded)
      throw CompileError(at, "`{}` holds the sums of a gemm, so it cannot be an operand", gemm.a.buffer->name)
          .help("copy it to another tile");
    if (gemm.transpose_a)
      throw CompileError(at, "`{}` is in tensor memory, so it cannot be transposed", gemm.a.buffer->name);
    if (a.fold != 0 || c.fold != 0) {
      throw CompileError(at, "A can be in tensor memory only with a multiple of {} rows", op.paired ? 128 : 64)
          .help("copy `{}` to shared memory", gemm.a.buffer->name);
    }
    if (a.tile_rows != c.tile_rows)
      throw CompileError(at, "of `{}` and `{}`, only one has a multiple of 128 rows", gemm.a.buffer->name,
                         gemm.c.buffer->name);
    if (!site.facts.proves(equals(a.first_lane, c.first_lane)))
      throw CompileError(at, "`{}` and `{}` must be in the same lanes of tensor memory", gemm.a, gemm.c);
    placed.a = Region::whole(a.token);
    placed.a_address = a.address;
    placed.a_stride = a.tile_stride;
  } else {
    lay_out_operand(gemm.a, !gemm.transpose_a, placed.step_m, depth, at, site, unit);
  }
  if (!op.a_factors) return placed;
  for (const auto& [factors, lines, granularity] :
       {std::tuple(op.a_factors, placed.m, op.steps.a_granularity), {op.b_factors, placed.n, op.steps.b_granularity}}) {
    const TensorCells cells = tiles.locate(factors, at, site, checks);
    const int needed = (lines + ir::kFactorChunkWords - 1) / ir::kFactorChunkWords * ir::kFactorChunkColumns;
    if (cells.cells < needed || cells.tile_rows != ir::kTensorMemoryLanes)
      throw CompileError(at, "the block scales of {} lines need 128 rows of {} words, which `{}` lacks", lines, needed,
                         factors);
    if (granularity <= 0 || granularity % depth != 0)
      throw CompileError(at, "a block scale covers a multiple of {} elements, not {}", depth, granularity);
    placed.factor_tokens.push_back(cells.token);
    placed.factor_addresses.push_back(cells.address);
  }
  if (site.facts.divides(depth, op.steps.first)) return placed;
  throw CompileError(at, "k_start is `{}`, which is not known to be a multiple of {}", op.steps.first, depth);
}

}  // namespace tileweave::nvidia
