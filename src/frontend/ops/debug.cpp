#include "frontend/ops/debug.h"

#include "frontend/ops/copy.h"
#include "frontend/ops/threads.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

/// A line that is put together from left to right.
struct Line {
  Print op{.texts = {""}};

  Line& add(const std::string& text) {
    op.texts.back() += text;
    return *this;
  }

  Line& add(const std::vector<Expr>& values) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (i > 0) add(", ");
      op.values.push_back(values[i]);
      op.texts.emplace_back();
    }
    return *this;
  }

  Line& add_lanes(const Expr& value) {
    std::vector<Expr> lanes;
    lanes.reserve(value->type.lanes);
    for (int lane = 0; lane < value->type.lanes; ++lane) lanes.push_back(scalar::lane(value, lane));
    return add(lanes);
  }
};

Line heading(Builder& b, const std::string& message) {
  const Kernel& kernel = b.current_kernel("T.print");
  Line line;
  line.add("block (").add({kernel.block_index[0], kernel.block_index[1], kernel.block_index[2]});
  line.add(") thread ").add(std::vector{b.flat_thread_index()}).add(": " + message);
  return line;
}

}  // namespace

void print_value(Builder& b, const std::string& message, const Expr& value) {
  Line line = heading(b, message);
  if (value) line.add(format("{}{} = ", message.empty() ? "" : " ", value)).add_lanes(value);
  b.emit(std::move(line.op));
}

void print_tile(Builder& b, const std::string& message, const Operand& tile, int warp) {
  const Region region = pinned(b, tile).region;
  const Scope scope = region.buffer->scope;
  Region source = region;
  if (scope == Scope::Fragment) {
    source = Region::whole(b.allocate(Scope::Shared, region.extents, region.buffer->dtype, "printed"));
    copy(b, {Operand::Form::Slice, region}, source.buffer);
  }
  const int outer = b.depth();
  if (scope == Scope::Fragment || scope == Scope::Shared)
    b.begin_if(equals(b.flat_thread_index(), warp * kLanesPerWarp));
  std::vector<Expr> shown = region.origin;
  std::vector<Expr> read = source.origin;
  for (size_t axis = 0; axis < shown.size(); ++axis) {
    const Expr step = b.begin_loop({.stop = region.extents[axis]}, {.unroll_factor = 1});
    shown[axis] = shown[axis] + step;
    read[axis] = read[axis] + step;
  }
  Line line = heading(b, message);
  line.add(format("{}{}[", message.empty() ? "" : " ", region.buffer->name)).add(shown).add("] = ");
  b.emit(std::move(line.add_lanes(load(source.buffer, read)).op));
  b.end_to(outer);
}

Expr call_extern(Builder& b, DType type, const std::string& callee, const std::vector<Expr>& args) {
  if (callee.empty()) throw b.error("T.call_extern needs the name of a function");
  if (!type.is_handle()) {
    const Var result = b.fresh(type, "result");
    b.emit(ExternCall{callee, args, result});
    return result;
  }
  Expr inside = bool_constant(true);
  for (const Expr& arg : args) {
    if (arg->op != Op::AddressOf || arg->buffer->scope != Scope::Global) continue;
    for (size_t axis = 0; axis < arg->args.size(); ++axis) {
      const Expr& index = arg->args[axis];
      if (!as_int(index)) inside = logical_and(inside, logical_and(index >= 0, index < arg->buffer->shape[axis]));
    }
  }
  b.branch(inside, [&] { b.emit(ExternCall{callee, args, {}}); });
  return {};
}

}  // namespace tileweave::frontend
