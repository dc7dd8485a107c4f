#include "frontend/ops/wide_access.h"

#include <functional>
#include <vector>

#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

constexpr int kWordBits = 32;

/// Consecutive elements along the last axis of a buffer of scalars.
struct Run {
  Buffer buffer;
  std::vector<Expr> first;
  int length = 0;

  DType type() const { return buffer->dtype.with_lanes(length); }
};

Run run_at(Builder& b, const Operand& operand, const WideAccess& access) {
  Buffer buffer = operand.buffer();
  std::vector<Expr> first = pinned(b, operand).region.origin;
  if (buffer->scope != access.scope || first.empty()) {
    throw b.error("this access is to an array in {} memory, which `{}` is not", access.scope, buffer->name);
  }
  if (!buffer->strides.empty() && !is_int(buffer->strides.back(), 1)) {
    throw b.error("this access takes neighbouring elements, but the last stride of `{}` is {}", buffer->name,
                  buffer->strides.back());
  }
  if (const DType type = buffer->dtype; type.lanes > 1 || type.is_bool() || type.bits() > access.bits) {
    const DType part = type.bits() >= kWordBits ? kUInt32 : kUInt8;
    first.back() = first.back() * (type.bits() / part.bits());
    buffer = view(b, buffer, std::nullopt, part);
  }
  const int length = access.bits / buffer->dtype.bits();
  const bool may_cross_rows = first.size() > 1 && !is_int(buffer->shape.back() % length, 0);
  if (may_cross_rows && is_contiguous(buffer)) {
    if (buffer->scope == Scope::Global) first.front() = cast(kInt64, first.front());
    first = {scalar::flatten(first, buffer->shape)};
    buffer = view(b, buffer, std::vector{element_count(buffer->shape)}, buffer->dtype);
  }
  return {buffer, first, length};
}

/// Calls `move` with the indices of each element of the run, and its lane.
void for_each_lane(Builder& b, Run run, const Expr& predicate,
                   const std::function<void(const std::vector<Expr>&, const Expr&)>& move) {
  b.branch(predicate ? predicate : bool_constant(true), [&] {
    const Expr start = b.let("", run.first.back());
    const Expr is_aligned = equals(start % run.length, 0);
    if (is_contiguous(run.buffer) && is_int(is_aligned, 0)) {
      throw b.error("an access of {} bytes must start at a multiple of {} elements of `{}`, not at {}",
                    run.type().bytes(), run.length, run.buffer->name, start);
    }
    // The rows of a strided tensor may start anywhere, so its indices say nothing of addresses.
    if (is_contiguous(run.buffer)) b.assume(is_aligned);
    b.loop(run.length, {LoopKind::Vectorized}, [&](const Expr& lane) {
      run.first.back() = start + lane;
      move(run.first, lane);
    });
  });
}

}  // namespace

Expr load_wide(Builder& b, const Operand& source, const WideAccess& access) {
  const Run run = run_at(b, source, access);
  const DType type = run.buffer->dtype;
  const Buffer loaded = b.allocate(Scope::Local, {run.length}, type, "loaded");
  if (access.predicate) {
    const Expr zero = reinterpret(type, int_constant(parse_dtype(format("uint{}", type.bits())).value_or(type), 0));
    b.loop(run.length, {LoopKind::Unrolled}, [&](const Expr& lane) { b.emit(Store{loaded, {lane}, zero}); });
  }
  for_each_lane(b, run, access.predicate, [&](const std::vector<Expr>& indices, const Expr& lane) {
    b.emit(Store{loaded, {lane}, load(run.buffer, indices)});
  });
  const Expr lanes = element(b, loaded, {scalar::ramp(0, 1, run.length)});
  return b.let("", scalar::bit_cast(kUInt32.with_lanes(access.bits / kWordBits), lanes));
}

void store_wide(Builder& b, const Operand& target, const Expr& value, const WideAccess& access) {
  const bool is_word = access.bits == kWordBits && value->type.lanes == 1 && value->type.is_int() &&
                       (value->type.bits() < kWordBits || as_int(value));
  if (!is_word && value->type.bits() != access.bits) {
    throw b.error("this access stores {} bits, but `{}` is {}", access.bits, value, value->type);
  }
  const Run run = run_at(b, target, access);
  const Buffer stored = b.allocate(Scope::Local, {run.length}, run.buffer->dtype, "stored");
  const Expr lanes = scalar::bit_cast(run.type(), is_word ? scalar::convert(kUInt32, value) : value);
  store(b, stored, {scalar::ramp(0, 1, run.length)}, lanes);
  for_each_lane(b, run, access.predicate, [&](const std::vector<Expr>& indices, const Expr& lane) {
    b.emit(Store{run.buffer, indices, load(stored, {lane})});
  });
}

void prefetch(Builder& b, const Operand& element, Prefetch::Cache cache) {
  const bool admits_local = cache == Prefetch::Cache::L1 || cache == Prefetch::Cache::L2;
  if (element.buffer()->scope == Scope::Local && admits_local) return;
  b.emit(Prefetch{address(b, element), cache});
}

}  // namespace tileweave::frontend
