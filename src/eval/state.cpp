#include "eval/state.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "eval/evaluator.h"
#include "ir/remote_ops.h"
#include "support/math.h"
#include "support/number_formats.h"

namespace tileweave::eval {

using ir::Expr;
using ir::Op;

Bits Place::read() const {
  if (type.bits() == 4) return wrap(type, base[index >> 1] >> (index & 1) * 4);
  if (type.bits() == 6) return (base[index * 6 / 8] | base[(index * 6 + 5) / 8] << 8) >> index * 6 % 8 & 0x3F;
  Bits bits = 0;
  std::memcpy(&bits, base + index * type.bytes(), type.bytes());
  return wrap(type, bits);
}

void Place::write(Bits value) const {
  if (type.bits() == 4) {
    const int64_t shift = (index & 1) * 4;
    base[index >> 1] = (base[index >> 1] & ~(0xF << shift)) | (value & 0xF) << shift;
  } else {
    std::memcpy(base + index * type.bytes(), &value, type.bytes());
  }
}

void State::bind_uniform(const ir::Var& var, Bits value) { variables_[&*var] = {true, {wrap(var->type, value)}}; }

void State::bind(const ir::Var& var, int thread, int lane, Bits value) {
  Variable& variable = variables_[&*var];
  variable.is_uniform = false;
  variable.values.resize(static_cast<size_t>(threads_) * var->type.lanes);
  variable.values[thread * var->type.lanes + lane] = value;
}

void State::start_block(int threads, std::map<ir::Buffer, Expr> safe_values) {
  threads_ = threads;
  safe_values_ = std::move(safe_values);
  on_chip_.clear();
  layouts_.clear();
}

void State::set_part(const ir::DeclarePart& declaration) {
  parts_[declaration.part] = declaration.region;
  if (safe_values_.contains(declaration.whole)) safe_values_.emplace(declaration.part, safe_values_[declaration.whole]);
}

void State::set_layout(const ir::Buffer& tensor, const ir::IndexMap& map) {
  layouts_[storage_of(tensor)] = {map, map.output_shape()};
}

Bits State::variable(const ir::Var& var, int thread, int lane) const {
  const auto found = variables_.find(&*var);
  if (found == variables_.end()) throw EvaluationError(format("`{}` has no value", var->name));
  return found->second.values.at(found->second.is_uniform ? 0 : thread * var->type.lanes + lane);
}

Bits State::value(const Expr& expr, int thread, int lane) {
  const auto operand = [&](size_t i) {
    return i < expr->args.size() ? value(expr->args[i], thread, expr->args[i]->type.lanes > 1 ? lane : 0) : 0;
  };
  switch (expr->op) {
    case Op::IntConstant: return expr->int_value;
    case Op::FloatConstant: return encode_float(expr->type.scalar, expr->float_value);
    case Op::Variable: return variable(expr->var, thread, lane);
    case Op::Load: return read(element(expr->buffer, expr->args, thread, lane), expr->buffer, thread);
    case Op::AddressOf: return address(expr, thread);
    case Op::And: return operand(0) != 0 ? operand(1) : 0;
    case Op::Or: return operand(0) != 0 ? 1 : operand(1);
    case Op::Select: return operand(operand(0) != 0 ? 1 : 2);
    case Op::Cast:
      return convert(expr->args[0]->type, expr->type, operand(0), static_cast<ir::CastMode>(expr->int_value),
                     operand(1));
    case Op::Reinterpret: return reinterpreted(expr, thread, lane);
    case Op::Math: {
      const std::array args{operand(0), operand(1), operand(2), operand(3)};
      return apply(static_cast<ir::MathFunction>(expr->int_value), expr->args[0]->type,
                   std::span(args.data(), expr->args.size()));
    }
    case Op::Pack: return operand(expr->args.size() == 1 ? 0 : lane);
    case Op::Lane: return value(expr->args[0], thread, static_cast<int>(expr->int_value));
    default: return apply(expr->op, expr->args[0]->type, operand(0), operand(1));
  }
}

Bits State::reinterpreted(const Expr& expr, int thread, int lane) {
  const Expr& source = expr->args[0];
  const int width = expr->type.scalar_bits();
  const int source_width = source->type.scalar_bits();
  Bits bits = 0;
  for (int done = 0; done < width; done += source_width) {
    const int position = lane * width + done;
    const Bits part = value(source, thread, position / source_width) & ~Bits{0} >> (64 - source_width);
    bits |= part >> position % source_width << done;
  }
  return wrap(expr->type, bits);
}

Bits State::address(const Expr& expr, int thread) {
  const Place place = find(expr->buffer, integers(expr->args, thread), thread, 0);
  if (!place || expr->buffer->scope != ir::Scope::Global) {
    throw EvaluationError(format("`{}` has no address outside the device", expr));
  }
  return std::bit_cast<Bits>(place.base + place.index * place.type.bits() / 8);
}

Indices State::integers(const std::vector<Expr>& exprs, int thread) {
  Indices values;
  values.reserve(exprs.size());
  for (const Expr& expr : exprs) values.push_back(integer(expr, thread));
  return values;
}

Indices State::apply_map(const ir::IndexMap& map, const Indices& inputs, int thread) {
  for (size_t axis = 0; axis < inputs.size(); ++axis) bind_uniform(map.inputs[axis], inputs[axis]);
  return integers(map.outputs, thread);
}

int64_t State::stored_offset(const Layout& layout, int64_t position, int thread) {
  Indices indices = integers(layout.map.shape, thread);
  for (size_t axis = indices.size(); axis-- > 0;) {
    const int64_t extent = indices[axis];
    indices[axis] = position % extent;
    position /= extent;
  }
  const Indices image = apply_map(layout.map, indices, thread);
  int64_t offset = 0;
  for (size_t axis = 0; axis < image.size(); ++axis)
    offset = offset * integer(layout.output_shape[axis], thread) + image[axis];
  return offset;
}

uint8_t* State::storage(const ir::Buffer& buffer, int thread) {
  const ir::Buffer& owner = storage_of(buffer);
  if (owner->pointer) return std::bit_cast<uint8_t*>(variable(owner->pointer, thread, 0));
  if (owner->scope == ir::Scope::Global) return tensors_.at(owner);
  const int width = owner->scope == ir::Scope::Local ? 1 : widths_.contains(owner) ? widths_[owner] : threads_;
  std::vector<uint8_t>& bytes = on_chip_[{owner, thread / width}];
  if (bytes.empty()) bytes.assign(owner->dtype.bytes(integer(element_count(owner->shape), thread)), 0xFF);
  return bytes.data();
}

Place State::find(const ir::Buffer& buffer, Indices indices, int thread, int lane) {
  const int lanes = buffer->dtype.lanes;
  if (!indices.empty()) indices.back() += lane / lanes;
  const int64_t peer = peer_family(buffer) ? std::exchange(indices[0], 0) : -1;
  int64_t offset = 0;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const int64_t extent = integer(buffer->shape[axis], thread);
    if (indices[axis] < 0 || indices[axis] >= extent) return {};
    offset = buffer->strides.empty() ? offset * extent + indices[axis]
                                     : offset + indices[axis] * integer(buffer->strides[axis], thread);
  }
  if (const auto part = parts_.find(buffer); part != parts_.end()) {
    Indices within = integers(part->second.origin, thread);
    for (size_t axis = 0; axis < indices.size(); ++axis) within[part->second.axes[axis]] += indices[axis];
    return find(part->second.buffer, within, thread, lane % lanes);
  }
  if (const auto layout = layouts_.find(storage_of(buffer)); layout != layouts_.end())
    offset = stored_offset(layout->second, offset, thread);
  uint8_t* const base = peer < 0 ? storage(buffer, thread) : ranks_->at(peer).tensors_.at(storage_of(buffer));
  return {base, offset * lanes + lane % lanes, buffer->dtype.element()};
}

Place State::element(const ir::Buffer& buffer, const std::vector<Expr>& indices, int thread, int lane) {
  const Place place = find(buffer, integers(indices, thread), thread, lane);
  if (place || buffer->scope == ir::Scope::Global) return place;
  throw EvaluationError(format("`{}[{}]` is out of range", buffer->name, join(integers(indices, thread))));
}

Bits State::read(const Place& place, const ir::Buffer& buffer, int thread) {
  if (place) return place.read();
  const auto safe = safe_values_.find(buffer);
  return safe == safe_values_.end() ? 0 : convert(safe->second->type, buffer->dtype, value(safe->second, thread));
}

}  // namespace tileweave::eval
