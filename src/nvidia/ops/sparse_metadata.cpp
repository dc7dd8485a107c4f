#include "nvidia/ops/sparse_metadata.h"

#include "ir/control.h"

namespace tileweave::nvidia {
namespace {

using ir::Expr;
using ir::Op;

Expr unsigned_constant(uint32_t bits) { return ir::int_constant(kUInt32, bits); }
Expr either(const Expr& a, const Expr& b) { return binary(Op::BitOr, a, b); }
Expr masked(const Expr& value, uint32_t mask) { return binary(Op::BitAnd, value, unsigned_constant(mask)); }
Expr up(const Expr& value, int bits) { return bits == 0 ? value : binary(Op::ShiftLeft, value, bits); }
Expr down(const Expr& value, const Expr& bits) { return binary(Op::ShiftRight, value, cast(value->type, bits)); }

/// The `number`th 32 bits of a row, whatever the size of its integers.
Expr word_of(const ir::Region& metadata, const Expr& row, const Expr& number) {
  const int bits = metadata.buffer->dtype.bits();
  const auto piece = [&](const Expr& column) { return load(metadata.buffer, metadata.indices({row, column})); };
  if (bits > 32) return cast(kUInt32, down(piece(number / 2), number % 2 * 32));
  const int pieces = 32 / bits;
  Expr word;
  for (int i = 0; i < pieces; ++i) {
    const Expr part = up(masked(cast(kUInt32, piece(number * pieces + i)), ~0U >> (32 - bits)), i * bits);
    word = word ? either(word, part) : part;
  }
  return word;
}

/// The instructions leave four zero bits undefined, so those become 0b0100.
Expr with_valid_groups(const Expr& word) {
  const Expr pairs = either(word, down(word, 1));
  const Expr occupied = either(pairs, up(pairs, 2));
  return either(word, masked(occupied ^ unsigned_constant(~0U), 0x44444444));
}

}  // namespace

layout::RegisterLayout metadata_layout(const GemmTiling& tiling, DType type) {
  const int64_t columns = type.bits() == 8 ? 4 : 2;
  const int64_t steps = tiling.k / tiling.step_k;
  const layout::Digits threads{{columns, 1, 1},
                               {.extent = 4 / columns},
                               {tiling.step_m / 2, 0, 1},
                               {tiling.teams_m, 0, tiling.team_rows() / 2},
                               {.extent = tiling.threads.count / tiling.team_size() / tiling.teams_m}};
  return {{tiling.m / 2, steps * columns},
          tiling.threads,
          threads,
          {{steps, 1, columns}, {tiling.team_rows() / tiling.step_m, 0, tiling.step_m / 2}}};
}

ir::Stmt gather_metadata(const ir::Gemm& gemm, const ir::Buffer& words, const Location& at) {
  const ir::Var pair = ir::make_var("pair");
  const ir::Var column = ir::make_var("column");
  const ir::Var word = ir::make_var("word", kUInt32);
  const Expr row = Expr(pair) / 8 * 16 + Expr(pair) % 8;
  const Expr number = Expr(column) / 2;
  const Expr side = Expr(column) % 2;
  // Both lanes read whole words, so that the loads of neighbouring steps can merge into wide ones.
  const auto half = [&](const Expr& of_row) { return down(word_of(gemm.metadata, of_row, number), side * 16); };
  const Expr value = gemm.a.buffer->dtype.bits() == 8 ? word_of(gemm.metadata, row + side * 8, number)
                                                      : either(masked(half(row), 0xffff), up(half(row + 8), 16));
  const ir::Block body{{at, ir::Let{word, value}}, {at, ir::Store{words, {pair, column}, with_valid_groups(word)}}};
  return {at, ir::Parallel{{pair, column}, words->shape, body}};
}

}  // namespace tileweave::nvidia
