#include "ir/sparse_gemm.h"

#include "ir/control.h"
#include "ir/scalar.h"

namespace tileweave::ir {

Block densified(const Gemm& gemm, const Buffer& dense, const Location& at) {
  const int group = sparse_group(dense->dtype);
  const int groups_per_word = gemm.metadata.buffer->dtype.bits() / kBitsPerSparseGroup;
  const Var row = make_var("i");
  const Var column = make_var("j");
  const Var nibble = make_var("nibble");
  const Expr number = Expr(column) / group;
  const Expr word = cast(kUInt64, load(gemm.metadata.buffer, gemm.metadata.indices({row, number / groups_per_word})));
  const Expr quarter = Expr(column) % group * (4 / group);
  Expr value = scalar::convert(dense->dtype, 0);
  for (int slot = 0; slot < group / 2; ++slot) {
    const Expr depth = number * (group / 2) + slot;
    const Expr kept =
        load(gemm.a.buffer, gemm.transpose_a ? gemm.a.indices({depth, row}) : gemm.a.indices({row, depth}));
    value = select(equals(binary(Op::BitAnd, binary(Op::ShiftRight, nibble, slot * 2), 3), quarter), kept, value);
  }
  const Expr shift = number % groups_per_word * kBitsPerSparseGroup;
  const Block body{{at, Let{nibble, cast(kInt32, binary(Op::ShiftRight, word, shift))}},
                   {at, Store{dense, {row, column}, value}}};

  Gemm product = gemm;
  product.a = Region::whole(dense);
  product.transpose_a = false;
  product.metadata = {};
  return {{at, Parallel{{row, column}, dense->shape, body}}, {at, product}};
}

}  // namespace tileweave::ir
