#include "frontend/ops/multimem.h"

#include "frontend/ops/tiles.h"
#include "ir/multimem_ops.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

using Kind = MultimemTile::Kind;

MultimemTile paired(Builder& b, std::string_view call, Kind kind, const Operand& src, const Operand& dst, Scope scope,
                    std::optional<Combiner> combiner) {
  b.current_kernel(call);
  if (b.in_parallel()) throw b.error("{} works on a whole tile, so it cannot be inside T.Parallel", call);
  const bool loads = kind == Kind::LoadReduce;
  const Buffer& own = (loads ? dst : src).buffer();
  if (own->scope != scope) {
    throw b.error("the {} of {} must be a {} buffer, but `{}` is a {} buffer", loads ? "destination" : "source", call,
                  scope, own->name, own->scope);
  }
  const auto [from, to] =
      pair_up(b, pinned(b, src), pinned(b, dst), call);  // The loop over the ranks must not see them change.
  MultimemTile op{kind, from, to, combiner.value_or(Combiner::Sum)};
  op.verify(b.location());
  if (op.own().axes.empty() || !is_collective_operand(op.own()))
    throw b.error("{} needs a tile of constant shape that lies inside `{}`, which `{}` is not", call, own->name,
                  op.own());
  return op;
}

}  // namespace

void multimem_load_reduce(Builder& b, const Operand& src, const Operand& dst, Combiner combiner) {
  b.emit(paired(b, "T.multimem_ld_reduce", Kind::LoadReduce, src, dst, Scope::Fragment, combiner));
}

void multimem_store(Builder& b, const Operand& src, const Operand& dst, std::optional<Combiner> combiner) {
  b.emit(paired(b, combiner ? "T.multimem_red" : "T.multimem_st", combiner ? Kind::Reduce : Kind::Store, src, dst,
                Scope::Fragment, combiner));
}

void multimem_bulk_store(Builder& b, const Operand& src, const Operand& dst, std::optional<Combiner> combiner) {
  // The threads do it at once, which needs no TMA and satisfies any wait that follows.
  b.emit(paired(b, "T.multimem_tma_store", combiner ? Kind::Reduce : Kind::Store, src, dst, Scope::Shared, combiner));
}

void multimem_signal(Builder& b, const Operand& flag, const Expr& value, bool adds) {
  const std::string_view call = adds ? "T.multimem_signal_add" : "T.multimem_signal";
  b.current_kernel(call);
  const Buffer& buffer = flag.buffer();
  if (flag.form != Operand::Form::Element || buffer->scope != Scope::Global)
    throw b.error("{} takes one element of a multicast tensor, not `{}`", call, flag.region);
  const DType type = buffer->dtype;
  if (!type.is_int() || type.lanes != 1 || type.bits() < 32)
    throw b.error("a flag is an integer of 32 or 64 bits, but `{}` is {}", buffer->name, type);
  b.emit(MultimemAccess{.kind = adds ? Kind::Reduce : Kind::Store,
                        .run = pinned(b, flag).region,
                        .value = b.sample(scalar::convert(type, value)),
                        .is_signal = true});
}

}  // namespace tileweave::frontend
