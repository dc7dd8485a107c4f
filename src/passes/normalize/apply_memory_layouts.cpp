#include <algorithm>

#include "analysis/liveness.h"
#include "ir/annotations.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/matrix_ops.h"
#include "ir/remote_ops.h"
#include "ir/scalar.h"
#include "ir/tensor_memory_ops.h"
#include "ir/unfold.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using ir::Atomic, ir::Op;

bool is_row_major(const Buffer& tensor) {
  return equal(tensor->strides, ir::make_buffer({.shape = tensor->shape})->strides);
}

/// Replaces a buffer, and the others that share its storage, with a flat one in the layout's order.
class Relayout {
 public:
  Relayout(Buffer buffer, ir::IndexMap map, Location at)
      : logical_(std::move(buffer)), map_(std::move(map)), at_(std::move(at)) {
    ir::BufferNode flat{.name = logical_->name, .dtype = logical_->dtype, .scope = logical_->scope};
    flat.shape = {ir::scalar::index(element_count(is_global() ? logical_->shape : map_.output_shape()), "a size")};
    if (is_global()) flat.view_of = storage_of(logical_);
    flat.declared_at = logical_->declared_at;
    physical_ = make_buffer(std::move(flat));
  }

  void run(CompilationUnit& unit, bool is_hint) {
    Block& body = unit.kernel.body;
    const bool is_observable = is_global() || analysis::addressed_buffers(body).contains(storage_of(logical_));
    const auto loads_rows = [&](const Stmt& stmt) {
      return stmt.is<ir::LoadMatrices>() && is_alias(stmt.as<ir::LoadMatrices>()->row.buffer);
    };
    // All that a matrix load can tell of a layout is which bytes lie together.
    const bool has_matrix_loads = contains(body, loads_rows);
    const bool must_follow = is_observable || (!is_hint && has_matrix_loads && !keeps_matrix_rows());
    if (!must_follow && (is_hint || has_matrix_loads || is_awkward(body))) return;
    safe_value_ = unit.safe_value(logical_);
    const Block loops = rewrite(body, [&](const Stmt& stmt) { return as_loops(stmt); });
    const Block read = transform(loops, [&](const Expr& expr) { return redirect_read(expr); });
    Block moved = rewrite(read, [&](const Stmt& stmt) { return redirect_statement(stmt); });
    if (const std::optional<Location> at = use_left_behind(body, moved)) {
      if (!must_follow) return;
      throw CompileError(*at, "this operation cannot follow the layout that `{}` is given", logical_->name)
          .help("use T.copy, or leave the layout to the compiler");
    }
    body = std::move(moved);
  }

 private:
  bool is_global() const { return logical_->scope == Scope::Global; }
  bool is_alias(const Buffer& buffer) const { return buffer && storage_of(buffer) == storage_of(logical_); }

  /// Whether following the layout would take an extra copy, or cannot be done.
  bool is_awkward(const Block& body) const {
    const auto is_retyped = [&](const Buffer& each) { return is_alias(each) && each->dtype != logical_->dtype; };
    const std::set<Buffer> buffers = buffers_of(body);
    return std::ranges::any_of(buffers, is_retyped) || contains(body, [&](const Stmt& stmt) {
             return (stmt.is<ir::Gemm>() || stmt.is<ir::AsyncGemm>() || stmt.is<ir::FactorCopy>() ||
                     stmt.is<ir::Reduce>()) &&
                    effects_of(stmt).touches(logical_);
           });
  }

  /// An operation of `after` that still names the buffer as `before` did, since the hardware addresses it.
  std::optional<Location> use_left_behind(const Block& before, const Block& after) const {
    const std::set<Buffer> originals = buffers_of(before);
    std::optional<Location> found;
    ir::walk(after, [&](const Stmt& stmt) {
      ir::Effects own;
      stmt.declare_effects(own);
      for (const ir::Access& access : own.accesses) {
        if (!found && is_alias(access.region.buffer) && originals.contains(access.region.buffer))
          found = stmt.location();
      }
    });
    return found;
  }

  /// Whether each aligned 16 bytes of the row-major order stay together, in order and aligned.
  bool keeps_matrix_rows() const {
    const int64_t run = std::max(ir::LoadMatrices::kRowBytes * 8 / logical_->dtype.bits(), 1);
    const std::vector<int64_t> offsets = map_.tabulate(map_.offset({map_.inputs.begin(), map_.inputs.end()}));
    for (int64_t i = 0; i < std::ssize(offsets); ++i) {
      if (i % run == 0 ? offsets[i] % run != 0 : offsets[i] != offsets[i - 1] + 1) return false;
    }
    return true;
  }

