#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "dtype_caster.h"
#include "frontend/negative_indices.h"
#include "frontend/ops/atomics.h"
#include "frontend/ops/copy.h"
#include "frontend/ops/debug.h"
#include "frontend/ops/gemm.h"
#include "frontend/ops/hints.h"
#include "frontend/ops/layouts.h"
#include "frontend/ops/random.h"
#include "frontend/ops/reduce.h"
#include "frontend/ops/scan.h"
#include "frontend/ops/sort.h"
#include "frontend/ops/source_kernel.h"
#include "frontend/ops/threads.h"
#include "frontend/ops/tile_order.h"
#include "frontend/ops/wide_access.h"
#include "ir/scalar.h"

// The builder, with the language's operations as its methods.
namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace frontend;  // NOLINT(google-build-using-namespace)

using Operands = std::vector<Operand>;

/// Opaque to Python, which a plain `Block` would not be.
struct Statements {
  Block block;
};

void bind_enumerations(nb::module_& module) {
  nb::enum_<LoopKind>(module, "LoopKind")
      .value("SERIAL", LoopKind::Serial)
      .value("UNROLLED", LoopKind::Unrolled)
      .value("VECTORIZED", LoopKind::Vectorized)
      .value("PIPELINED", LoopKind::Pipelined);
  nb::enum_<Jump::Kind>(module, "Jump")
      .value("BREAK", Jump::Kind::Break)
      .value("CONTINUE", Jump::Kind::Continue)
      .value("RETURN", Jump::Kind::Return);
  nb::enum_<WarpPolicy>(module, "WarpPolicy")
      .value("SQUARE", WarpPolicy::Square)
      .value("FULL_ROW", WarpPolicy::FullRow)
      .value("FULL_COL", WarpPolicy::FullCol);
  nb::enum_<Gemm::Completion>(module, "Completion")
      .value("IN_ORDER", Gemm::Completion::InOrder)
      .value("AT_WAIT", Gemm::Completion::AtWait)
      .value("AT_WAIT_ON_WGMMA", Gemm::Completion::AtWaitOnWgmma);
  nb::enum_<Combiner>(module, "Combiner")
      .value("SUM", Combiner::Sum)
      .value("MAX", Combiner::Max)
      .value("MIN", Combiner::Min)
      .value("MAX_PROPAGATING_NAN", Combiner::MaxPropagatingNan)
      .value("MIN_PROPAGATING_NAN", Combiner::MinPropagatingNan)
      .value("BIT_AND", Combiner::BitAnd)
      .value("BIT_OR", Combiner::BitOr)
      .value("BIT_XOR", Combiner::BitXor);
  nb::enum_<Atomic::Kind>(module, "Atomic")
      .value("ADD", Atomic::Kind::Add)
      .value("MAX", Atomic::Kind::Max)
      .value("MIN", Atomic::Kind::Min)
      .value("OR", Atomic::Kind::Or)
      .value("STORE", Atomic::Kind::Store);
  nb::enum_<MemoryOrder>(module, "MemoryOrder")
      .value("RELAXED", MemoryOrder::Relaxed)
      .value("ACQUIRE", MemoryOrder::Acquire)
      .value("RELEASE", MemoryOrder::Release)
      .value("ACQUIRE_RELEASE", MemoryOrder::AcquireRelease)
      .value("SEQUENTIAL", MemoryOrder::Sequential);
  nb::enum_<WarpExchange::Kind>(module, "Exchange")
      .value("INDEX", WarpExchange::Kind::ShuffleIndex)
      .value("XOR", WarpExchange::Kind::ShuffleXor)
      .value("UP", WarpExchange::Kind::ShuffleUp)
      .value("DOWN", WarpExchange::Kind::ShuffleDown)
      .value("ANY", WarpExchange::Kind::Any)
      .value("ALL", WarpExchange::Kind::All)
      .value("BALLOT", WarpExchange::Kind::Ballot)
      .value("MATCH_ANY", WarpExchange::Kind::MatchAny)
      .value("MATCH_ALL", WarpExchange::Kind::MatchAll);
  nb::enum_<Prefetch::Cache>(module, "Cache")
      .value("L1", Prefetch::Cache::L1)
      .value("UNIFORM_L1", Prefetch::Cache::UniformL1)
      .value("L2", Prefetch::Cache::L2)
      .value("L2_EVICT_NORMAL", Prefetch::Cache::L2EvictNormal)
      .value("L2_EVICT_LAST", Prefetch::Cache::L2EvictLast);
}

