#include "ir/manual_ops.h"

namespace tileweave::ir {
namespace {

using Kind = Access::Kind;

}  // namespace

void MbarrierInit::fields(Fields& f) {
  f.buffer("barriers", barriers);
  f.data("arrivals", arrivals);
}

void MbarrierOp::fields(Fields& f) {
  f.data("kind", kind);
  f.region("barrier", barrier);
  f.optional().expr("operand", operand);
  f.optional().expr("block", block);
  f.data("orders_cluster", orders_cluster);
}

void OneThread::fields(Fields& f) {
  f.data("gathers", gathers);
  f.block("body", body);
}

void TmaCopy::fields(Fields& f) {
  f.region("src", src);
  f.region("dst", dst);
  f.optional().region("barrier", barrier);
  f.data("cluster_mask", cluster_mask);
}

// What came before must be ordered ahead of the copy. What comes after is ordered by its author's wait.
void TmaCopy::effects(Effects& e) const {
  e.accesses.push_back({.region = src, .kind = Kind::Read, .async_proxy = true, .ends = false});
  e.accesses.push_back({.region = dst, .kind = Kind::Write, .async_proxy = true, .ends = false});
  e.synchronizes = true;
}

void PeerCopy::fields(Fields& f) {
  f.region("src", src);
  f.region("dst", dst);
  f.optional().region("barrier", barrier);
  f.expr("block", block);
  f.data("in_bulk", in_bulk);
}

void PeerCopy::effects(Effects& e) const {
  e.accesses.push_back({.region = src, .kind = Kind::Read, .async_proxy = in_bulk});
  // No barrier of this block could order a write to another.
  e.accesses.push_back({.region = dst, .kind = Kind::Write, .async_proxy = in_bulk, .begins = false, .ends = false});
  e.synchronizes = true;
}

void AsyncRunCopy::fields(Fields& f) {
  f.region("src", src);
  f.region("dst", dst);
  f.expr("wanted", wanted);
}

void AsyncRunCopy::effects(Effects& e) const {
  e.read(src);
  e.accesses.push_back({.region = dst, .kind = Kind::Write, .ends = false});
  e.opaque = true;
}

void CopyGroupOp::fields(Fields& f) {
  f.data("kind", kind);
  f.data("pending", pending);
  f.buffers("buffers", buffers);
}

void CopyGroupOp::effects(Effects& e) const {
  const bool fills = kind == Kind::AwaitLoads;
  for (const Buffer& buffer : buffers) {
    e.accesses.push_back({.region = Region::whole(buffer),
                          .kind = fills ? Access::Kind::Write : Access::Kind::Read,
                          .async_proxy = !fills,
                          .begins = false});
  }
  e.synchronizes = true;
}

void RegisterRequest::fields(Fields& f) {
  f.data("registers", registers);
  f.data("grows", grows);
}

}  // namespace tileweave::ir
