#include "nvidia/ops/gemm_tiling.h"

#include <algorithm>
#include <tuple>

#include "support/math.h"

namespace tileweave::nvidia {

using layout::Digit;
using layout::Digits;
using layout::RegisterLayout;

namespace {

constexpr int64_t kMostStepColumns = 256;
constexpr int kLeastDepth = 8;

bool is_int8(DType type) { return type == kInt8 || type == kUInt8; }

bool types_fit(const ir::Gemm& gemm) {
  const DType a = gemm.a.buffer->dtype;
  const DType b = gemm.b.buffer->dtype;
  const DType c = gemm.c.buffer->dtype;
  if (gemm.is_scaled()) return true;  // Its verifier knows the one form that there is.
  if (operand_type_name(a).empty() || operand_type_name(b).empty()) return false;
  if (is_int8(a)) return is_int8(b) && c == kInt32;
  if (a.is_float8()) return b.is_float8() && (c == kFloat32 || c == kFloat16);
  if (a == kFloat64) return b == a && c == a && !gemm.is_sparse();
  return operand_type_name(a) == operand_type_name(b) && (c == kFloat32 || (a == kFloat16 && c == kFloat16));
}

Refused refuse_types(const ir::Gemm& gemm, const Refusal& refuse) {
  return refuse("it cannot multiply {} by {} into {} here", gemm.a.buffer->dtype, gemm.b.buffer->dtype,
                gemm.c.buffer->dtype);
}

/// Lower is better. A wgmma team reads all of its B whatever its height, so tall splits cost nothing there.
int64_t split_cost(const GemmTiling& tiling, ir::WarpPolicy policy) {
  if (policy == ir::WarpPolicy::FullCol) return -tiling.teams_n;
  if (policy == ir::WarpPolicy::FullRow || tiling.team_size() > layout::kWarpSize) return -tiling.teams_m;
  return tiling.team_rows() + tiling.team_columns();
}

/// Splits the result among as many teams as its shape allows.
std::optional<GemmTiling> with_teams(GemmTiling tiling, ir::WarpPolicy policy, const Refusal& refuse) {
  if (!tiling.threads.is_aligned_to(tiling.team_size()))
    return refuse("{} are not whole groups of {}", tiling.threads, tiling.team_size())
        .help("use a multiple of {} threads", tiling.team_size());
  for (const auto& [name, extent, step] :
       {std::tuple("M", tiling.m, tiling.step_m), {"N", tiling.n, tiling.step_n}, {"K", tiling.k, tiling.step_k}}) {
    if (extent % step != 0)
      return refuse("the tile's {} is {}, not a multiple of {}", name, extent, step)
          .help("make it {}", round_up(extent, step));
  }
  const int64_t teams = tiling.threads.count / tiling.team_size();
  std::optional<GemmTiling> best;
  for (int64_t used = teams; used > 0 && !best; --used) {
    if (teams % used != 0) continue;
    for (tiling.teams_m = used; tiling.teams_m > 0; --tiling.teams_m) {
      tiling.teams_n = used / tiling.teams_m;
      const bool fits = used % tiling.teams_m == 0 && tiling.m % (tiling.teams_m * tiling.step_m) == 0 &&
                        tiling.n % (tiling.teams_n * tiling.step_n) == 0;
      if (fits && (!best || split_cost(tiling, policy) < split_cost(*best, policy))) best = tiling;
    }
  }
  return best;
}

GemmTiling unsplit(GemmTiling::Instruction instruction, const ir::Gemm& gemm, layout::ThreadRange threads) {
  const int held = std::max(kInstructionDepthBytes * 8 / gemm.a.buffer->dtype.bits(), kLeastDepth);
  return {.instruction = instruction,
          .threads = threads,
          .m = gemm.m(),
          .n = gemm.n(),
          .k = gemm.k(),
          .step_m = instruction == GemmTiling::Instruction::MmaSync ? 16 : kBandRows,
          .step_n = 8,
          .step_k = gemm.is_sparse() ? 2 * held : held,
          .sparse = gemm.is_sparse()};
}

/// The digits of a team's index along M, or those of a register's among the team's rows.
Digits row_digits(const GemmTiling& tiling, int m_axis, bool of_teams) {
  const int64_t unit = std::min(tiling.step_m, kBandRows), units = tiling.team_rows() / unit;
  const int64_t count = of_teams ? tiling.teams_m : units;
  const bool interleaves = tiling.step_m > kBandRows && of_teams == (units == 1);
  if (interleaves) return {{2, m_axis, 16}, {count / 2, m_axis, tiling.step_m}};
  return {{count, m_axis, of_teams ? tiling.team_rows() : unit}};
}

Digits followed_by(Digits digits, const Digits& more) {
  digits.insert(digits.end(), more.begin(), more.end());
  return digits;
}

/// `lanes`, then the digits that number warps and teams. A tile without an M or an N axis is replicated instead.
Digits thread_digits(const GemmTiling& tiling, Digits lanes, int m_axis, int n_axis) {
  const int warps = tiling.team_size() / layout::kWarpSize;
  lanes.push_back({warps, m_axis, tiling.step_m / warps});
  lanes = followed_by(std::move(lanes), row_digits(tiling, m_axis, true));
  lanes.push_back({tiling.teams_n, n_axis, tiling.team_columns()});
  lanes.push_back({.extent = tiling.threads.count / tiling.team_size() / tiling.teams_m / tiling.teams_n});
  return lanes;
}

}  // namespace

int64_t GemmTiling::steps() const {
  return m / step_m * (n / step_n) * (k / step_k) / (is_tcgen05() ? 1 : teams_m * teams_n);
}

std::string_view GemmTiling::mnemonic() const {
  if (is_tcgen05()) return "tcgen05.mma";
  if (sparse) return is_wgmma() ? "wgmma.sp" : "mma.sp";
  return is_wgmma() ? "wgmma" : "mma.sync";
}

RegisterLayout GemmTiling::accumulator_layout() const {
  return {{m, n},
          threads,
          thread_digits(*this, {{4, 1, 2}, {8, 0, 1}}, 0, 1),
          followed_by({{2, 1, 1}, {2, 0, 8}, {team_columns() / 8, 1, 8}}, row_digits(*this, 0, false))};
}

RegisterLayout GemmTiling::a_layout(bool transposed) const {
  const int m_axis = transposed ? 1 : 0;
  const int k_axis = 1 - m_axis;
  const int64_t packed = a_step() / 8;
  const int64_t held = k / step_k * a_step();
  return {transposed ? std::vector{held, m} : std::vector{m, held}, threads,
          thread_digits(*this, {{4, k_axis, packed}, {8, m_axis, 1}}, m_axis, Digit::kNoAxis),
          followed_by({{packed, k_axis, 1}, {2, m_axis, 8}, {held / (4 * packed), k_axis, 4 * packed}},
                      row_digits(*this, m_axis, false))};
}

RegisterLayout GemmTiling::b_layout(bool transposed) const {
  const int n_axis = transposed ? 0 : 1;
  const int k_axis = 1 - n_axis;
  const int64_t packed = a_step() / 8;
  return {transposed ? std::vector{n, k} : std::vector{k, n},
          threads,
          thread_digits(*this, {{4, k_axis, packed}, {8, n_axis, 1}}, Digit::kNoAxis, n_axis),
          {{packed, k_axis, 1}, {k / (4 * packed), k_axis, 4 * packed}, {team_columns() / 8, n_axis, 8}}};
}

int64_t least_registers(const GemmTiling& tiling) {
  constexpr int64_t kBesideTheResult = 32;
  return tiling.is_wgmma() ? tiling.step_n / 2 + kBesideTheResult : 0;
}

std::optional<GemmTiling> tile_for_wgmma(const ir::Gemm& gemm, layout::ThreadRange threads,
                                         const target::Target& target, int64_t registers, const Refusal& refuse) {
  if (!target.has.wgmma) return refuse("{} lacks it", target.arch);
  if (!types_fit(gemm) || gemm.a.buffer->dtype == kFloat64) return refuse_types(gemm, refuse);
  GemmTiling tiling = unsplit(GemmTiling::Instruction::Wgmma, gemm, threads);
  if (is_int8(gemm.a.buffer->dtype)) tiling.step_n = 16;
  std::optional<GemmTiling> split = with_teams(tiling, gemm.policy, refuse);
  if (!split) return std::nullopt;
  for (split->step_n = kMostStepColumns; split->step_n > 0; split->step_n -= tiling.step_n) {
    if (split->team_columns() % split->step_n == 0 && least_registers(*split) <= registers) return split;
  }
  return refuse("each thread may be launched with only {} registers", registers)
      .help("use fewer threads, or fewer blocks for each SM");
}

std::optional<GemmTiling> tile_for_tcgen05(const ir::Gemm& gemm, layout::ThreadRange threads,
                                           const target::Target& target, const Refusal& refuse) {
  const DType input = gemm.a.buffer->dtype;
  if (!types_fit(gemm) || gemm.c.buffer->dtype.bits() != 32 || (input.is_int() && !target.has.tcgen05_integers))
    return refuse_types(gemm, refuse);
  if (gemm.is_sparse()) return refuse("the gemm is sparse");
  GemmTiling tiling = unsplit(GemmTiling::Instruction::Tcgen05, gemm, threads);
  if (input.is_int()) tiling.step_n = 16;
  std::optional<GemmTiling> split = with_teams(tiling, gemm.policy, refuse);
  if (!split) return std::nullopt;
  if (split->teams_m * split->teams_n * split->team_size() != threads.count)
    return refuse("a {} x {} result cannot be shared among {}", tiling.m, tiling.n, threads).help("use fewer threads");
  const int64_t bands = split->team_rows() / kBandRows;
  const bool is_tall = tiling.m % (2 * kBandRows) == 0 && tiling.n % 16 == 0 && (bands == 1 || bands % 2 == 0);
  if (is_tall) split->step_m = 2 * kBandRows;
  split->step_n = kMostStepColumns;
  while (tiling.n % split->step_n != 0) split->step_n -= is_tall ? 16 : tiling.step_n;
  return split;
}

std::optional<GemmTiling> tile_for_mma_sync(const ir::Gemm& gemm, layout::ThreadRange threads,
                                            const target::Target& target, const Refusal& refuse) {
  const bool takes_fp8 = target.has.fp8_mma && gemm.c.buffer->dtype == kFloat32;
  if (!types_fit(gemm) || (gemm.a.buffer->dtype.is_float8() && !takes_fp8)) return refuse_types(gemm, refuse);
  return with_teams(unsplit(GemmTiling::Instruction::MmaSync, gemm, threads), gemm.policy, refuse);
}

std::string_view operand_type_name(DType type) {
  if (type.lanes != 1) return {};
  switch (type.scalar) {
    case Scalar::Float16: return "f16";
    case Scalar::BFloat16: return "bf16";
    case Scalar::TFloat32:
    case Scalar::Float32: return "tf32";
    case Scalar::Float64: return "f64";
    case Scalar::Float8E4M3:
    case Scalar::Float8E4M3FN: return "e4m3";
    case Scalar::Float8E5M2: return "e5m2";
    case Scalar::Int8: return "s8";
    case Scalar::UInt8: return "u8";
    default: return {};
  }
}

std::string_view accumulator_type_name(DType type) {
  return type == kInt32 ? "s32" : type == kFloat32 ? "f32" : operand_type_name(type);
}

std::optional<DType> wider_operand_type(DType type) {
  if (type.bits() > 8 || type.bits() == 1) return std::nullopt;
  if (type.is_int()) return is_int8(type) ? std::nullopt : std::optional(kInt8);
  return type.scalar == Scalar::Float8E8M0 ? kBFloat16 : kFloat16;
}

std::optional<MatrixAxes> matrix_axes(const RegisterLayout& layout) {
  if (!layout.threads().is_aligned_to(layout::kWarpSize)) return std::nullopt;
  const Digits digits = split_into_primes(layout.thread_digits());
  if (digits[0].replicates() || digits[2].replicates()) return std::nullopt;
  const MatrixAxes axes{.row = digits[2].axis, .column = digits[0].axis};
  const Digits lanes = layout::split_into_primes({{4, axes.column, 2}, {8, axes.row, 1}});
  return std::equal(lanes.begin(), lanes.end(), digits.begin()) ? std::optional(axes) : std::nullopt;
}

bool is_accumulator_like(const RegisterLayout& layout) {
  const int last = static_cast<int>(layout.shape().size()) - 1;
  const std::optional<MatrixAxes> axes = matrix_axes(layout);
  return axes && axes->row == last - 1 && axes->column == last;
}

void GemmTiling::fields(ir::Fields& f) {
  f.data("instruction", instruction);
  f.data("threads", threads);
  f.data("m", m);
  f.data("n", n);
  f.data("k", k);
  f.data("step_m", step_m);
  f.data("step_n", step_n);
  f.data("step_k", step_k);
  f.data("teams_m", teams_m, 1);
  f.data("teams_n", teams_n, 1);
  f.data("sparse", sparse);
}

std::string to_text(const GemmTiling& tiling) {
  return format("{} m{}n{}k{} on {} x {} teams", tiling.mnemonic(), tiling.step_m, tiling.step_n, tiling.step_k,
                tiling.teams_m, tiling.teams_n);
}

}  // namespace tileweave::nvidia
