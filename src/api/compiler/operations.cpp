#include "api/compiler/states.h"
#include "frontend/ops/atomics.h"
#include "frontend/ops/copy.h"
#include "frontend/ops/debug.h"
#include "frontend/ops/gemm.h"
#include "frontend/ops/hints.h"
#include "frontend/ops/reduce.h"
#include "frontend/ops/scan.h"
#include "frontend/ops/threads.h"

namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

void fold(BuilderState& state, ir::Combiner combiner, const Region& src, const Region& dst,
          const ReduceOptions& options, Where at) {
  state.write(at, [&](frontend::Builder& b) {
    frontend::reduce(b, combiner, state.own(src), state.own(dst), {.dim = options.dim, .clear = options.clear});
  });
}

ir::Expr update(BuilderState& state, ir::Atomic::Kind kind, const Region& dst, const Expr& value, Where at,
                const frontend::AtomicOptions& options = {}) {
  return state.write(at, [&](frontend::Builder& b) {
    const frontend::Operand& target = state.own(dst);
    return frontend::atomic(b, kind, target, unwrap(value, target.buffer()->dtype), options);
  });
}

bool is_element(const Region& region) { return state_of(region)->operand.form == frontend::Operand::Form::Element; }

}  // namespace

void Builder::copy(const Region& src, const Region& dst, Where at) {
  BuilderState& state = *state_of(*this);
  state.write(at, [&](frontend::Builder& b) { frontend::copy(b, state.own(src), state.own(dst)); });
}

void Builder::transpose(const Region& src, const Region& dst, Where at) {
  BuilderState& state = *state_of(*this);
  state.write(at, [&](frontend::Builder& b) { frontend::transpose(b, state.own(src), state.own(dst)); });
}

void Builder::fill(const Region& dst, const Expr& value, Where at) {
  BuilderState& state = *state_of(*this);
  state.write(at, [&](frontend::Builder& b) {
    const frontend::Operand& target = state.own(dst);
    frontend::fill(b, target, unwrap(value, target.buffer()->dtype));
  });
}

void Builder::gemm(const Region& a, const Region& b, const Region& c, const GemmOptions& options, Where at) {
  BuilderState& state = *state_of(*this);
  state.write(at, [&](frontend::Builder& builder) {
    frontend::gemm(builder, state.own(a), state.own(b), state.own(c),
                   {options.transpose_a, options.transpose_b, ir::bool_constant(options.clear)});
  });
}

void Builder::reduce_sum(const Region& src, const Region& dst, const ReduceOptions& options, Where at) {
  fold(*state_of(*this), ir::Combiner::Sum, src, dst, options, at);
}

void Builder::reduce_max(const Region& src, const Region& dst, const ReduceOptions& options, Where at) {
  fold(*state_of(*this), ir::Combiner::Max, src, dst, options, at);
}

void Builder::reduce_min(const Region& src, const Region& dst, const ReduceOptions& options, Where at) {
  fold(*state_of(*this), ir::Combiner::Min, src, dst, options, at);
}

void Builder::cumsum(const Region& src, const Region& dst, int dim, Where at) {
  BuilderState& state = *state_of(*this);
  state.write(at, [&](frontend::Builder& b) {
    frontend::scan(b, ir::Combiner::Sum, state.own(src), state.own(dst), dim, false);
  });
}

void Builder::atomic_add(const Region& dst, const Expr& value, Where at) {
  update(*state_of(*this), ir::Atomic::Kind::Add, dst, value, at);
}

void Builder::atomic_max(const Region& dst, const Expr& value, Where at) {
  update(*state_of(*this), ir::Atomic::Kind::Max, dst, value, at);
}

void Builder::atomic_min(const Region& dst, const Expr& value, Where at) {
  update(*state_of(*this), ir::Atomic::Kind::Min, dst, value, at);
}

void Builder::atomic_add(const Region& dst, const Region& src, Where at) {
  if (is_element(src)) return atomic_add(dst, Expr(src, at), at);
  BuilderState& state = *state_of(*this);
  state.write(at, [&](frontend::Builder& b) {
    frontend::tile_atomic(b, ir::Atomic::Kind::Add, state.own(dst), state.own(src));
  });
}

Expr Builder::fetch_add(const Region& dst, const Expr& value, Where at) {
  return wrap(update(*state_of(*this), ir::Atomic::Kind::Add, dst, value, at, {.return_previous = true}));
}

Expr Builder::thread_index(Where at) {
  return state_of(*this)->write(at, [](frontend::Builder& b) { return wrap(b.flat_thread_index()); });
}

void Builder::sync_threads(Where at) {
  state_of(*this)->write(at, [](frontend::Builder& b) { frontend::sync_threads(b, {}, {}); });
}

void Builder::use_swizzle(int panel, Where at) {
  state_of(*this)->write(at, [&](frontend::Builder& b) { frontend::set_block_order(b, panel, false); });
}

void Builder::require(const Expr& condition, const std::string& message, Where at) {
  state_of(*this)->write(at, [&](frontend::Builder& b) { b.require(unwrap(condition), message); });
}

void Builder::print(const std::string& message, const Expr& value, Where at) {
  state_of(*this)->write(at, [&](frontend::Builder& b) { frontend::print_value(b, message, unwrap(value)); });
}

}  // namespace tw
