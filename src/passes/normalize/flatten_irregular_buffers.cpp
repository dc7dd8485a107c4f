#include <algorithm>
#include <utility>

#include "analysis/run_time_sizes.h"
#include "ir/annotations.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/thread_ops.h"
#include "ir/unfold.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using analysis::has_run_time_size;

bool is_irregular(const Buffer& buffer) {
  if (!buffer || buffer->scope == Scope::Global) return false;
  return !buffer->strides.empty() || has_run_time_size(buffer) || has_run_time_size(storage_of(buffer));
}

CompileError needs_plain_buffer(const Stmt& stmt, const Buffer& buffer) {
  return CompileError(stmt.location(), "`{}` has {}, which {} cannot work with", buffer->name,
                      buffer->strides.empty() ? "a run-time size" : "strides of its own",
                      stmt.is<ir::AnnotateMemory>() ? "a layout" : "this operation")
      .note(buffer->declared_at, "`{}` is made here", buffer->name)
      .help("copy it to a tile of constant shape first");
}

Buffer blank_like(const Buffer& buffer, std::vector<Expr> shape, const std::string& suffix) {
  return ir::make_buffer({.name = buffer->name + suffix,
                          .dtype = buffer->dtype,
                          .scope = buffer->scope,
                          .shape = std::move(shape),
                          .declared_at = buffer->declared_at,
                          .internal = true});
}

/// Gives a statement plain copies of its irregular operands.
class StandIns final : public ir::Fields {
 public:
  explicit StandIns(const Stmt& stmt) : stmt_(stmt) { stmt.declare_effects(effects_); }

  Block around() && {
    before_.push_back(stmt_.edited(*this));
    append(before_, after_);
    return std::move(before_);
  }

 private:
  void expr(std::string_view /*name*/, Expr& /*value*/) override {}
  void binding(std::string_view /*name*/, ir::Var& /*value*/) override {}
  void block(std::string_view /*name*/, Block& /*value*/) override {}
  void buffer(std::string_view /*name*/, Buffer& value) override {
    if (is_irregular(value)) value = stand_in(Region::whole(value)).buffer;
  }
  void region(std::string_view /*name*/, Region& value) override {
    if (is_irregular(value.buffer)) value = stand_in(value);
  }

  Region stand_in(const Region& operand) {
    if (!std::all_of(operand.extents.begin(), operand.extents.end(), ir::as_int))
      throw needs_plain_buffer(stmt_, operand.buffer);
    Region plain = Region::whole(blank_like(operand.buffer, operand.extents, "_plain"));
    plain.axes = operand.axes;
    before_.push_back(copy_as_loop({operand, plain}, stmt_.location(), {}));
    const auto writes_it = [&](const ir::Access& access) {
      return access.writes() && access.region.buffer == operand.buffer && equal(access.region.origin, operand.origin);
    };
    if (std::ranges::any_of(effects_.accesses, writes_it))
      after_.push_back(copy_as_loop({plain, operand}, stmt_.location(), {}));
    return plain;
  }

  const Stmt& stmt_;
  ir::Effects effects_;
  Block before_, after_;
};

/// A copy within one storage reads everything before it writes anything.
Block copy_as_loops(const ir::Copy& copy, const Location& at) {
  const Buffer& source = copy.src.buffer;
  if (storage_of(source) != storage_of(copy.dst.buffer)) return {copy_as_loop(copy, at, {})};
  const bool is_fixed = std::all_of(copy.src.extents.begin(), copy.src.extents.end(), ir::as_int);
  Region held = copy.src;
  held.buffer = blank_like(source, is_fixed ? held.extents : source->shape, "_moved");
  std::ranges::fill(held.origin, Expr(0));
  return {copy_as_loop({copy.src, held}, at, {}), copy_as_loop({held, copy.dst}, at, {})};
}

Block as_loops(const Stmt& stmt) {
  if (const auto* unfold = stmt.as<ir::Unfold>()) return unfold->body;
  if (const auto* copy = stmt.as<ir::Copy>()) return copy_as_loops(*copy, stmt.location());
  if (const auto* fill = stmt.as<ir::Fill>()) return {fill_as_loop(*fill, stmt.location(), {})};
  return StandIns(stmt).around();
}

