#include "ir/control.h"
#include "nvidia/lower/matrix_instructions.h"
#include "nvidia/lower/matrix_moves.h"
#include "nvidia/lower/operations.h"
#include "nvidia/lower/scaled_mma.h"

namespace tileweave::lower {
namespace {

using nvidia::GemmTiling;

constexpr const char* kMultiplyDoubles =
    R"(TW_INLINE void mma_m16n8k8_f64(void* result, const void* left, const void* right) {
  double* d = (double*)result;
  #pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(d[i % 2 * 2]), "+d"(d[i % 2 * 2 + 1])
        : "d"(((const double*)left)[i]), "d"(((const double*)right)[i / 2]));
  }
})";

Stmt multiply(const nvidia::TensorGemm& op, std::vector<Expr> args, const Location& at) {
  const DType result = op.gemm.c.buffer->dtype;
  if (result == kFloat64) return invoke(at, "mma_m16n8k8_f64", kMultiplyDoubles, std::move(args));
  const ir::MmaForm form{.k = static_cast<int>(op.tiling.step_k),
                         .a = op.gemm.a.buffer->dtype,
                         .b = op.gemm.b.buffer->dtype,
                         .c = result,
                         .sparse = op.tiling.sparse};
  return multiply_in_warp(form, std::move(args), at);
}

/// One warp's part of an operand. A line is a row of A or a column of B.
///
/// Each register holds a block of 8 lines by 16 bytes of K, or 32 of doubles. An instruction takes two groups of lines
/// from A, with the group varying fastest, and one from B. Along K it takes two blocks, or four of B if A is sparse.
class Operand {
 public:
  Operand(const Region& region, bool k_is_last, Expr first_line, int64_t lines, int64_t groups_per_tile, int64_t step_k,
          const GemmTiling& tiling, Context& context)
      : region_(region),
        k_is_last_(k_is_last),
        first_line_(std::move(first_line)),
        groups_per_tile_(groups_per_tile),
        tiles_(lines / 8 / groups_per_tile),
        step_k_(step_k),
        k_steps_(tiling.k / tiling.step_k),
        per_word_(tiling.a_step() / 8),
        blocks_(step_k / (4 * per_word_)),
        registers_(in_registers()
                       ? context.registers_of(region.buffer)
                       : ir::make_on_chip_buffer(region.buffer->name + "_step", region.buffer->dtype, Scope::Local,
                                                 {words() * per_word_}, region.buffer->declared_at)) {}

  int64_t tiles() const { return tiles_; }
  Expr first_line_of(const Expr& tile) const { return first_line_ + tile * (8 * groups_per_tile_); }

  Expr registers(const Expr& tile, const Expr& k) const {
    return address_of(registers_,
                      {(in_registers() ? tile * k_steps_ + k : tile) * (blocks_ * groups_per_tile_ * per_word_)});
  }

  /// Brings step `k` into registers.
  Block fetch(const Expr& k, const Site& site, const Location& at, Remarks& remarks) const {
    if (in_registers()) return {};
    const Expr lane = Expr(site.thread) % layout::kWarpSize;
    if (!can_load_matrices(site, remarks.against(at, "ldmatrix"))) {
      return unrolled(at, "element", words() * per_word_, [&](const Expr& element) {
        const std::vector<Expr> indices =
            position(element / per_word_, k, lane / 4, lane % 4 * per_word_ + element % per_word_);
        return Block{{at, ir::Store{registers_, {element}, load(region_.buffer, indices)}}};
      });
    }
    const int64_t count = words() % 4 == 0 ? 4 : 2;
    return unrolled(at, "matrices", words() / count, [&](const Expr& batch) {
      const Expr word = batch * count + lane / 8 % count;
      const std::vector<Expr> row = k_is_last_ ? position(word, k, lane % 8, 0) : position(word, k, 0, lane % 8);
      return Block{load_matrices(at, count, !k_is_last_, address_of(registers_, {batch * count * per_word_}),
                                 shared_address(region_.buffer, row))};
    });
  }

