#pragma once

#include <optional>

#include "ir/tile_ops.h"
#include "layout/layout_text.h"
#include "support/remarks.h"
#include "target/target.h"

namespace tileweave::nvidia {

/// Every tensor-core instruction takes this many bytes of a row of A. Doubles go two instructions deep, and so lie like
/// tf32.
inline constexpr int kInstructionDepthBytes = 32;
/// The rows that a warpgroup holds with two registers of each thread.
inline constexpr int64_t kBandRows = 64;

/// How tensor cores carry out one gemm.
///
/// The threads form teams: warps for `mma.sync`, warpgroups for wgmma. Each of `teams_m` x `teams_n` teams computes one
/// contiguous block of the result, in steps of one instruction's shape. Any further teams repeat their work.
///
/// With tcgen05 one thread issues all the steps, and warpgroups only share out the result. Each takes *bands* of 64
/// rows, 16 for each warp. A warp reaches a quarter of a step's rows, so a step of 128 is two bands that interleave.
struct GemmTiling {
  enum class Instruction : uint8_t { MmaSync, Wgmma, Tcgen05 };

  Instruction instruction = Instruction::MmaSync;
  layout::ThreadRange threads;
  int64_t m = 0, n = 0, k = 0;
  int64_t step_m = 0, step_n = 0, step_k = 0;
  int64_t teams_m = 1, teams_n = 1;
  bool sparse = false;  // A holds half of `k`, and of each step.

  bool is_wgmma() const { return instruction == Instruction::Wgmma; }
  bool is_tcgen05() const { return instruction == Instruction::Tcgen05; }
  int team_size() const { return instruction == Instruction::MmaSync ? layout::kWarpSize : layout::kWarpgroupSize; }
  int64_t team_rows() const { return m / teams_m; }
  int64_t team_columns() const { return n / teams_n; }
  int64_t a_step() const { return sparse ? step_k / 2 : step_k; }
  /// The instructions that one team issues, or with tcgen05 the one thread.
  int64_t steps() const;
  std::string_view mnemonic() const;

  /// The registers that one instruction takes are consecutive in each of these. Operands are in storage order.
  layout::RegisterLayout accumulator_layout() const;
  layout::RegisterLayout a_layout(bool transposed) const;
  layout::RegisterLayout b_layout(bool transposed) const;

  void fields(ir::Fields& f);
};

/// The assembler refuses a wgmma unless each thread is launched with this many registers, whatever it acquires later.
int64_t least_registers(const GemmTiling& tiling);

/// Each fails if the instruction does not fit the gemm's types and shape. Neither looks at where the operands lie.
/// `registers` is what each thread is sure to be launched with.
std::optional<GemmTiling> tile_for_wgmma(const ir::Gemm& gemm, layout::ThreadRange threads,
                                         const target::Target& target, int64_t registers, const Refusal& refuse = {});
std::optional<GemmTiling> tile_for_tcgen05(const ir::Gemm& gemm, layout::ThreadRange threads,
                                           const target::Target& target, const Refusal& refuse = {});
std::optional<GemmTiling> tile_for_mma_sync(const ir::Gemm& gemm, layout::ThreadRange threads,
                                            const target::Target& target, const Refusal& refuse = {});

/// What tensor-core instructions call an operand type, or nothing if they do not take it.
std::string_view operand_type_name(DType type);
std::string_view accumulator_type_name(DType type);
/// For a narrow type that some tensor cores lack: one that all have, and that holds each of its values.
std::optional<DType> wider_operand_type(DType type);

struct MatrixAxes {
  int row = 0, column = 0;
};

/// The axes, if any, along which each warp holds 8 x 8 blocks the way an accumulator holds its rows and columns.
std::optional<MatrixAxes> matrix_axes(const layout::RegisterLayout& layout);
/// Whether those are the last two, in order.
bool is_accumulator_like(const layout::RegisterLayout& layout);

std::string to_text(const GemmTiling& tiling);

}  // namespace tileweave::nvidia
