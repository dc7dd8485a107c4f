#include "frontend/ops/layouts.h"

#include <algorithm>

#include "frontend/ops/access.h"
#include "ir/manual_ops.h"
#include "ir/remote_ops.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/unfold.h"
#include "ir/visit.h"

namespace tileweave::ir {
namespace {

constexpr int kChunkBits = 128;
constexpr int64_t kMaxSharedElements = int64_t{1} << 20;

Expr element_count(const std::vector<Expr>& shape) {
  Expr count = int_constant(kInt64, 1);
  for (const Expr& extent : shape) count = count * cast(kInt64, extent);
  return count;
}

/// A parallel loop that gives each element of `dst` the value that `source` has for its coordinates.
Stmt elementwise(const Location& at, const Region& dst, const std::function<Expr(const std::vector<Expr>&)>& source) {
  Parallel loop{.extents = dst.tile_shape()};
  for (const Expr& extent : loop.extents) loop.vars.push_back(make_var("i", extent->type));
  const std::vector<Expr> here(loop.vars.begin(), loop.vars.end());
  loop.body = {Stmt(at, Store{dst.buffer, dst.indices(here), cast(dst.buffer->dtype, source(here))})};
  return {at, std::move(loop)};
}

Stmt copy_as_loop(const Location& at, const Region& src, const Region& dst) {
  return elementwise(at, dst, [&](const std::vector<Expr>& here) { return load(src.buffer, src.indices(here)); });
}

/// Whether `stmt` is a copy that the hardware makes as a whole, and which therefore has no form as a loop.
bool is_hardware_copy(const Stmt& stmt) { return stmt.is<TmaCopy>() || stmt.is<PeerCopy>() || stmt.is<AsyncRunCopy>(); }

/// Replaces a buffer, and the others that share its storage, with a flat one in the layout's order.
class Relayout {
 public:
  Relayout(Buffer buffer, IndexMap map, Location at)
      : logical_(std::move(buffer)), map_(std::move(map)), at_(std::move(at)) {
    BufferNode flat{.name = logical_->name, .dtype = logical_->dtype, .scope = logical_->scope};
    flat.shape = {scalar::index(element_count(is_global() ? logical_->shape : map_.output_shape()), "a size")};
    if (is_global()) flat.view_of = storage_of(logical_);
    flat.declared_at = logical_->declared_at;
    physical_ = make_buffer(std::move(flat));
  }

  void run(Kernel& kernel, bool is_hint) {
    if (!is_global() && !is_address_taken(kernel.body) && (is_hint || is_awkward(kernel.body))) return;
    safe_value_ = scalar::convert(logical_->dtype, 0);
    for (const auto& [tensor, value] : kernel.safe_values) {
      if (tensor == logical_) safe_value_ = value;
    }
    const Block loops = rewrite(kernel.body, [&](const Stmt& stmt) { return as_loops(stmt); });
    const Block read = transform(loops, [&](const Expr& expr) { return redirect_read(expr); });
    kernel.body = rewrite(read, [&](const Stmt& stmt) { return redirect_statement(stmt); });
  }

 private:
  bool is_global() const { return logical_->scope == Scope::Global; }
  bool is_alias(const Buffer& buffer) const { return buffer && storage_of(buffer) == storage_of(logical_); }

  bool is_address_taken(const Block& body) const {
    bool taken = false;
    walk(body, [&](const Stmt& stmt) {
      for_each_expr(stmt, [&](const Expr& root) {
        taken |= contains(root, [&](const Expr& part) { return part->op == Op::AddressOf && is_alias(part->buffer); });
      });
    });
    return taken;
  }

  /// Whether following the layout would take an extra copy, or cannot be done.
  bool is_awkward(const Block& body) const {
    const auto is_retyped = [&](const Buffer& each) { return is_alias(each) && each->dtype != logical_->dtype; };
    const std::set<Buffer> buffers = buffers_of(body);
    return std::any_of(buffers.begin(), buffers.end(), is_retyped) || contains(body, [&](const Stmt& stmt) {
             return (stmt.is<Gemm>() || stmt.is<Reduce>() || is_hardware_copy(stmt)) &&
                    effects_of(stmt).touches(logical_);
           });
  }