void bind_declarations(nb::class_<Builder>& builder) {
  builder.def(nb::init<std::string, Location>())
      .def("set_location", &Builder::set_location)
      .def("location", [](const Builder& b) { return b.location(); })
      .def("fail", [](const Builder& b, std::string_view message,
                      std::string_view help) { throw b.error("{}", message).help("{}", help); })
      .def("tensor", &Builder::tensor)
      .def("scalar", [](Builder& b, const Expr& variable) { return b.scalar(variable->var); })
      .def("match_tensor", &Builder::match_tensor)
      .def("reorder_parameters", &Builder::reorder_parameters)
      .def("allocate", &Builder::allocate)
      .def("variable", [](Builder& b, DType type, const Expr& initial) { return load(b.variable(type, initial), {}); })
      .def("fresh", [](Builder& b, DType type) { return Expr(b.fresh(type, "value")); })
      .def("name", &Builder::name)
      .def("let", &Builder::let)
      .def("define", [](Builder& b, const Expr& variable, const Expr& value) { b.define(variable->var, value); })
      .def("sample", &Builder::sample)
      .def("is_known_at_launch",
           [](const Builder& b, const Expr& value) { return static_cast<bool>(b.inlined_for_launch(value)); })
      .def("now", [](Builder& b) { return b.writes().now(); })
      .def("note_loop", [](Builder& b) { b.writes().note_loop(); })
      .def("may_have_changed",
           [](Builder& b, const Expr& value, int64_t since) { return b.writes().may_have_changed(value, since); })
      .def("assume", &Builder::assume)
      .def("require", &Builder::require)
      .def("finish", &Builder::finish);
}

void bind_control(nb::class_<Builder>& builder) {
  builder.def("begin_kernel", &Builder::begin_kernel)
      .def("begin_if", &Builder::begin_if)
      .def("begin_else", &Builder::begin_else)
      .def(
          "begin_loop",
          [](Builder& b, const Expr& start, const Expr& stop, const Expr& step, LoopKind kind, int stages, int unroll) {
            return b.begin_loop({start, stop, step}, {kind, stages, unroll});
          })
      .def("begin_parallel", &Builder::begin_parallel)
      .def("begin_while",
           [](Builder& b, const Expr& condition, const Statements& test) { b.begin_while(condition, test.block); })
      .def("begin_persistent", &begin_persistent)
      .def("begin_warp_groups", &begin_warp_groups)
      .def("begin_hardware_loop", &begin_hardware_loop)
      .def("begin_aside", &Builder::begin_aside)
      .def("end_aside", [](Builder& b) { return Statements{b.end_aside()}; })
      .def("end_to", &Builder::end_to)
      .def("depth", &Builder::depth)
      .def("choose",
           [](Builder& b, const Expr& condition, const Statements& first, const Expr& then, const Statements& second,
              const Expr& otherwise) {
             return b.choose(condition, {first.block, then}, {second.block, otherwise});
           })
      .def("select", [](const Builder& b, const Expr& condition, const Expr& then,
                        const Expr& otherwise) { return select_with_wrapping(b.facts(), condition, then, otherwise); })
      .def("jump", [](Builder& b, Jump::Kind kind) { b.emit(Jump{kind}); })
      .def("in_kernel", &Builder::in_kernel)
      .def("grid", [](Builder& b, std::string_view user) { return b.current_kernel(user).grid; })
      .def("threads", [](Builder& b, std::string_view user) { return b.current_kernel(user).threads; })
      .def("block_index", [](Builder& b, std::string_view user,
                             int axis) { return Expr(b.current_kernel(user).block_index.at(axis)); })
      .def("thread_index", [](Builder& b, std::string_view user,
                              int axis) { return Expr(b.current_kernel(user).thread_index.at(axis)); })
      .def("flat_thread_index", &Builder::flat_thread_index)
      .def("ignore_schedule", &Builder::ignore_schedule)
      .def("name_kernel", [](Builder& b, std::string name) { b.current_kernel("a name").name = std::move(name); })
      .def("set_block_order", &set_block_order)
      .def("set_min_blocks_per_sm", &set_min_blocks_per_sm)
      .def("set_safe_value", &set_safe_value)
      .def("set_safe_value_since", &set_safe_value_since)
      .def("name_since", &Builder::name_since)
      .def("position", &Builder::position)
      .def("set_l2_hit_ratio", &set_l2_hit_ratio)
      .def("set_memory_layout", &set_memory_layout)
      .def("set_fragment_layout", &set_fragment_layout)
      .def("set_loop_layout", &set_loop_layout)
      .def("allow_aliasing", &allow_aliasing)
      .def("import_source", &import_source);
}

void bind_accesses(nb::class_<Builder>& builder) {
  using Subscripts = std::vector<Subscript>;
  builder.def("element", &element)
      .def("slice", &slice)
      .def("vector_load", nb::overload_cast<const Builder&, const Buffer&, const Subscripts&>(&vector_load))
      .def("load_operand", nb::overload_cast<const Builder&, const Operand&>(&vector_load))
      .def("store", nb::overload_cast<Builder&, const Buffer&, const Subscripts&, const Expr&>(&store))
      .def("store_operand", nb::overload_cast<Builder&, const Operand&, const Expr&>(&store))
      .def("pinned", &pinned)
      .def("view", &view, nb::arg("buffer"), nb::arg("shape").none(), nb::arg("dtype"))
      .def("strided_view", &strided_view)
      .def("tensor_at", &tensor_at)
      .def("address", &address)
      .def("load_wide",
           [](Builder& b, const Operand& source, Scope scope, int bits, const Expr& predicate) {
             return load_wide(b, source, {scope, bits, predicate});
           })
      .def("store_wide",
           [](Builder& b, const Operand& target, const Expr& value, Scope scope, int bits, const Expr& predicate) {
             store_wide(b, target, value, {scope, bits, predicate});
           })
      .def("prefetch", &prefetch)
      .def("atomic",
           [](Builder& b, Atomic::Kind kind, const Operand& dst, const Expr& value, MemoryOrder order, bool previous) {
             return atomic(b, kind, dst, value, {order, previous});
           })
      .def("tile_atomic",
           [](Builder& b, Atomic::Kind kind, const Operand& dst, const Operand& values, MemoryOrder order,
              bool previous) {
             tile_atomic(b, kind, dst, values, {order, previous});
           })
      .def("atomic_add_run", &atomic_add_run)
      .def("atomic_exchange", &atomic_exchange)
      .def("atomic_load", &atomic_load);
}

