#include "api/compiler/states.h"
#include "ir/printer.h"

// Declarations and scopes. The operations are in operations.cpp.
namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

template <class Declare>
Buffer declared(const Builder& builder, Where at, const Declare& declare) {
  const std::shared_ptr<BuilderState>& owner = state_of(builder);
  return Buffer(std::make_shared<const BufferState>(BufferState{owner, owner->write(at, declare)}));
}

Buffer allocated(const Builder& builder, ir::Scope scope, const std::string& name, const Builder::Shape& shape,
                 DType dtype, Where at) {
  return declared(builder, at,
                  [&](frontend::Builder& b) { return b.allocate(scope, unwrap(shape), internal(dtype), name); });
}

void loop(BuilderState& state, const Expr& extent, frontend::LoopHints hints, const std::function<void(Expr)>& body,
          Where at) {
  const Expr index =
      wrap(state.write(at, [&](frontend::Builder& b) { return b.begin_loop({.stop = unwrap(extent)}, hints); }));
  state.run_and_end([&] { body(index); }, at);
}

void check_owner(const BuilderState& state, const BuilderState& owner, const ir::Buffer& buffer) {
  if (&owner == &state) return;
  throw state.builder.error("`{}` belongs to another builder", buffer->name)
      .note(buffer->declared_at, "it is declared here");
}

}  // namespace

void BuilderState::run(const std::function<void()>& body, Where at) {
  try {
    body();
  } catch (const std::bad_function_call&) {
    closed = "has failed";
    throw error<CompileError>(at, "the body is an empty function");
  } catch (...) {
    closed = "has failed";
    throw;
  }
}

void BuilderState::run_and_end(const std::function<void()>& body, Where at) {
  run(body, at);
  write(at, [](frontend::Builder& b) { b.end(); });
}

const ir::Buffer& BuilderState::own(const Buffer& buffer) const {
  const BufferState& declared = *state_of(buffer);
  check_owner(*this, *declared.owner, declared.buffer);
  return declared.buffer;
}

const frontend::Operand& BuilderState::own(const Region& region) const {
  const RegionState& place = *state_of(region);
  check_owner(*this, *place.owner, place.operand.buffer());
  return place.operand;
}

std::string Function::text() const { return to_text(state_of(*this)->function); }

Builder::Builder(const std::string& name, Where at) : Handle(std::make_shared<BuilderState>(name, at)) {}

Function Builder::finish(Where at) {
  BuilderState& state = *state_of(*this);
  ir::Function function = state.write(at, [](frontend::Builder& b) {
    if (b.depth() > 0) throw b.error("a function cannot be finished inside one of its kernels or branches");
    return b.finish();
  });
  state.closed = "has finished its function";
  return Function(std::make_shared<const FunctionState>(FunctionState{std::move(function), state.outputs}));
}

Expr Builder::size(const std::string& name, Where at) {
  return state_of(*this)->write(at, [&](frontend::Builder&) { return wrap(ir::make_var(name)); });
}

Buffer Builder::tensor(const std::string& name, const Shape& shape, DType dtype, const Shape& strides, Where at) {
  ++state_of(*this)->parameters;
  return declared(
      *this, at, [&](frontend::Builder& b) { return b.tensor(name, unwrap(shape), internal(dtype), unwrap(strides)); });
}

Buffer Builder::output(const std::string& name, const Shape& shape, DType dtype, Where at) {
  BuilderState& state = *state_of(*this);
  state.outputs.push_back(state.parameters);
  return tensor(name, shape, dtype, {}, at);
}

Expr Builder::scalar(const std::string& name, DType dtype, Where at) {
  ++state_of(*this)->parameters;
  return state_of(*this)->write(
      at, [&](frontend::Builder& b) { return wrap(b.scalar(ir::make_var(name, internal(dtype)))); });
}

Buffer Builder::shared(const std::string& name, const Shape& shape, DType dtype, Where at) {
  return allocated(*this, ir::Scope::Shared, name, shape, dtype, at);
}

Buffer Builder::fragment(const std::string& name, const Shape& shape, DType dtype, Where at) {
  return allocated(*this, ir::Scope::Fragment, name, shape, dtype, at);
}

Buffer Builder::local(const std::string& name, const Shape& shape, DType dtype, Where at) {
  return allocated(*this, ir::Scope::Local, name, shape, dtype, at);
}

Buffer Builder::scratch(const std::string& name, const Shape& shape, DType dtype, Where at) {
  return allocated(*this, ir::Scope::Global, name, shape, dtype, at);
}

Buffer Builder::reshape(const Buffer& buffer, const Shape& shape, Where at) {
  return declared(*this, at, [&](frontend::Builder& b) {
    const ir::Buffer& storage = state_of(*this)->own(buffer);
    return view(b, storage, unwrap(shape), storage->dtype);
  });
}

Region Builder::variable(const std::string& name, DType dtype, const Expr& initial, Where at) {
  const Buffer buffer = declared(*this, at, [&](frontend::Builder& b) {
    return b.variable(internal(dtype), unwrap(initial, internal(dtype)), name);
  });
  return buffer[Subscripts(std::initializer_list<Subscript>(), at)];
}

void Builder::kernel_of(const Shape& grid, int threads, const IndexedBody& body, Where at) {
  BuilderState& state = *state_of(*this);
  const Shape indices =
      wrap(state.write(at, [&](frontend::Builder& b) { return b.begin_kernel(unwrap(grid), {threads}); }));
  state.run_and_end([&] { body(indices); }, at);
}

void Builder::parallel_of(const Shape& extents, const IndexedBody& body, Where at) {
  BuilderState& state = *state_of(*this);
  const Shape indices = wrap(state.write(at, [&](frontend::Builder& b) { return b.begin_parallel(unwrap(extents)); }));
  state.run_and_end([&] { body(indices); }, at);
}

void Builder::serial(const Expr& extent, const std::function<void(Expr)>& body, Where at) {
  loop(*state_of(*this), extent, {}, body, at);
}

void Builder::unrolled(const Expr& extent, const std::function<void(Expr)>& body, Where at) {
  loop(*state_of(*this), extent, {.kind = ir::LoopKind::Unrolled}, body, at);
}

void Builder::pipelined(const Expr& extent, int stages, const std::function<void(Expr)>& body, Where at) {
  loop(*state_of(*this), extent, {.kind = ir::LoopKind::Pipelined, .stages = stages}, body, at);
}

void Builder::while_loop(const std::function<Expr()>& condition, const std::function<void()>& body, Where at) {
  BuilderState& state = *state_of(*this);
  state.write(at, [](frontend::Builder& b) {
    b.current_kernel("a `while` loop");
    b.begin_aside();
  });
  ir::Expr holds;
  state.run([&] { holds = unwrap(condition()); }, at);
  state.write(at, [&](frontend::Builder& b) { b.begin_while(holds, b.end_aside()); });
  state.run_and_end(body, at);
}

void Builder::break_loop(Where at) {
  state_of(*this)->write(at, [](frontend::Builder& b) { b.emit(ir::Jump{ir::Jump::Kind::Break}); });
}

void Builder::when(const Expr& condition, const std::function<void()>& then, const std::function<void()>& otherwise,
                   Where at) {
  BuilderState& state = *state_of(*this);
  state.write(at, [&](frontend::Builder& b) { b.begin_if(unwrap(condition)); });
  if (!otherwise) return state.run_and_end(then, at);
  state.run(then, at);
  state.write(at, [](frontend::Builder& b) { b.begin_else(); });
  state.run_and_end(otherwise, at);
}

}  // namespace tw
