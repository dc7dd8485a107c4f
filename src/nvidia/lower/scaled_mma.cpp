#include "nvidia/lower/scaled_mma.h"

namespace tileweave::lower {
namespace {

using Scales = ir::Gemm::Scales;

constexpr const char* kMultiply =
    R"(TW_INLINE void mma_m16n8k64_scaled(void* result, const void* left, const void* right,
                                   unsigned a_factors, unsigned b_factors) {
  float* d = (float*)result;
  const unsigned* a = (const unsigned*)left;
  const unsigned* b = (const unsigned*)right;
  asm volatile("mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {0, 0}, %11, {0, 0};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(a_factors), "r"(b_factors));
})";

Expr word_of(const Scales& scales, const Region& words, int64_t lines, const Expr& line, const Expr& k) {
  constexpr int kGroup = Scales::kLinesOfGroup;
  const std::vector<Expr> place =
      scales.in_chunks ? layout::row_major_indices(constants_of(words.tile_shape()),
                                                   k * lines + line % kGroup * (lines / kGroup) + line / kGroup)
                       : std::vector{line, scales.first / Scales::kDepthOfWord + k};
  return reinterpret(kUInt32, load(words.buffer, words.indices(place)));
}

}  // namespace

Stmt multiply_with_scales(const ir::Gemm& gemm, std::vector<Expr> registers, const Expr& row, const Expr& column,
                          const Expr& k, const Location& at, const Site& site) {
  // Of each four lanes, the first two give the words of two rows, and the first that of a column. The rest go unread.
  const Expr lane = Expr(site.thread) % layout::kWarpSize;
  registers.push_back(word_of(gemm.scales, gemm.scales.a, gemm.m(), row + lane / 4 + lane % 2 * 8, k));
  registers.push_back(word_of(gemm.scales, gemm.scales.b, gemm.n(), column + lane / 4, k));
  return invoke(at, "mma_m16n8k64_scaled", kMultiply, std::move(registers));
}

}  // namespace tileweave::lower
