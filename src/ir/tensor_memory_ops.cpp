#include "ir/tensor_memory_ops.h"

namespace tileweave::ir {

void TensorMemoryLayout::fields(Fields& f) {
  f.buffer("tile", tile);
  f.data("digits", digits);
}

void FactorSteps::fields(Fields& f) {
  f.optional().expr("first_factor", first);
  f.data("a_granularity", a_granularity);
  f.data("b_granularity", b_granularity);
}

void AsyncGemm::fields(Fields& f) {
  gemm.fields(f);
  f.data("paired", paired);
  f.optional().region("a_factors", a_factors);
  f.optional().region("b_factors", b_factors);
  steps.fields(f);
  f.data("is_awaited", is_awaited);
}

void AsyncGemm::effects(Effects& e) const {
  gemm.effects(e);
  for (const Region& factors : {a_factors, b_factors}) {
    if (factors) e.read(factors);
  }
  e.synchronizes = true;
}

void AsyncGemm::verify(const Location& at) const {
  Gemm whole = gemm;
  if (paired && gemm.b.axes.size() == 2) {
    Expr& columns = whole.b.extents[gemm.b.axes[gemm.transpose_b ? 0 : 1]];
    columns = columns * 2;
    if (gemm.c.axes.size() == 2 && as_int(columns) != as_int(gemm.c.tile_shape()[1])) {
      throw CompileError(at, "in a pair each block holds half of the {} columns of B, but `{}` has {}",
                         gemm.c.tile_shape()[1], gemm.b.buffer->name, gemm.b.tile_shape()[gemm.transpose_b ? 0 : 1]);
    }
  }
  whole.verify(at);
}

void FactorCopy::fields(Fields& f) {
  f.region("src", src);
  f.region("dst", dst);
  f.expr("address", address);
  f.data("paired", paired);
}

// As with TMA, what came before must be ordered ahead of these, and what comes after is ordered by the author's wait.
void FactorCopy::effects(Effects& e) const {
  e.accesses.push_back({.region = src, .kind = Access::Kind::Read, .async_proxy = true, .ends = false});
  e.accesses.push_back({.region = dst, .kind = Access::Kind::Update, .ends = false});
  e.synchronizes = true;
}

void TensorMemoryGemm::effects(Effects& e) const {
  e.accesses.push_back({.region = a, .kind = Access::Kind::Read, .async_proxy = !a_address, .ends = is_awaited});
  e.accesses.push_back({.region = b, .kind = Access::Kind::Read, .async_proxy = true, .ends = is_awaited});
  e.accesses.push_back({.region = c, .kind = Access::Kind::Update, .ends = is_awaited});
  for (const Buffer& token : factor_tokens)
    e.accesses.push_back({.region = Region::whole(token), .kind = Access::Kind::Read, .ends = is_awaited});
  e.synchronizes = true;
}

void TensorMemoryGemm::fields(Fields& f) {
  f.region("a", a);
  f.region("b", b);
  f.region("c", c);
  f.optional().expr("a_address", a_address);
  f.expr("c_address", c_address);
  f.data("a_stride", a_stride);
  f.data("c_stride", c_stride);
  f.type("a_type", a_type);
  f.data("half_result", half_result);
  f.data("transpose_a", transpose_a);
  f.data("transpose_b", transpose_b);
  f.data("m", m);
  f.data("n", n);
  f.data("k", k);
  f.data("step_m", step_m);
  f.data("step_n", step_n);
  f.expr("clear", clear);
  f.data("paired", paired);
  f.data("is_awaited", is_awaited);
  f.buffers("factor_tokens", factor_tokens);
  f.exprs("factor_addresses", factor_addresses);
  steps.fields(f);
  f.data("folds", folds, 1);
}

void GemmCommit::fields(Fields& f) {
  f.region("barrier", barrier);
  f.data("paired", paired);
  f.data("each_warp", each_warp);
}

void TensorMemoryAllocation::fields(Fields& f) {
  f.buffer("slot", slot);
  f.optional().expr("address", address);
  f.data("columns", columns);
  f.data("paired", paired);
  f.buffers("common_barriers", common_barriers);
}

void TensorMemoryAllocation::effects(Effects& e) const {
  if (!address) e.write(Region::whole(slot));
  e.synchronizes = true;
}

void TensorMemoryMove::fields(Fields& f) {
  f.buffer("values", values);
  f.buffer("token", token);
  f.expr("address", address);
  f.data("stores", stores);
  f.data("cells", cells);
  f.data("starts", starts);
  f.data("packs", packs);
  f.data("halves", halves);
}

void TensorMemoryMove::effects(Effects& e) const {
  e.read(Region::whole(stores ? values : token));
  stores ? e.update(Region::whole(token)) : e.write(Region::whole(values));
}

}  // namespace tileweave::ir
