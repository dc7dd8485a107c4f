#include "frontend/ops/layouts.h"

#include <algorithm>

#include "frontend/ops/access.h"
#include "ir/annotations.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

constexpr int64_t kMaxSharedElements = int64_t{1} << 20;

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

LayoutFunction thread_function(const Builder& b, const IndexMap& map, size_t rank) {
  if (map.outputs.size() == 1 && map.shape.size() == rank + 1) return LayoutFunction::of(map, b.location());
  throw b.error("the T.Fragment takes {} indices to {} results, but here it must take {} to one thread",
                map.shape.size() - 1, map.outputs.size(), rank);
}

/// The thread function `map`, for the same elements under another shape.
IndexMap reshaped(const IndexMap& map, const std::vector<Expr>& shape) {
  IndexMap result{.shape = shape};
  for (size_t axis = 0; axis < shape.size(); ++axis) result.inputs.push_back(make_var("i"));
  std::vector<Expr> indices = scalar::unflatten(scalar::flatten({result.inputs.begin(), result.inputs.end()}, shape),
                                                {map.shape.begin(), map.shape.end() - 1});
  indices.emplace_back(result.inputs.emplace_back(map.inputs.back()));  // The number of the replica.
  result.shape.push_back(map.shape.back());
  result.outputs = map.apply(indices);
  return result;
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

size_t leading_axes(const Builder& b, const Buffer& buffer, const std::vector<Expr>& shape) {
  const std::vector<Expr>& all = buffer->shape;
  for (size_t count = 0; count <= all.size(); ++count) {
    if (same_count({all.begin() + static_cast<int>(count), all.end()}, shape)) return count;
  }
  throw b.error("the layout is for shape ({}), but `{}` has ({})", join(shape), buffer->name, join(all));
}

void set_memory_layout(Builder& b, const Buffer& buffer, const IndexMap& layout, bool is_hint) {
  b.current_kernel("T.annotate_layout");
  if (buffer->scope != Scope::Shared && buffer->scope != Scope::Global) {
    throw b.error("`{}` is in registers, so a T.Layout cannot describe it", buffer->name)
        .help("{}", buffer->scope == Scope::Fragment ? "a fragment takes a T.Fragment" : "");
  }
  IndexMap map = layout;
  const bool ends_alike = map.shape.size() <= buffer->shape.size() &&
                          equal(map.shape, {buffer->shape.end() - std::ssize(map.shape), buffer->shape.end()});
  for (size_t axis = ends_alike ? buffer->shape.size() - map.shape.size() : leading_axes(b, buffer, map.shape);
       axis-- > 0;) {
    map.shape.insert(map.shape.begin(), buffer->shape[axis]);
    map.outputs.insert(map.outputs.begin(), *map.inputs.insert(map.inputs.begin(), make_var("i")));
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
  const Buffer described = ends_alike ? buffer : view(b, buffer, map.shape, buffer->dtype);
  b.emit(AnnotateMemory{described, LayoutFunction::of(map, b.location()), is_hint});
}

void set_fragment_layout(Builder& b, const Buffer& fragment, const IndexMap& map) {
  b.current_kernel("T.annotate_layout");
  if (fragment->scope == Scope::Local) return;  // Each thread has all of it, whatever the layout says.
  if (fragment->scope != Scope::Fragment) {
    throw b.error("`{}` is {}, so a T.Fragment cannot describe it", fragment->name, fragment->scope);
  }
  const std::vector<Expr> shape(map.shape.begin(), map.shape.end() - 1);
  if (!same_count(shape, fragment->shape))
    throw b.error("the layout is for shape ({}), but `{}` has ({})", join(shape), fragment->name,
                  join(fragment->shape));
  const IndexMap fitted = equal(shape, fragment->shape) ? map : reshaped(map, fragment->shape);
  b.emit(AnnotateThreads{fragment, {}, thread_function(b, fitted, fragment->shape.size())});
}

void set_loop_layout(Builder& b, const std::vector<Expr>& indices, const IndexMap& map) {
  b.emit(AnnotateThreads{{}, indices, thread_function(b, map, indices.size())});
}

}  // namespace tileweave::frontend