  /// Turns tile operations on the buffer into accesses to its elements.
  std::optional<Block> as_loops(const Stmt& stmt) const {
    Effects effects;
    stmt.declare_effects(effects);
    if (stmt.is<Unfold>() && effects_of(stmt).touches(logical_)) return stmt.as<Unfold>()->body;
    if (is_hardware_copy(stmt) && effects.touches(logical_)) {
      throw CompileError(stmt.location(), "this copy cannot follow the layout that `{}` is given", logical_->name)
          .help("use T.copy, or leave the layout to the compiler");
    }
    if (!stmt.is_collective() || !effects.touches(logical_)) return std::nullopt;
    const Location& at = stmt.location();
    if (const auto* copy = stmt.as<Copy>()) return Block{copy_as_loop(at, copy->src, copy->dst)};
    if (const auto* fill = stmt.as<Fill>()) {
      return Block{elementwise(at, fill->dst, [&](const std::vector<Expr>&) { return fill->value; })};
    }
    Block before;
    Block after;
    std::map<Buffer, Buffer> stand_ins;
    for (const Access& access : effects.accesses) {
      const Buffer& buffer = access.region.buffer;
      if (!is_alias(buffer)) continue;
      const Buffer plain = make_on_chip_buffer(buffer->name + "_plain", buffer->dtype, Scope::Shared,
                                               constants_of(buffer->shape), buffer->declared_at);
      Region staged = access.region;
      staged.buffer = stand_ins.try_emplace(buffer, plain).first->second;
      if (access.reads()) before.push_back(copy_as_loop(at, access.region, staged));
      if (access.writes()) after.push_back(copy_as_loop(at, staged, access.region));
    }
    append(before, replace_buffers({stmt}, stand_ins));
    append(before, after);
    return before;
  }

  /// An element in the flat buffer, which has one axis to guard where the tensor had several.
  struct Place {
    Buffer buffer;
    std::vector<Expr> indices;
    Expr inside = bool_constant(true);
  };

  Place place_of(const Buffer& buffer, std::vector<Expr> indices) const {
    if (buffer->dtype != logical_->dtype) {
      throw CompileError(at_, "`{}` has a layout of its own, so `{}` cannot view it as {}", logical_->name,
                         buffer->name, buffer->dtype);
    }
    Place place{physical_};
    std::vector<Expr> shape = buffer->shape;
    if (const std::optional<Family> family = peer_family(buffer)) {
      place = {make_peer_view(physical_, *family), {indices.front()}};
      indices.erase(indices.begin());
      shape.erase(shape.begin());
    }
    for (size_t axis = 0; is_global() && axis < indices.size(); ++axis) {
      place.inside = logical_and(place.inside, logical_and(indices[axis] >= 0, indices[axis] < shape[axis]));
    }
    if (!equal(shape, logical_->shape)) indices = scalar::unflatten(scalar::flatten(indices, shape), logical_->shape);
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
    if (const auto* store = stmt.as<Store>(); store != nullptr && is_alias(store->buffer)) return guarded(at, *store);
    if (const auto* wait = stmt.as<Wait>(); wait != nullptr && is_alias(wait->buffer)) return unguarded(at, *wait);
    const auto* atomic = stmt.as<Atomic>();
    if (atomic == nullptr || !is_alias(atomic->buffer)) return std::nullopt;
    if (atomic->value && atomic->value->type.lanes > 1 && logical_->dtype.lanes == 1 && !atomic->indices.empty())
      return lane_by_lane(at, *atomic);
    return atomic->result ? unguarded(at, *atomic) : guarded(at, *atomic);
  }

  template <class Operation>
  Block guarded(const Location& at, Operation op) const {
    const Place place = place_of(op.buffer, op.indices);
    op.buffer = place.buffer;
    op.indices = place.indices;
    const Block block = {Stmt(at, std::move(op))};
    return is_int(place.inside, 1) ? block : Block{Stmt(at, If{place.inside, block, {}})};
  }

  /// For what binds a result, which must stay in scope: an index of -1 leaves the guard to the flat buffer.
  template <class Operation>
  Block unguarded(const Location& at, Operation op) const {
    const Place place = place_of(op.buffer, op.indices);
    op.buffer = place.buffer;
    op.indices = place.indices;
    op.indices.back() = select(place.inside, place.indices.back(), -1);
    return {Stmt(at, std::move(op))};
  }

  /// The neighbours in a run need not be neighbours under the layout.
  Block lane_by_lane(const Location& at, const Atomic& run) const {
    const Var values = make_var("values", run.value->type);
    Block block = {Stmt(at, Let{values, run.value})};
    std::vector<Expr> results;
    for (int lane = 0; lane < values->type.lanes; ++lane) {
      Atomic one = run;
      one.indices.back() = one.indices.back() + lane;
      one.value = scalar::lane(values, lane);
      if (run.result) results.emplace_back(one.result = make_var(run.result->name, logical_->dtype));
      append(block, run.result ? unguarded(at, one) : guarded(at, one));
    }
    if (run.result) block.emplace_back(at, Let{run.result, scalar::pack(values->type, results)});
    return block;
  }

