#include "ir/multimem_ops.h"

namespace tileweave::ir {
namespace {

using Kind = MultimemTile::Kind;

Access::Kind access_of(Kind kind) {
  return kind == Kind::LoadReduce ? Access::Kind::Read
         : kind == Kind::Store    ? Access::Kind::Write
                                  : Access::Kind::Atomic;
}

}  // namespace

void MultimemTile::fields(Fields& f) {
  f.data("kind", kind, Kind::Store);
  f.region("src", src);
  f.region("dst", dst);
  f.data("combiner", combiner);
}

void MultimemTile::effects(Effects& e) const {
  e.accesses.push_back({multicast(), access_of(kind)});
  kind == Kind::LoadReduce ? e.write(dst) : e.read(src);
}

void MultimemTile::verify(const Location& at) const {
  const Buffer& tensor = multicast().buffer;
  if (tensor->scope != Scope::Global) {
    throw CompileError(at, "the {} of this call must be a multicast tensor, but `{}` is a {} buffer",
                       kind == Kind::LoadReduce ? "source" : "destination", tensor->name, tensor->scope);
  }
  const DType type = tensor->dtype;
  const bool can_combine =
      type.lanes == 1 && (type.is_float() ? type.bits() >= 16 : type.is_int() && type.bits() >= 32);
  if (kind != Kind::Store && !can_combine) {
    throw CompileError(at, "copies are combined as floats of 16 to 64 bits or integers of 32 or 64, but `{}` is {}",
                       tensor->name, type);
  }
}

void MultimemAccess::fields(Fields& f) {
  f.data("kind", kind, Kind::Store);
  f.region("run", run);
  f.optional().expr("value", value);
  f.data("combiner", combiner);
  f.data("is_signal", is_signal);
  f.data("is_aliased", is_aliased);
  f.optional().binding("result", result);
}

void MultimemAccess::effects(Effects& e) const {
  e.accesses.push_back({run, is_signal ? Access::Kind::Atomic : access_of(kind)});
  e.opaque = true;
  if (is_signal) e.synchronizes = true;
}

}  // namespace tileweave::ir
