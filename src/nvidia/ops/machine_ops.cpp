#include "nvidia/ops/machine_ops.h"

namespace tileweave::nvidia {

using ir::Access;
using ir::Region;

std::vector<Region> TensorGemm::operands() const {
  if (gemm.is_scaled()) return {gemm.a, gemm.b, gemm.scales.a, gemm.scales.b};
  return gemm.is_sparse() ? std::vector{gemm.a, gemm.b, gemm.metadata} : std::vector{gemm.a, gemm.b};
}

void TensorGemm::fields(ir::Fields& f) {
  gemm.fields(f);
  f.data("tiling", tiling);
}

void TensorGemm::effects(ir::Effects& e) const {
  const bool async = tiling.is_wgmma();
  if (async && gemm.completion == ir::Gemm::Completion::InOrder) e.computes_asynchronously = true;
  for (const Region& operand : operands()) {
    e.accesses.push_back({.region = operand, .kind = Access::Kind::Read, .async_proxy = async, .ends = !async});
  }
  e.accesses.push_back({gemm.c, is_int(gemm.clear, 1) ? Access::Kind::Write : Access::Kind::Update});
}

bool is_wgmma(const ir::Stmt& stmt) {
  const auto* op = stmt.as<TensorGemm>();
  return op != nullptr && op->tiling.is_wgmma() && op->gemm.completion == ir::Gemm::Completion::InOrder;
}

void WgmmaWait::fields(ir::Fields& f) {
  f.data("pending", pending);
  f.buffers("operands", operands);
  f.buffers("accumulators", accumulators);
}

void WgmmaWait::effects(ir::Effects& e) const {
  for (const ir::Buffer& buffer : operands) {
    e.accesses.push_back({.region = Region::whole(buffer), .async_proxy = true, .begins = false});
  }
  for (const ir::Buffer& buffer : accumulators) e.update(Region::whole(buffer));
}

void TmaTransfer::fields(ir::Fields& f) {
  f.region("global", global);
  f.buffer("shared", shared);
  f.exprs("corner", corner);
  f.data("tile", tile);
  f.data("box", box);
  f.data("global_axes", global_axes);
  f.data("window", window);
  f.optional().expr("row", row);
  f.optional().expr("column", column);
}

void ChannelLoad::fields(ir::Fields& f) {
  f.data("channel", channel);
  transfer.fields(f);
  f.data("to_both", to_both);
}

void ChannelLoad::effects(ir::Effects& e) const {
  e.accesses.push_back({.region = transfer.global, .begins = false, .ends = false});
  e.hand_over(transfer.shared);
}

void TmaStoreWait::fields(ir::Fields& f) {
  f.buffer("source", source);
  f.optional().buffer("written", written);
}

void TmaStoreWait::effects(ir::Effects& e) const {
  e.accesses.push_back({.region = Region::whole(source), .async_proxy = true, .begins = false});
  if (written) e.end_write(written);
}

void TmaStore::fields(ir::Fields& f) {
  transfer.fields(f);
  f.data("adds", adds);
  f.data("is_ordered", is_ordered);
}

void TmaStore::effects(ir::Effects& e) const {
  e.accesses.push_back({.region = Region::whole(transfer.shared), .async_proxy = true, .ends = false});
  e.accesses.push_back({.region = transfer.global, .kind = Access::Kind::Write, .begins = is_ordered, .ends = false});
}

void ProxyFence::fields(ir::Fields& f) { f.buffers("written", written); }

void ProxyFence::effects(ir::Effects& e) const {
  for (const ir::Buffer& buffer : written) e.end_write(buffer);
}

}  // namespace tileweave::nvidia
