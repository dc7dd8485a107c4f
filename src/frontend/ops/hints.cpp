#include "frontend/ops/hints.h"

#include <algorithm>

#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

void check_global(const Builder& b, const Buffer& buffer, std::string_view operation) {
  if (buffer->scope == Scope::Global) return;
  throw b.error("{} applies to global tensors, but `{}` is {}", operation, buffer->name, buffer->scope);
}

void assign(std::vector<BufferValue>& values, const Buffer& buffer, const Expr& value) {
  std::erase_if(values, [&](const BufferValue& entry) { return entry.buffer == buffer; });
  values.push_back({buffer, value});
}

}  // namespace

void set_block_order(Builder& b, int panel, bool by_column) {
  if (panel < 0) throw b.error("the panel size of T.use_swizzle cannot be negative");
  b.hints().block_order = {panel, by_column};
}

void set_min_blocks_per_sm(Builder& b, int blocks) {
  if (blocks < 1) throw b.error("T.annotate_min_blocks_per_sm needs a positive count, not {}", blocks);
  b.hints().min_blocks_per_sm = blocks;
}

void set_safe_value(Builder& b, const Buffer& tensor, const Expr& value) {
  check_global(b, tensor, "T.annotate_safe_value");
  const Expr at_launch = b.inlined_for_launch(value);
  if (!at_launch) throw b.error("a safe value must be known at launch, which `{}` is not", value);
  assign(b.hints().safe_values, tensor, scalar::convert(tensor->dtype, at_launch));
}

void set_safe_value_since(Builder& b, size_t first, const Buffer& tensor, const Expr& value) {
  check_global(b, tensor, "T.annotate_safe_value");
  const Buffer own = b.declare({.dtype = tensor->dtype,
                                .scope = tensor->scope,
                                .shape = tensor->shape,
                                .strides = tensor->strides,
                                .view_of = storage_of(tensor)});
  set_safe_value(b, own, value);
  b.replace_since(first, tensor, own);
}

void set_l2_hit_ratio(Builder& b, const Buffer& tensor, double ratio) {
  check_global(b, tensor, "T.annotate_l2_hit_ratio");
  if (!(ratio >= 0 && ratio <= 1)) throw b.error("an L2 hit ratio lies between 0 and 1, so it cannot be {}", ratio);
  assign(b.hints().l2_hit_ratios, tensor, constant(kFloat32, ratio));
}

void allow_aliasing(Builder& b, const Buffer& tensor) {
  check_global(b, tensor, "T.annotate_restrict_buffers");
  b.hints().may_alias.push_back(storage_of(tensor));
}

void import_source(Builder& b, const std::string& text) {
  std::vector<std::string>& prelude = b.hints().prelude;
  if (std::ranges::find(prelude, text) == prelude.end()) prelude.push_back(text);
}

}  // namespace tileweave::frontend