/// Leaves only accesses to the elements of irregular buffers.
std::optional<Block> by_elements(const Stmt& stmt) {
  if (const auto* layout = stmt.as<ir::AnnotateMemory>(); layout != nullptr && is_irregular(layout->buffer)) {
    if (!layout->is_hint) throw needs_plain_buffer(stmt, layout->buffer);
    return Block();
  }
  ir::Effects own;
  stmt.declare_effects(own);
  const auto is_affected = [](const ir::Access& access) { return is_irregular(access.region.buffer); };
  if (!stmt.is_collective() || is_hardware_copy(stmt) || std::ranges::none_of(own.accesses, is_affected))
    return std::nullopt;
  // A corner may be read from the memory that the operation writes.
  Block result;
  const Stmt sampled = map_exprs(stmt, [&](const Expr& operand) {
    if (!has_load(operand)) return operand;
    const ir::Var value = ir::make_var("sampled", operand->type);
    result.emplace_back(stmt.location(), ir::Let{value, operand});
    return Expr(value);
  });
  append(result, as_loops(sampled));
  return result;
}

class Flattener {
 public:
  Block run(const Block& body) {
    const Block read = transform(body, [&](const Expr& expr) {
      if (!is_irregular(expr->buffer)) return expr;
      ir::ExprNode access = *expr;
      redirect(access.buffer, access.args);
      return Expr(std::move(access));
    });
    return ir::rewrite(read, [&](const Stmt& stmt) { return std::optional(Block{redirected(stmt)}); });
  }

 private:
  Stmt redirected(const Stmt& stmt) {
    const auto with_place = [&](auto op) {
      redirect(op.buffer, op.indices);
      return Stmt(stmt.location(), std::move(op));
    };
    if (const auto* store = stmt.as<ir::Store>()) return with_place(*store);
    if (const auto* atomic = stmt.as<ir::Atomic>()) return with_place(*atomic);
    if (const auto* original = stmt.as<ir::AsyncRunCopy>(); original != nullptr && is_irregular(original->dst.buffer)) {
      ir::AsyncRunCopy copy = *original;
      redirect(copy.dst.buffer, copy.dst.origin);
      copy.dst = {copy.dst.buffer, copy.dst.origin, {copy.dst.extents.back()}, {0}};
      return {stmt.location(), copy};
    }
    for (const Buffer& buffer : ir::buffers_of({without_blocks(stmt)})) {
      if (is_irregular(buffer) && !made_.contains(buffer)) throw needs_plain_buffer(stmt, buffer);
    }
    return stmt;
  }

  void redirect(Buffer& buffer, std::vector<Expr>& indices) {
    if (!is_irregular(buffer)) return;
    const auto narrow = [](const Expr& value) { return cast(kInt32, value); };
    Expr offset = 0;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      offset = buffer->strides.empty() ? offset * narrow(buffer->shape[axis]) + narrow(indices[axis])
                                       : offset + narrow(indices[axis]) * narrow(buffer->strides[axis]);
    }
    indices = {offset};
    buffer = flat(buffer);
  }

  /// All of the storage, as one row of the buffer's type.
  Buffer flat(const Buffer& buffer) {
    if (const auto found = flat_.find(buffer); found != flat_.end()) return found->second;
    const Buffer storage = storage_of(buffer);
    Expr count = ir::int_constant(kInt64, 1);
    for (const Expr& size : storage->shape) count = count * cast(kInt64, max(size, 0));
    if (buffer->dtype.bits() != storage->dtype.bits()) count = count * storage->dtype.bits() / buffer->dtype.bits();
    ir::BufferNode node = *buffer;
    node.shape = {as_int(count) ? Expr(count->int_value) : count};
    node.strides.clear();
    if (node.view_of && is_irregular(storage)) node.view_of = flat(storage);
    return flat_[buffer] = *made_.insert(make_buffer(std::move(node))).first;
  }

  std::map<Buffer, Buffer> flat_;
  std::set<Buffer> made_;
};

}  // namespace

void flatten_irregular_buffers(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  if (std::ranges::any_of(buffers_of(body), is_irregular)) body = Flattener().run(ir::rewrite(body, by_elements));
}

}  // namespace tileweave::passes