  /// Turns tile operations on the buffer into accesses to its elements.
  std::optional<Block> as_loops(const Stmt& stmt) const {
    ir::Effects effects;
    stmt.declare_effects(effects);
    if (stmt.is<ir::Unfold>() && effects_of(stmt).touches(logical_)) return stmt.as<ir::Unfold>()->body;
    if (!stmt.is_collective() || is_hardware_copy(stmt) || !effects.touches(logical_)) return std::nullopt;
    const Location& at = stmt.location();
    if (const auto* copy = stmt.as<ir::Copy>()) return Block{copy_as_loop({copy->src, copy->dst}, at, {})};
    if (const auto* fill = stmt.as<ir::Fill>()) return Block{fill_as_loop(*fill, at, {})};
    Block before;
    Block after;
    std::map<Buffer, Buffer> stand_ins;
    for (const ir::Access& access : effects.accesses) {
      const Buffer& buffer = access.region.buffer;
      if (!is_alias(buffer)) continue;
      const Buffer plain = ir::make_on_chip_buffer(buffer->name + "_plain", buffer->dtype, Scope::Shared,
                                                   constants_of(buffer->shape), buffer->declared_at);
      Region staged = access.region;
      staged.buffer = stand_ins.try_emplace(buffer, plain).first->second;
      if (access.reads()) before.push_back(copy_as_loop({access.region, staged}, at, {}));
      if (access.writes()) after.push_back(copy_as_loop({staged, access.region}, at, {}));
    }
    append(before, replace_buffers({stmt}, stand_ins));
    append(before, after);
    return before;
  }

  /// An element in the flat buffer, which has one axis to guard where the tensor had several.
  struct Place {
    Buffer buffer;
    std::vector<Expr> indices;
    Expr inside = ir::bool_constant(true);
  };

  Place place_of(const Buffer& buffer, std::vector<Expr> indices) const {
    if (buffer->dtype != logical_->dtype) {
      throw CompileError(at_, "`{}` has a layout of its own, so `{}` cannot view it as {}", logical_->name,
                         buffer->name, buffer->dtype);
    }
    Place place{physical_};
    std::vector<Expr> shape = buffer->shape;
    if (const std::optional<ir::Family> family = peer_family(buffer)) {
      place = {make_peer_view(physical_, *family), {indices.front()}};
      indices.erase(indices.begin());
      shape.erase(shape.begin());
    }
    for (size_t axis = 0; is_global() && axis < indices.size(); ++axis) {
      place.inside = logical_and(place.inside, logical_and(indices[axis] >= 0, indices[axis] < shape[axis]));
    }
    if (!peer_family(buffer) && is_global() && !is_row_major(buffer)) {
      Expr offset = ir::int_constant(kInt64, 0);
      for (size_t axis = 0; axis < indices.size(); ++axis)
        offset = offset + cast(kInt64, indices[axis]) * buffer->strides[axis];
      indices = ir::scalar::unflatten(offset, logical_->shape);
    } else if (!equal(shape, logical_->shape)) {
      indices = ir::scalar::unflatten(ir::scalar::flatten(indices, shape), logical_->shape);
    }
    place.indices.push_back(map_.offset(indices));
    return place;
  }

  Expr redirect_read(const Expr& expr) const {
    if (!is_alias(expr->buffer)) return expr;
    const Place place = place_of(expr->buffer, expr->args);
    if (expr->op == Op::AddressOf) return address_of(place.buffer, place.indices);
    return select(place.inside, load(place.buffer, place.indices), safe_value_);
  }

  std::optional<Block> redirect_statement(const Stmt& stmt) const {
    const Location& at = stmt.location();
    if (const auto* store = stmt.as<ir::Store>(); store != nullptr && is_alias(store->buffer))
      return redirected(at, *store, false);
    if (const auto* wait = stmt.as<ir::Wait>(); wait != nullptr && is_alias(wait->buffer))
      return redirected(at, *wait, true);
    if (const auto* matrices = stmt.as<ir::LoadMatrices>(); matrices != nullptr && is_alias(matrices->row.buffer)) {
      const Place place = place_of(matrices->row.buffer, matrices->row.origin);
      return Block{{at, ir::LoadMatrices{Region::element(place.buffer, place.indices), matrices->transposes,
                                         matrices->results}}};
    }
    const auto* atomic = stmt.as<Atomic>();
    if (atomic == nullptr || !is_alias(atomic->buffer)) return std::nullopt;
    if (atomic->value && atomic->value->type.lanes > 1 && logical_->dtype.lanes == 1 && !atomic->indices.empty())
      return lane_by_lane(at, *atomic);
    return redirected(at, *atomic, static_cast<bool>(atomic->result));
  }