 private:
  bool in_registers() const { return region_.buffer->scope == Scope::Fragment; }
  int64_t words() const { return blocks_ * groups_per_tile_ * tiles_; }

  /// The element `line` and `depth` into the block of this word.
  std::vector<Expr> position(const Expr& word, const Expr& k, const Expr& line, const Expr& depth) const {
    const Expr group = word / (blocks_ * groups_per_tile_) * groups_per_tile_ + word % groups_per_tile_;
    const Expr across = first_line_ + group * 8 + line;
    const Expr along = k * step_k_ + word / groups_per_tile_ % blocks_ * (4 * per_word_) + depth;
    return k_is_last_ ? region_.indices({across, along}) : region_.indices({along, across});
  }

  /// ldmatrix reads aligned rows of 16 bytes, and transposes only 16-bit elements.
  bool can_load_matrices(const Site& site, const Refusal& refuse) const {
    const Buffer& buffer = region_.buffer;
    const int64_t row = 4 * per_word_;
    const int bits = buffer->dtype.bits();
    if (bits > 32) return false;
    if (!k_is_last_ && bits != 16)
      return refuse("K is not the last axis of `{}`, which only 16-bit types allow", buffer->name)
          .help("store A as M x K, and B as N x K with transpose_B=True");
    if (region_.axes[1] == buffer->rank() - 1 && site.facts.divides(row, buffer->shape.back()) &&
        site.facts.divides(row, region_.origin.back()))
      return true;
    return refuse("the rows of the tile in `{}` are not known to start at multiples of 16 bytes", buffer->name);
  }

  Region region_;
  bool k_is_last_;
  Expr first_line_;
  int64_t groups_per_tile_, tiles_, step_k_, k_steps_, per_word_, blocks_;
  Buffer registers_;
};

}  // namespace

Block lower_mma_sync(const nvidia::TensorGemm& op, const Location& at, const Site& site, Context& context) {
  const ir::Gemm& gemm = op.gemm;
  const GemmTiling& tiling = op.tiling;
  const Expr team = (Expr(site.thread) - site.threads.begin) / layout::kWarpSize;
  const Operand a(gemm.a, !gemm.transpose_a, team % tiling.teams_m * tiling.team_rows(), tiling.team_rows(), 2,
                  tiling.a_step(), tiling, context);
  const Operand b(gemm.b, gemm.transpose_b, team / tiling.teams_m % tiling.teams_n * tiling.team_columns(),
                  tiling.team_columns(), 1, tiling.step_k, tiling, context);
  const Buffer& result = context.registers_of(gemm.c.buffer);

  const Block clear = unrolled(at, "r", constants_of(result->shape)[0], [&](const Expr& r) {
    return Block{{at, ir::Store{result, {r}, ir::constant(result->dtype, 0)}}};
  });
  Block block{{at, ir::If{gemm.clear, clear}}};
  const int64_t k_steps = tiling.k / tiling.step_k;
  const auto instruction = [&](const Expr& m, const Expr& n, const Expr& k) {
    std::vector args{address_of(result, {(m * b.tiles() + n) * 4}), a.registers(m, k), b.registers(n, k)};
    if (gemm.is_scaled())
      return Block{multiply_with_scales(gemm, std::move(args), a.first_line_of(m), b.first_line_of(n), k, at, site)};
    if (gemm.is_sparse()) args.push_back(load(context.registers_of(gemm.metadata.buffer), {m * k_steps + k}));
    return Block{multiply(op, std::move(args), at)};
  };
  append(block, unrolled(at, "k_step", k_steps, [&](const Expr& k) {
           Block step = a.fetch(k, site, at, context.unit.remarks);
           append(step, b.fetch(k, site, at, context.unit.remarks));
           append(step, unrolled(at, "m_step", a.tiles(), [&](const Expr& m) {
                    return unrolled(at, "n_step", b.tiles(), [&](const Expr& n) { return instruction(m, n, k); });
                  }));
           return step;
         }));
  return block;
}

}  // namespace tileweave::lower
