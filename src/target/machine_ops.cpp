#include "target/machine_ops.h"

namespace tileweave::target {

using ir::Access;
using ir::Region;

namespace {

void end_writes(const std::vector<ir::Buffer>& buffers, ir::Effects& e) {
  for (const ir::Buffer& buffer : buffers) {
    e.accesses.push_back({.region = Region::whole(buffer), .kind = Access::Kind::Write, .begins = false});
  }
}

}  // namespace

void TensorGemm::fields(ir::Fields& f) {
  gemm.fields(f);
  f.data("plan", plan);
}

void TensorGemm::effects(ir::Effects& e) const {
  const bool async = plan.is_wgmma();
  for (const Region& operand : {gemm.a, gemm.b}) {
    e.accesses.push_back({.region = operand, .kind = Access::Kind::Read, .async_proxy = async, .ends = !async});
  }
  e.accesses.push_back({gemm.c, is_int(gemm.clear, 1) ? Access::Kind::Write : Access::Kind::Update});
}

bool is_wgmma(const ir::Stmt& stmt) { return stmt.is<TensorGemm>() && stmt.as<TensorGemm>()->plan.is_wgmma(); }

void WgmmaWait::fields(ir::Fields& f) {
  f.data("pending", pending);
  for (ir::Buffer& buffer : operands) f.buffer("operands", buffer);
  for (ir::Buffer& buffer : accumulators) f.buffer("accumulators", buffer);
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
  f.expr("row", row);
  f.expr("column", column);
  if (f.wants_attributes()) f.attribute("box", join(box));
}

void TmaStoreWait::fields(ir::Fields& f) {
  f.buffer("source", source);
  f.data("for_writes", for_writes);
  if (ordered) f.buffer("ordered", ordered);
}

void TmaStoreWait::effects(ir::Effects& e) const {
  e.accesses.push_back({.region = Region::whole(source), .async_proxy = true, .begins = false});
  if (ordered) end_writes({ordered}, e);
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

void AsyncCopyWait::fields(ir::Fields& f) {
  f.data("pending", pending);
  for (ir::Buffer& buffer : filled) f.buffer("filled", buffer);
}

void AsyncCopyWait::effects(ir::Effects& e) const { end_writes(filled, e); }

void ProxyFence::fields(ir::Fields& f) {
  for (ir::Buffer& buffer : written) f.buffer("written", buffer);
}

void ProxyFence::effects(ir::Effects& e) const { end_writes(written, e); }

}  // namespace tileweave::target
