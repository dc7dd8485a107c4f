#include "frontend/ops/scales.h"

#include <algorithm>

#include "frontend/ops/clusters.h"
#include "frontend/ops/copy.h"
#include "ir/remote_ops.h"

namespace tileweave::frontend {
namespace {

int width_of(Level level) { return level == Level::Warpgroup ? 128 : level == Level::Warp ? 32 : 1; }

void check_nesting(const Builder& b, Level level) {
  if (b.in_parallel()) throw b.error("T.Scale needs all threads together, so it cannot be inside T.Parallel");
  if (b.scales().empty()) return;
  const OpenScale& outer = b.scales().back();
  if (level <= outer.level) {
    throw b.error("scales nest only inwards, so \"{}\" cannot be inside \"{}\"", level, outer.level)
        .note(outer.at, "the outer scale is here");
  }
  if (outer.level == Level::Device) {
    throw b.error("a device scale holds only views, \"l2\" buffers, collectives and copies between tensors")
        .help("end the `with` block first: its views and buffers stay visible");
  }
}

/// The grid's blocks in boxes of `box`, x first.
void number_boxes(const Kernel& kernel, const std::array<int, 3>& box, OpenScale& scale) {
  scale.unit = 0;
  scale.count = 1;
  for (int axis = 2; axis >= 0; --axis) {
    const Expr boxes = cast(kInt32, kernel.grid[axis]) / box[axis];
    if (!is_int(boxes, 1)) scale.unit = scale.unit * boxes + Expr(kernel.block_index[axis]) / box[axis];
    scale.count = scale.count * boxes;
  }
}

void number_threads(Builder& b, OpenScale& scale) {
  const int threads = b.current_kernel("T.Scale").thread_count();
  const bool is_nested = !b.scales().empty() && b.scales().back().is_below_block();
  const int span = is_nested ? b.scales().back().units.width : threads;
  const int width = width_of(scale.level);
  std::map<int, std::vector<int>> groups;
  for (const int thread : b.active_threads()) groups[thread / span].push_back(thread % span);
  if (groups.empty()) groups[0] = {0, width - 1};  // Nothing gets here.
  const std::vector<int>& group = groups.begin()->second;
  const int first = group.front();
  const int count = group.back() + 1 - first;
  const bool has_gaps = std::ssize(group) != count && !b.active_threads().empty();
  if (has_gaps || std::ranges::any_of(groups, [&](const auto& other) { return other.second != group; })) {
    throw b.error("the threads that reach this scale are not consecutive")
        .help("select threads by a range of the thread index, such as `tx < 128`");
  }
  if (first % width != 0 || count % width != 0) {
    throw b.error("threads {} to {} reach this scale, which are not whole {}s of {} threads", first, first + count - 1,
                  scale.level, width);
  }
  scale.units = {.width = width, .count = count / width, .offset = first, .span = span};
  scale.count = scale.units.count;
  const Expr thread = span < threads ? b.flat_thread_index() % span : b.flat_thread_index();
  scale.unit = count == width ? Expr(0) : (thread - first) / width;
}

bool is_parameter(const Builder& b, const Buffer& buffer) {
  return std::ranges::count(b.parameters(), buffer, &Parameter::tensor) > 0;
}

Expr at_launch(const Builder& b, const Expr& size) {
  const Expr inlined = b.inlined_for_launch(size);
  return inlined ? inlined : size;
}

/// The size of each unit's share.
Expr share_of(Builder& b, const Buffer& buffer, int axis, const OpenScale& scale) {
  const Expr extent = at_launch(b, buffer->shape[axis]);
  const Expr count = cast(extent->type, max(scale.count, 1));
  const std::string complaint = format("axis {} of `{}` has {} elements, which {} units cannot share equally", axis,
                                       buffer->name, extent, scale.count);
  const Expr is_even = equals(extent % count, 0);
  if (is_int(is_even, 0)) throw b.error("{}", complaint);
  b.require(is_even, complaint);
  return extent / count;
}

/// A tensor's axis becomes two, so that a part has edges of its own for guards and for TMA.
Region with_axis_split(Builder& b, Region region, int tile_axis, const Expr& share, const OpenScale& scale) {
  const Buffer tensor = region.buffer;
  const int axis = region.axes[tile_axis];
  BufferNode node{.name = tensor->name, .dtype = tensor->dtype, .view_of = storage_of(tensor)};
  for (const Expr& size : tensor->shape) node.shape.push_back(at_launch(b, size));
  for (const Expr& stride : tensor->strides) node.strides.push_back(at_launch(b, stride));
  node.shape[axis] = region.extents[axis] = share;
  node.shape.insert(node.shape.begin() + axis, scale.count);
  const Expr stride = node.strides[axis];
  node.strides.insert(node.strides.begin() + axis, cast(kInt64, share) * cast(kInt64, stride));
  region.buffer = b.declare(std::move(node));
  region.origin.insert(region.origin.begin() + axis, scale.unit);
  region.extents.insert(region.extents.begin() + axis, 1);
  for (int& each : region.axes) each += each >= axis ? 1 : 0;
  return region;
}

Buffer declare_part(Builder& b, const Buffer& whole, const Region& region, bool is_read_only) {
  BufferNode node{.dtype = whole->dtype, .scope = whole->scope, .shape = region.tile_shape()};
  for (const int axis : whole->scope == Scope::Global ? region.axes : std::vector<int>())
    node.strides.push_back(region.buffer->strides[axis]);
  Buffer part = b.declare(std::move(node));
  b.scale_rules().add(part, {.scale = b.scales().back(), .region = region, .is_read_only = is_read_only});
  b.emit(DeclarePart{part, whole, region});
  return part;
}

/// A view is a use of the buffer, though it is no statement.
void check_usable(Builder& b, const Buffer& buffer) {
  b.scale_rules().check(
      {b.location(), Let{make_var("view", kHandle), address_of(buffer, Region::whole(buffer).origin)}}, b.scales());
}

}  // namespace

std::pair<Expr, Expr> begin_scale(Builder& b, Level level) {
  const Kernel& kernel = b.current_kernel("T.Scale");
  check_nesting(b, level);
  OpenScale scale{.level = level, .at = b.location()};
  scale.in_cluster = level == Level::Block && !b.scales().empty();
  if (level == Level::Device) {
    if (b.ranks() == 0) throw b.error("a device scale needs the number of ranks").help("give T.Kernel its `device`");
    if (!b.is_at_top_of_kernel()) throw b.error("a device scale cannot be inside a branch or loop of its kernel");
    scale.unit = cast(kInt32, load(rank_table_of(Family::Shmem), {rank_table::kRank}));
    scale.count = b.ranks();
  } else if (level == Level::Cluster) {
    if (!kernel.cluster)
      throw b.error("this scale needs a kernel with a cluster").help("give T.Kernel its `cta_cluster`");
    number_boxes(kernel, *kernel.cluster, scale);
  } else if (scale.in_cluster) {
    scale.unit = block_rank_in_cluster(b);
    scale.count = cluster_size(b, "T.Scale");
  } else if (level == Level::Block) {
    number_boxes(kernel, {1, 1, 1}, scale);
  } else {
    number_threads(b, scale);
  }
  b.begin_scale(scale);
  return {b.scales().back().named_unit, scale.count};
}

OpenScale innermost_scale(const Builder& b, std::string_view user) {
  if (b.scales().empty()) throw b.error("{} must be inside `with T.Scale(...)`", user);
  return b.scales().back();
}

Buffer allocate_at_level(Builder& b, const std::vector<Expr>& shape, DType dtype, MemoryLevel level) {
  b.current_kernel("T.alloc");
  const Level scale = b.scales().empty() ? Level::Block : b.scales().back().level;
  if (level != MemoryLevel::L2) {
    if (scale < Level::Block) throw b.error("a {} has no registers or shared memory of its own; its blocks do", scale);
    return b.allocate(level == MemoryLevel::L0 ? Scope::Fragment : Scope::Shared, shape, dtype);
  }
  if (scale != Level::Device) throw b.error("\"l2\" memory is a rank's, so it is allocated in T.Scale(\"device\")");
  Buffer buffer = b.allocate(Scope::Global, shape, dtype);
  if (!std::all_of(buffer->shape.begin(), buffer->shape.end(), as_int))
    throw b.error("an \"l2\" buffer needs a constant shape, not ({})", join(buffer->shape));
  return buffer;
}

Buffer cut(Builder& b, const Buffer& buffer, int dim) {
  const OpenScale scale = innermost_scale(b, "T.view with a `layout`");
  check_usable(b, buffer);
  const int axis = axis_of(b, Region::whole(buffer), dim);
  if (buffer->scope == Scope::Local || (buffer->scope != Scope::Global && !scale.is_below_block())) {
    throw b.error("each {} has its own `{}` already, so it cannot be cut",
                  buffer->scope == Scope::Local ? "thread" : "block", buffer->name);
  }
  const Expr share = share_of(b, buffer, axis, scale);
  if (scale.level == Level::Device && is_parameter(b, buffer)) return b.cut_parameter(buffer, axis);
  Region region = in_storage(b, Region::whole(buffer));
  if (buffer->scope == Scope::Global)
    return declare_part(b, buffer, with_axis_split(b, region, axis, share, scale), false);
  region.origin[axis] = region.origin[axis] + scale.unit * share;
  region.extents[axis] = share;
  return declare_part(b, buffer, region, false);
}

Buffer cut_by(Builder& b, const Buffer& buffer, const std::vector<Expr>& indices, const Expr& owner) {
  const OpenScale scale = innermost_scale(b, "T.view with a `layout`");
  const bool divides = owner->op == Op::FloorDiv;
  const auto is_index = [&](const Expr& index) { return equal(index, divides ? owner->args[0] : owner); };
  const auto axis = static_cast<int>(std::ranges::find_if(indices, is_index) - indices.begin());
  if (axis == buffer->rank()) {
    throw b.error("a layout function gives one index divided by a size, but this one gives `{}`", owner)
        .help("write it as `lambda i, j: j // 64`");
  }
  const Expr covered = (divides ? owner->args[1] : Expr(1)) * scale.count;
  const Expr fits = equals(cast(kInt64, covered), cast(kInt64, buffer->shape[axis]));
  const std::string complaint = format("this layout deals out {} elements along axis {} of `{}`, which has {}", covered,
                                       axis, buffer->name, buffer->shape[axis]);
  if (is_int(fits, 0)) throw b.error("{}", complaint);
  b.require(fits, complaint);
  return cut(b, buffer, axis);
}

Buffer replica(Builder& b, const Buffer& buffer) {
  const OpenScale scale = innermost_scale(b, "T.view with a `layout`");
  check_usable(b, buffer);
  if (is_units_own(b, buffer)) return buffer;
  if (buffer->scope == Scope::Local) throw b.error("each thread has its own `{}`, so it has no replica", buffer->name);
  if (buffer->scope == Scope::Global || !scale.is_below_block())
    return declare_part(b, buffer, in_storage(b, Region::whole(buffer)), true);
  Buffer own = b.allocate(buffer->scope, buffer->shape, buffer->dtype);
  b.scale_rules().add(own, {.scale = scale, .original = buffer});
  copy(b, buffer, own);
  return own;
}

bool is_units_own(Builder& b, const Buffer& buffer) {
  const OpenScale& scale = b.scales().back();
  if (scale.level == Level::Device) return buffer->scope == Scope::Global;
  if (buffer->scope == Scope::Local) return scale.level == Level::Thread;
  const ScaleRules::Belonging* belonging = b.scale_rules().find(buffer);
  if (belonging == nullptr) return scale.level == Level::Block && buffer->scope != Scope::Global;
  const OpenScale& owner = belonging->scale;
  return !belonging->is_read_only && owner.level == scale.level && owner.units == scale.units;
}

Region in_storage(Builder& b, const Region& region) {
  const ScaleRules::Belonging* belonging = b.scale_rules().find(region.buffer);
  return belonging != nullptr && belonging->region ? region_within(belonging->region, region) : region;
}

}  // namespace tileweave::frontend
