#include <algorithm>

#include "ir/annotations.h"
#include "ir/control.h"
#include "ir/scale_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using Parts = std::map<Buffer, Region>;

/// Rewrites the members of one statement. An operation that takes only whole buffers gets a copy of the part.
class Resolver final : public ir::Fields {
 public:
  Resolver(const Parts& parts, const Stmt& stmt) : parts_(parts), stmt_(stmt) { stmt.declare_effects(effects_); }

  Block around() && {
    const Stmt resolved = stmt_.edited(*this);
    before_.push_back(resolved);
    append(before_, after_);
    return std::move(before_);
  }

 private:
  void binding(std::string_view /*name*/, ir::Var& /*value*/) override {}
  void block(std::string_view /*name*/, Block& /*value*/) override {}

  void expr(std::string_view /*name*/, Expr& value) override {
    if (!value) return;
    value = transform(value, [&](const Expr& access) {
      if (!access->buffer || !parts_.contains(access->buffer)) return access;
      ir::ExprNode node = *access;
      node.args = parts_.at(node.buffer).indices(node.args);
      node.buffer = parts_.at(node.buffer).buffer;
      return Expr(std::move(node));
    });
  }

  void region(std::string_view name, Region& value) override {
    if (value && parts_.contains(value.buffer)) value = region_within(parts_.at(value.buffer), value);
    Fields::region(name, value);
  }

  /// A member called `buffer` is followed by the indices of an element.
  void buffer(std::string_view name, Buffer& value) override {
    if (!value || !parts_.contains(value)) return;
    const Region& part = parts_.at(value);
    if (name == "buffer") {
      indexed_ = &part;
      value = part.buffer;
      return;
    }
    if (!std::all_of(value->shape.begin(), value->shape.end(), ir::as_int))
      throw CompileError(stmt_.location(), "this operation needs `{}` to have a constant shape", value->name);
    const bool is_written = effects_.writes(value);
    value = ir::make_on_chip_buffer(value->name + "_copy", value->dtype, Scope::Fragment, constants_of(value->shape),
                                    stmt_.location());
    before_.emplace_back(stmt_.location(), ir::Copy{part, Region::whole(value)});
    if (is_written) after_.emplace_back(stmt_.location(), ir::Copy{Region::whole(value), part});
  }

  void exprs(std::string_view name, std::vector<Expr>& values) override {
    if (name == "indices" && indexed_ != nullptr) values = indexed_->indices(values);
    Fields::exprs(name, values);
  }

  const Parts& parts_;
  const Stmt& stmt_;
  ir::Effects effects_;
  const Region* indexed_ = nullptr;
  Block before_, after_;
};

/// `width` is that of the scale around `block`, if any.
Block resolved(const Block& block, const Parts& parts, int width) {
  Block result;
  for (const Stmt& stmt : block) {
    if (is_annotation(stmt) &&
        std::ranges::any_of(ir::buffers_of({stmt}), [&](const Buffer& each) { return parts.contains(each); }))
      throw CompileError(stmt.location(), "a unit's part is stored as the whole buffer is, so annotate that");
    const int inner = stmt.is<ir::Scale>() ? stmt.as<ir::Scale>()->units.width : width;
    const Stmt outer = ir::map_blocks(stmt, [&](const Block& nested) { return resolved(nested, parts, inner); });
    for (const Stmt& each : Resolver(parts, outer).around()) {
      const auto* copy = each.as<ir::Copy>();
      if (width > 0 && copy != nullptr && !stmt.is<ir::Copy>() && copy->dst.buffer->internal)
        result.emplace_back(stmt.location(), ir::DeclarePrivate{copy->dst.buffer, width});
      result.push_back(each);
    }
  }
  return result;
}

}  // namespace

void resolve_parts(CompilationUnit& unit, const Setup& /*setup*/) {
  Parts parts;
  std::vector<ir::BufferValue>& safe_values = unit.kernel.safe_values;
  for (const Stmt& stmt : ir::extract<ir::DeclarePart>(unit.kernel.body)) {
    const auto& [part, whole, region] = *stmt.as<ir::DeclarePart>();
    parts[part] = region;
    auto safe = std::ranges::find(safe_values, part, &ir::BufferValue::buffer);
    if (safe == safe_values.end())
      safe =
          std::ranges::find(safe_values, parts.contains(whole) ? parts[whole].buffer : whole, &ir::BufferValue::buffer);
    if (safe != safe_values.end()) safe_values.push_back({region.buffer, safe->value});
  }
  if (parts.empty()) return;
  std::erase_if(safe_values, [&](const ir::BufferValue& safe) { return parts.contains(safe.buffer); });
  unit.kernel.body = resolved(unit.kernel.body, parts, 0);
}

}  // namespace tileweave::passes