  Buffer logical_, physical_;
  IndexMap map_;
  Location at_;
  Expr safe_value_;
};

void check_one_to_one(const Builder& b, const Buffer& buffer, const IndexMap& map) {
  if (!(as_int(element_count(map.output_shape())).value_or(INT64_MAX) <= kMaxSharedElements) ||
      !(as_int(element_count(map.shape)).value_or(INT64_MAX) <= kMaxSharedElements)) {
    if (buffer->scope == Scope::Global) return;
    throw b.error("the layout of `{}` spreads it over ({}) elements, far more than shared memory holds", buffer->name,
                  join(map.output_shape()));
  }
  std::vector<int64_t> offsets = map.tabulate(map.offset({map.inputs.begin(), map.inputs.end()}));
  std::sort(offsets.begin(), offsets.end());
  const auto clash = std::adjacent_find(offsets.begin(), offsets.end());
  if (clash != offsets.end()) throw b.error("the layout of `{}` puts two elements at offset {}", buffer->name, *clash);
  // The shape of the outputs is worked out in their own type, and so may have wrapped.
  const int64_t room = element_count(map.output_shape())->int_value;
  if (offsets.empty() || (offsets.front() >= 0 && offsets.back() < room)) return;
  throw b.error("the layout of `{}` gives the offset {}", buffer->name,
                offsets.front() < 0 ? offsets.front() : offsets.back());
}

}  // namespace

IndexMap make_index_map(const std::vector<Expr>& inputs, const std::vector<Expr>& shape,
                        const std::vector<Expr>& outputs) {
  TW_INVARIANT(inputs.size() == shape.size());
  IndexMap map;
  for (const Expr& input : inputs) map.inputs.push_back(input->var);
  for (const Expr& extent : shape) map.shape.push_back(scalar::index(extent, "the size of a layout"));
  for (const Expr& output : outputs) map.outputs.push_back(scalar::index(output, "the result of a layout function"));
  return map;
}

std::vector<Expr> swizzle_position(const Expr& row, const Expr& column, DType dtype, int bytes) {
  if ((bytes != 32 && bytes != 64 && bytes != 128) || kChunkBits % dtype.bits() != 0) {
    throw CompileError(Location(), "there is no swizzle of {} bytes for {}", bytes, dtype);
  }
  const int chunk = kChunkBits / dtype.bits();
  const int chunks = bytes / 16;
  const Expr x = scalar::index(column, "a column");
  const Expr y = scalar::index(row, "a row");
  return {x / (chunk * chunks), y, ((x / chunk % chunks) ^ (y % 8 / (8 / chunks))) * chunk + x % chunk};
}

int widest_swizzle(int64_t columns, DType dtype) {
  for (const int bytes : {128, 64, 32}) {
    if (columns * dtype.bits() % (int64_t{bytes} * 8) == 0) return bytes;
  }
  return 0;
}

IndexMap swizzled_map(const std::vector<Expr>& shape, DType dtype, int bytes, int padding) {
  IndexMap map{.shape = shape};
  for (size_t axis = 0; axis < shape.size(); ++axis) map.outputs.emplace_back(map.inputs.emplace_back(make_var("i")));
  if (bytes == 0 && padding == 0) return map;
  if (shape.size() < 2 || !as_int(shape.back()) || widest_swizzle(shape.back()->int_value, dtype) < bytes) {
    throw CompileError(Location(), "a swizzle of {} bytes needs rows that it divides, not {} of shape ({})", bytes,
                       dtype, join(shape));
  }
  const Expr column = map.outputs.back();
  const Expr row = map.outputs[shape.size() - 2];
  map.outputs.resize(shape.size() - 2);
  const std::vector<Expr> position =
      bytes == 0 ? std::vector{row * (shape.back() + padding) + column} : swizzle_position(row, column, dtype, bytes);
  map.outputs.insert(map.outputs.end(), position.begin(), position.end());
  return map;
}

void set_memory_layout(Builder& b, const Buffer& buffer, const IndexMap& layout, bool is_hint) {
  b.current_kernel("T.annotate_layout");
  if (buffer->scope != Scope::Shared && buffer->scope != Scope::Global) {
    throw b.error("`{}` is in registers, so a T.Layout cannot describe it", buffer->name)
        .help("{}", buffer->scope == Scope::Fragment ? "a fragment takes a T.Fragment" : "");
  }
  // A layout of the last axes repeats along the others.
  IndexMap map = layout;
  while (map.shape.size() < buffer->shape.size()) {
    map.shape.insert(map.shape.begin(), buffer->shape[buffer->shape.size() - map.shape.size() - 1]);
    map.outputs.insert(map.outputs.begin(), *map.inputs.insert(map.inputs.begin(), make_var("i")));
  }
  if (!equal(map.shape, buffer->shape)) {
    throw b.error("the layout is for shape ({}), but `{}` has ({})", join(layout.shape), buffer->name,
                  join(buffer->shape));
  }
  if (buffer->scope == Scope::Global && equal(map.outputs, {map.inputs.begin(), map.inputs.end()})) return;
  if (!is_hint) check_one_to_one(b, buffer, map);
  if (buffer->scope == Scope::Global) {
    if (!is_contiguous(buffer)) throw b.error("`{}` has strides of its own, so it cannot have a layout", buffer->name);
    const Expr fits = element_count(map.output_shape()) <= element_count(buffer->shape);
    const std::string complaint = format("the layout of `{}` needs more elements than the tensor has", buffer->name);
    if (is_int(fits, 0)) throw b.error("{}", complaint);
    b.require(fits, complaint);
  }
  b.expand_at_kernel_end(storage_of(buffer), [relayout = Relayout(buffer, map, b.location()),
                                              is_hint](Kernel& kernel) mutable { relayout.run(kernel, is_hint); });
}

}  // namespace tileweave::ir
