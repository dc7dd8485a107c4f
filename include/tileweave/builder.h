#pragma once

#include <tileweave/buffer.h>

#include <cstddef>
#include <functional>
#include <utility>

namespace tw {

namespace detail {
struct BuilderState;
struct FunctionState;
}  // namespace detail

/// Parameters, and the kernels that one call launches in order.
class Function : public detail::Handle<const detail::FunctionState> {
 public:
  using Handle::Handle;

  /// The IR, for people.
  std::string text() const;
};

struct GemmOptions {
  bool transpose_a = false;  // `a` is stored K x M.
  bool transpose_b = false;  // `b` is stored N x K.
  bool clear = false;        // Overwrite `c`.
};

struct ReduceOptions {
  int dim = -1;       // The axis to fold; a negative one counts from the last.
  bool clear = true;  // Otherwise what `dst` holds is folded in too.
};

/// Writes a function, statement by statement. The body of a kernel, loop or branch is a C++ function, which is called
/// once, at once. Each operation means what its namesake in the Python language does.
///
///     tw::Builder b("twice");
///     const tw::Expr n = b.size("n");
///     const tw::Buffer x = b.tensor("x", {n}, tw::DType::Float32);
///     b.kernel({ceil_div(n, 256)}, 128, [&](tw::Expr block) {
///       b.parallel({256}, [&](tw::Expr i) { x[block * 256 + i] *= 2; });
///     });
///     const tw::Function twice = b.finish();
///
/// A mistake is a `CompileError`, after which the builder refuses further work. One thread at a time may use a builder.
class Builder : public detail::Handle<detail::BuilderState> {
 public:
  using Shape = std::vector<Expr>;

  explicit Builder(const std::string& name, Where at = Where::current());
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  Function finish(Where at = Where::current());

  /// An int32 that each call reads from the shapes and strides of its tensors.
  Expr size(const std::string& name, Where at = Where::current());
  /// Appends a tensor parameter, which kernels may read and write. It is row-major unless it has `strides`.
  Buffer tensor(const std::string& name, const Shape& shape, DType dtype, const Shape& strides = {},
                Where at = Where::current());
  /// Appends a tensor that a call allocates and returns.
  Buffer output(const std::string& name, const Shape& shape, DType dtype, Where at = Where::current());
  /// Appends a number that each call passes.
  Expr scalar(const std::string& name, DType dtype, Where at = Where::current());

  // Memory with undefined contents. Only `scratch` may have sizes that are not constant.
  /// In a block's shared memory.
  Buffer shared(const std::string& name, const Shape& shape, DType dtype, Where at = Where::current());
  /// One tile, spread over the registers of the threads.
  Buffer fragment(const std::string& name, const Shape& shape, DType dtype, Where at = Where::current());
  /// An array of each thread.
  Buffer local(const std::string& name, const Shape& shape, DType dtype, Where at = Where::current());
  /// In global memory, for one call.
  Buffer scratch(const std::string& name, const Shape& shape, DType dtype, Where at = Where::current());
  /// The same storage, in row-major order.
  Buffer reshape(const Buffer& buffer, const Shape& shape, Where at = Where::current());
  /// A scalar of each thread that can be assigned to.
  Region variable(const std::string& name, DType dtype, const Expr& initial, Where at = Where::current());

  /// Every thread of every block runs `body`, which takes a block index for each axis of the grid.
  template <size_t N, class Body>
  void kernel(const Expr (&grid)[N], int threads, Body&& body, Where at = Where::current()) {
    kernel_of({grid, grid + N}, threads, spread(body, std::make_index_sequence<N>()), at);
  }
  /// Unordered iterations, spread over the threads. They must not race. `body` takes an index for each extent.
  template <size_t N, class Body>
  void parallel(const Expr (&extents)[N], Body&& body, Where at = Where::current()) {
    parallel_of({extents, extents + N}, spread(body, std::make_index_sequence<N>()), at);
  }
  /// A loop from 0 up to `extent`.
  void serial(const Expr& extent, const std::function<void(Expr)>& body, Where at = Where::current());
  void unrolled(const Expr& extent, const std::function<void(Expr)>& body, Where at = Where::current());
  /// Means the same as `serial`, with loads from global memory running up to `stages` iterations ahead.
  void pipelined(const Expr& extent, int stages, const std::function<void(Expr)>& body, Where at = Where::current());
  /// The elements that `condition` reads are read again before each iteration.
  void while_loop(const std::function<Expr()>& condition, const std::function<void()>& body,
                  Where at = Where::current());
  void break_loop(Where at = Where::current());
  /// Around a kernel, it decides whether that is launched.
  void when(const Expr& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {},
            Where at = Where::current());

  /// Copies between any two kinds of memory, and converts. Beyond a tensor's edge, loads give zero and stores are lost.
  void copy(const Region& src, const Region& dst, Where at = Where::current());
  void transpose(const Region& src, const Region& dst, Where at = Where::current());
  void fill(const Region& dst, const Expr& value, Where at = Where::current());
  /// Adds the product of `a` (M x K) and `b` (K x N) to the fragment `c`.
  void gemm(const Region& a, const Region& b, const Region& c, const GemmOptions& options = {},
            Where at = Where::current());
  /// Folds one axis of `src` into `dst`, in the type of `dst`.
  void reduce_sum(const Region& src, const Region& dst, const ReduceOptions& options = {}, Where at = Where::current());
  void reduce_max(const Region& src, const Region& dst, const ReduceOptions& options = {}, Where at = Where::current());
  void reduce_min(const Region& src, const Region& dst, const ReduceOptions& options = {}, Where at = Where::current());
  /// An inclusive scan along `dim`. `dst` may be `src`.
  void cumsum(const Region& src, const Region& dst, int dim, Where at = Where::current());

  /// Relaxed atomics: on an element, one in each thread; on a tile, one for each element.
  void atomic_add(const Region& dst, const Expr& value, Where at = Where::current());
  void atomic_max(const Region& dst, const Expr& value, Where at = Where::current());
  void atomic_min(const Region& dst, const Expr& value, Where at = Where::current());
  /// Adds each element of `src` to the one that `copy` would write.
  void atomic_add(const Region& dst, const Region& src, Where at = Where::current());
  /// `atomic_add` on an element, which gives what it held before.
  Expr fetch_add(const Region& dst, const Expr& value, Where at = Where::current());

  /// The thread's number in its block. A branch on it narrows the threads that share the tile operations inside.
  Expr thread_index(Where at = Where::current());
  /// Seldom needed: the compiler places the barriers within one range of threads.
  void sync_threads(Where at = Where::current());
  /// Has consecutive blocks walk panels of this many rows of the grid, for the L2 cache.
  void use_swizzle(int panel, Where at = Where::current());
  /// Fails the call unless `condition` holds; or the kernel, if the condition is known only there.
  void require(const Expr& condition, const std::string& message, Where at = Where::current());
  /// Each thread that gets here prints a line.
  void print(const std::string& message, const Expr& value, Where at = Where::current());

 private:
  using IndexedBody = std::function<void(const Shape&)>;

  template <class Body, size_t... Axis>
  static IndexedBody spread(Body& body, std::index_sequence<Axis...> /*axes*/) {
    return [&body](const Shape& indices) { body(indices[Axis]...); };
  }
  void kernel_of(const Shape& grid, int threads, const IndexedBody& body, Where at);
  void parallel_of(const Shape& extents, const IndexedBody& body, Where at);
};

}  // namespace tw
