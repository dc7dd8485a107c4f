#include "ir/thread_ops.h"

#include "ir/visit.h"

namespace tileweave::ir {
namespace {

bool supports(Atomic::Kind kind, DType type) {
  const bool is_word = type.is_int() && type.scalar_bits() >= 32;
  const bool is_wide_float = type.is_float() && type.scalar_bits() >= 16;
  switch (kind) {
    case Atomic::Kind::Add: return is_wide_float || (is_word && type.lanes == 1);
    case Atomic::Kind::Max:
    case Atomic::Kind::Min: return (is_wide_float || is_word) && type.lanes == 1;
    case Atomic::Kind::And:
    case Atomic::Kind::Or:
    case Atomic::Kind::Xor: return is_word && type.lanes == 1;
    case Atomic::Kind::Exchange:
    case Atomic::Kind::CompareExchange: return type.lanes == 1 && type.bits() >= 16;
    default: return type.lanes == 1 && type.bits() >= 8;
  }
}

}  // namespace

std::string to_text(MemoryScope scope) {
  return scope == MemoryScope::Block ? "cta" : scope == MemoryScope::Device ? "gpu" : "sys";
}

void Atomic::fields(Fields& f) {
  f.data("kind", kind);
  f.buffer("buffer", buffer);
  f.exprs("indices", indices);
  f.optional().expr("value", value);
  f.optional().expr("expected", expected);
  f.data("order", order);
  f.data("scope", scope, MemoryScope::Device);
  f.optional().binding("result", result);
}

void Atomic::effects(Effects& e) const {
  Region region = Region::element(buffer, indices);
  if (value && !indices.empty()) region.extents.back() = value->type.lanes / buffer->dtype.lanes;
  e.accesses.push_back({std::move(region), Access::Kind::Atomic});
  // An atomic load, store or exchange exists to talk to other threads, whatever its order.
  if (order != MemoryOrder::Relaxed || kind >= Kind::Load) e.synchronizes = true;
}

void Atomic::verify(const Location& at) const {
  if (buffer->scope != Scope::Global && buffer->scope != Scope::Shared) {
    throw CompileError(at, "an atomic needs global or shared memory, but `{}` is in registers", buffer->name)
        .help("use `+=`, or T.alloc_reducer to collect values from a T.Parallel loop");
  }
  const DType type = value ? value->type : buffer->dtype;
  if (type.scalar != buffer->dtype.scalar || !supports(kind, type)) {
    throw CompileError(at, "this atomic operation does not exist for {} values in `{}`, which is {}", type,
                       buffer->name, buffer->dtype);
  }
  const bool releases = order == MemoryOrder::Release || order == MemoryOrder::AcquireRelease;
  const bool acquires = order == MemoryOrder::Acquire || order == MemoryOrder::AcquireRelease;
  if (kind == Kind::Load && releases) throw CompileError(at, "an atomic load cannot have release order");
  if (kind == Kind::Store && acquires) throw CompileError(at, "an atomic store cannot have acquire order");
}

void SyncThreads::fields(Fields& f) {
  f.optional().expr("id", id);
  f.optional().expr("count", count);
  f.data("arrive_only", arrive_only);
  f.optional().expr("vote", vote);
  f.optional().binding("votes", votes);
  f.data("is_matched", is_matched);
}

std::optional<WarpExchange::Kind> WarpExchange::fold_for(Combiner combiner, DType type) {
  using enum Combiner;
  if ((type != kInt32 && type != kUInt32) || combiner >= BitAnd) return std::nullopt;
  return combiner == Sum ? Kind::Sum : combiner == Max || combiner == MaxPropagatingNan ? Kind::Max : Kind::Min;
}

void WarpExchange::fields(Fields& f) {
  f.data("kind", kind);
  f.expr("mask", mask);
  f.optional().expr("value", value);
  f.optional().expr("lane", lane);
  f.optional().expr("width", width);
  f.optional().binding("result", result);
}

void Prefetch::fields(Fields& f) {
  f.expr("address", address);
  f.data("cache", cache);
}

void Prefetch::verify(const Location& at) const {
  if (address->op == Op::AddressOf && address->buffer->scope == Scope::Global) return;
  throw CompileError(at, "a prefetch needs an element of global memory, which `{}` does not point to", address);
}

void ExternCall::fields(Fields& f) {
  f.data("callee", callee);
  f.exprs("args", args);
  f.optional().binding("result", result);
}

void ExternCall::effects(Effects& e) const {
  e.opaque = e.synchronizes = true;
  for (const Expr& arg : args) {
    walk(arg, [&](const Expr& part) {
      if (part->op == Op::AddressOf) e.update(Region::whole(part->buffer));
    });
  }
}

void Print::fields(Fields& f) {
  f.data("texts", texts);
  f.exprs("values", values);
}

}  // namespace tileweave::ir