  /// A result must stay in scope, so it gets no branch around it: an index of -1 leaves the guard to the flat buffer.
  template <class Operation>
  Block redirected(const Location& at, Operation op, bool has_result) const {
    const Place place = place_of(op.buffer, op.indices);
    op.buffer = place.buffer;
    op.indices = place.indices;
    if (has_result) op.indices.back() = select(place.inside, place.indices.back(), -1);
    const Block block = {Stmt(at, std::move(op))};
    return has_result || is_int(place.inside, 1) ? block : Block{Stmt(at, ir::If{place.inside, block, {}})};
  }

  /// The neighbours in a run need not be neighbours under the layout.
  Block lane_by_lane(const Location& at, const Atomic& run) const {
    const ir::Var values = ir::make_var("values", run.value->type);
    Block block = {Stmt(at, ir::Let{values, run.value})};
    std::vector<Expr> results;
    for (int lane = 0; lane < values->type.lanes; ++lane) {
      Atomic one = run;
      one.indices.back() = one.indices.back() + lane;
      one.value = ir::scalar::lane(values, lane);
      if (run.result) results.emplace_back(one.result = ir::make_var(run.result->name, logical_->dtype));
      append(block, redirected(at, one, static_cast<bool>(run.result)));
    }
    if (run.result) block.emplace_back(at, ir::Let{run.result, ir::scalar::pack(values->type, results)});
    return block;
  }

  Buffer logical_, physical_;
  ir::IndexMap map_;
  Location at_;
  Expr safe_value_;
};

/// A layout that only reorders the rows of a tensor is a matter of strides, which every operation can follow.
bool reorder_rows(ir::Kernel& kernel, const Buffer& tensor, const ir::IndexMap& map) {
  const auto is_other_name = [&](const Buffer& buffer) {
    return buffer != tensor && storage_of(buffer) == storage_of(tensor);
  };
  const std::vector<Expr> inputs(map.inputs.begin(), map.inputs.end());
  const auto are_equal = [](const Expr& a, const Expr& b) { return equal(a, b); };
  if (tensor->scope != Scope::Global || peer_family(tensor) || !is_row_major(tensor) ||
      !equal(map.shape, tensor->shape) || !std::ranges::is_permutation(map.outputs, inputs, are_equal) ||
      inputs.empty() || !equal(map.outputs.back(), inputs.back()) ||
      std::ranges::any_of(buffers_of(kernel.body), is_other_name))
    return false;
  ir::BufferNode view = *tensor;
  view.view_of = storage_of(tensor);
  view.pointer = {};
  const std::vector<Expr> strides = ir::make_buffer({.shape = map.apply(tensor->shape)})->strides;
  for (size_t place = 0; place < strides.size(); ++place)
    view.strides[std::ranges::find(map.inputs, map.outputs[place]->var) - map.inputs.begin()] = strides[place];
  const Buffer reordered = make_buffer(std::move(view));
  kernel.body = replace_buffers(kernel.body, {{tensor, reordered}});
  for (ir::BufferValue& safe : kernel.safe_values) {
    if (safe.buffer == tensor) safe.buffer = reordered;
  }
  return true;
}

}  // namespace

void apply_memory_layouts(CompilationUnit& unit, const Setup& /*setup*/) {
  std::map<Buffer, Stmt> last;
  for (const Stmt& stmt : ir::extract<ir::AnnotateMemory>(unit.kernel.body))
    last.insert_or_assign(storage_of(stmt.as<ir::AnnotateMemory>()->buffer), stmt);
  for (const auto& [storage, stmt] : last) {
    const auto& layout = *stmt.as<ir::AnnotateMemory>();
    if (!reorder_rows(unit.kernel, layout.buffer, layout.function.map()))
      Relayout(layout.buffer, layout.function.map(), stmt.location()).run(unit, layout.is_hint);
  }
}

}  // namespace tileweave::passes