void bind_tile_operations(nb::class_<Builder>& builder) {
  builder
      .def("copy",
           [](Builder& b, const Operand& src, const Operand& dst, bool allow_tma, int vector_width) {
             copy(b, src, dst, {allow_tma, vector_width});
           })
      .def("transpose", &transpose)
      .def("fill", nb::overload_cast<Builder&, const Operand&, const Expr&>(&frontend::fill))
      .def("im2col",
           [](Builder& b, const Buffer& image, const Operand& tile, const Expr& row_step, const Expr& column_step,
              const std::array<Expr, 4>& window) {
             im2col(b, image, tile, row_step, column_step, {window[0], window[1], window[2], window[3]});
           })
      .def("gemm", &gemm)
      .def("float32_gemm", &float32_gemm)
      .def("sparse_gemm", &sparse_gemm)
      .def("dot4", &dot4)
      .def("reduce",
           [](Builder& b, Combiner combiner, const Operand& src, const Operand& dst, int dim, bool clear,
              bool absolute) {
             reduce(b, combiner, src, dst, {dim, clear, absolute});
           })
      .def("scan", nb::overload_cast<Builder&, Combiner, const Operand&, const Operand&, int, bool>(&scan))
      .def("scan_by",
           nb::overload_cast<Builder&, const Combination&, const Operands&, const Operands&, int, bool>(&scan))
      .def("fold", &fold)
      .def("sort",
           [](Builder& b, const Operand& src, const Operand& values, const std::optional<Operand>& indices, int dim,
              bool descending, bool whole) {
             sort(b, src, values, indices, {dim, descending, whole});
           })
      .def("index_of_extreme", &index_of_extreme)
      .def("test_elements", &test_elements)
      .def("allocate_reducer", &allocate_reducer)
      .def("open_reducer", &open_reducer)
      .def("update_reducer", &update_reducer)
      .def("close_reducer", &close_reducer);
}

void bind_thread_operations(nb::class_<Builder>& builder) {
  builder.def("is_elected", &is_elected)
      .def("sync_threads", &sync_threads)
      .def("sync_grid", [](Builder& b) { b.emit(SyncGrid{}); })
      .def("wait_for_predecessor", [](Builder& b) { b.emit(LaunchDependency{LaunchDependency::Kind::Wait}); })
      .def("release_successor", [](Builder& b) { b.emit(LaunchDependency{LaunchDependency::Kind::Release}); })
      .def("sync_warp", &sync_warp)
      .def("shuffle",
           nb::overload_cast<Builder&, WarpExchange::Kind, const Expr&, const Expr&, const Expr&, const Expr&>(
               &frontend::shuffle))
      .def("vote", &vote)
      .def("match", &match)
      .def("active_mask", &active_mask)
      .def("count_in_block", &count_in_block)
      .def("warp_reduce", &warp_reduce)
      .def("all_reduce", &all_reduce)
      .def("print_value", &print_value)
      .def("print_tile", &print_tile)
      .def("device_assert",
           [](Builder& b, const Expr& condition, std::string message) {
             b.emit(Assert{scalar::condition(condition), std::move(message)});
           })
      .def("call_extern", &call_extern)
      .def("call_source_kernel", &call_source_kernel);
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_enumerations(module);
  nb::class_<Statements>(module, "Statements").def("__bool__", [](const Statements& s) { return !s.block.empty(); });
  nb::class_<Combination>(module, "Combination")
      .def("__init__", [](Combination* self, std::vector<Expr> left, std::vector<Expr> right, const Statements& body,
                          std::vector<Expr> results) {
        new (self) Combination{std::move(left), std::move(right), body.block, std::move(results)};
      });
  nb::class_<GemmOptions>(module, "GemmOptions").def(nb::init<bool, bool, Expr, WarpPolicy, Gemm::Completion>());
  nb::class_<Builder> builder(module, "Builder");
  bind_declarations(builder);
  bind_control(builder);
  bind_accesses(builder);
  bind_tile_operations(builder);
  bind_thread_operations(builder);
  bind_manual_scheduling(module);
  nb::class_<RandomStream>(module, "RandomStream")
      .def(nb::init<Builder&, const Expr&, const Expr&, const Expr&>())
      .def("next_word", &RandomStream::next_word)
      .def("uniform", &RandomStream::uniform)
      .def("normal", &RandomStream::normal);
}

}  // namespace tileweave::python
