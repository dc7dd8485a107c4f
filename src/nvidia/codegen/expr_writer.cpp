#include "nvidia/codegen/expr_writer.h"

#include <algorithm>
#include <utility>

#include "nvidia/codegen/conversions.h"
#include "nvidia/codegen/operators.h"
#include "nvidia/codegen/values.h"
#include "support/error.h"

namespace tileweave::codegen {
namespace {

using ir::Expr;
using ir::Op;

constexpr std::string_view kLoadNibble = R"(
template <class Byte = unsigned char>
TW_INLINE unsigned load_nibble(const void* base, long long index) {
  return ((const Byte*)base)[index >> 1] >> (index & 1) * 4;
})";

// NVRTC splits a vector access into words, and joins them again only if it can see that they are neighbours. A long
// 64-bit address often defeats that; one that it cannot look into does not.
constexpr std::string_view kWhole = R"(
template <class Vector>
TW_INLINE Vector& whole(const void* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return *(Vector*)address;
})";

constexpr std::string_view kStoreOwnNibble = R"(
TW_INLINE void store_own_nibble(void* base, int index, unsigned bits) {
  unsigned char& byte = ((unsigned char*)base)[index >> 1];
  byte = index & 1 ? (byte & 0x0f) | bits << 4 : (byte & 0xf0) | bits;
})";

constexpr std::string_view kStoreNibble = R"(
// Another thread may be writing the other half of the byte.
TW_INLINE void store_nibble(void* base, long long index, unsigned bits) {
  unsigned char* byte = (unsigned char*)base + (index >> 1);
  const int offset = (unsigned long long)byte & 3, shift = offset * 8 + (index & 1) * 4;
  asm volatile("red.relaxed.gpu.and.b32 [%0], %1; red.relaxed.gpu.or.b32 [%0], %2;"
               :: "l"(byte - offset), "r"(~(0xfu << shift)), "r"(bits << shift) : "memory");
})";

bool is_float32_cast(const Expr& expr) {
  return expr->op == Op::Cast && expr->args[0]->type == kFloat32 &&
         static_cast<ir::CastMode>(expr->int_value) == ir::CastMode::Default;
}

bool is_zero_bits(const Expr& expr) {
  if (expr->op != Op::FloatConstant) return is_int(expr, 0);
  return encode_float(expr->type.scalar, expr->float_value) == 0;
}

/// The constant, or the first of two between which unrolling will decide.
std::optional<int64_t> eventual_constant(const Expr& expr) {
  return expr->op == Op::Select && as_int(expr->args[2]) ? as_int(expr->args[1]) : as_int(expr);
}

/// `x & a | b`, for constants. An instruction holds only one of those, and ptxas would take two rather than a register.
bool masks_and_sets(const Expr& expr) {
  return expr->op == Op::BitOr && expr->type == kUInt32 && eventual_constant(expr->args[1]) &&
         expr->args[0]->op == Op::BitAnd && eventual_constant(expr->args[0]->args[1]) > UINT16_MAX;
}

Code mask_and_set(Prelude& prelude, const std::vector<Code>& operands) {
  return prelude.call("mask_and_set", kUInt32, operands, [](const auto&) {
    return R"(asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(b), "r"(c));)"
           "\nreturn a;";
  });
}

/// Hides from NVRTC which word an element came from. See assembler_faults.h.
Code disguised(Prelude& prelude, Code element) {
  const DType type = element.type;
  if (prelude.disguise() < Disguise::Elements || type.lanes != 1 || type == kBool || type.bits() > 32) return element;
  Code bits = to_bits(prelude, element);
  bits.type = kUInt32;
  const auto body = [](const auto&) { return "asm(\"\" : \"+r\"(a));\nreturn a;"; };
  return from_bits(prelude, prelude.call("hidden", kUInt32, {bits}, body), type);
}

}  // namespace

std::string ExprWriter::rename(const ir::Var& var, std::string name) {
  return std::exchange(variables_[var], std::move(name));
}

void ExprWriter::declare(const ir::Buffer& buffer, Storage storage) {
  buffers_.try_emplace(storage_of(buffer), storage);
  buffers_[buffer] = std::move(storage);
}

std::vector<Code> ExprWriter::write(const std::vector<Expr>& exprs) {
  std::vector<Code> codes;
  codes.reserve(exprs.size());
  for (const Expr& expr : exprs) codes.push_back(write(expr));
  return codes;
}

Code ExprWriter::write(const Expr& expr) {
  if (masks_and_sets(expr))
    return mask_and_set(prelude_, {write(expr->args[0]->args[0]), write(expr->args[0]->args[1]), write(expr->args[1])});
  switch (expr->op) {
    case Op::IntConstant: return int_literal(prelude_, expr->type, expr->int_value);
    case Op::FloatConstant: return float_literal(prelude_, expr->type, expr->float_value);
    case Op::Variable: return variable(expr->var);
    case Op::Load: return disguised(prelude_, load(expr));
    case Op::AddressOf: return address(expr->buffer, expr->args);
    case Op::SharedAddress: return shared_address(expr);
    case Op::Cast: return convert(prelude_, write(expr->args), expr->type, static_cast<ir::CastMode>(expr->int_value));
    case Op::Reinterpret: return reinterpret(prelude_, write(expr->args[0]), expr->type);
    case Op::Math: return math(expr);
    case Op::Pack: return pack(expr);
    case Op::Lane: return disguised(prelude_, slice(prelude_, write(expr->args[0]), static_cast<int>(expr->int_value)));
    default: return operation(expr);
  }
}

Code ExprWriter::variable(const ir::Var& var) const {
  const auto found = variables_.find(var);
  if (found == variables_.end() || found->second.empty()) {
    throw InternalError(format("`{}` is used outside its scope", var->name));
  }
  return {found->second, var->type};
}

Code ExprWriter::operation(const Expr& expr) {
  const Op op = expr->op;
  if (expr->args.size() != 2 || op == Op::Min || op == Op::Max) return apply(prelude_, op, write(expr->args));
  return apply(prelude_, op, {write(expr->args[0]), promoted(expr->args[1])});
}

Code ExprWriter::promoted(const Expr& expr) {
  const bool is_small = as_int(expr) && expr->type.is_int() && expr->int_value >= 0 && expr->int_value <= 0xFFFFF;
  const bool widens = expr->op == Op::Cast && expr->type == kInt64 && expr->args[0]->type == kInt32;
  Code code = is_small ? number(expr->int_value) : write(widens ? expr->args[0] : expr);
  code.type = expr->type;
  return code;
}

Code ExprWriter::math(const Expr& expr) {
  const auto function = static_cast<ir::MathFunction>(expr->int_value);
  std::vector<Code> args = write(expr->args);
  if (!takes_rounding(function)) return apply(prelude_, function, args, Rounding::NearestEven);
  args.pop_back();
  return apply(prelude_, function, args, static_cast<Rounding>(expr->args.back()->int_value));
}

Code ExprWriter::pack(const Expr& expr) {
  const std::vector<Expr>& lanes = expr->args;
  if (std::ranges::all_of(lanes, is_zero_bits)) return {prelude_.type(expr->type) + "{}", expr->type};
  if (lanes.size() == 1) return broadcast(prelude_, write(lanes[0]), expr->type.lanes);
  if (!is_narrow_float(expr->type) || !std::ranges::all_of(lanes, is_float32_cast)) {
    return concatenate(prelude_, write(lanes));
  }
  // One instruction converts and packs two.
  std::vector<Code> wide;
  wide.reserve(lanes.size());
  for (const Expr& lane : lanes) wide.push_back(write(lane->args[0]));
  return convert(prelude_, {concatenate(prelude_, wide)}, expr->type);
}

Storage ExprWriter::storage(const ir::Buffer& buffer) const {
  for (const ir::Buffer& key : {buffer, storage_of(buffer)}) {
    if (const auto found = buffers_.find(key); found != buffers_.end()) return found->second;
    if (key->pointer) return {.name = variable(key->pointer).text, .dtype = kHandle.with_lanes(0)};
  }
  throw InternalError(format("`{}` has no storage", buffer->name));
}

Code ExprWriter::base(const ir::Buffer& buffer) {
  const Storage place = storage(buffer);
  Code name{place.name, kHandle};
  if (place.dtype == buffer->dtype) return name;
  return prefix(format("({}{}*)", place.is_const ? "const " : "", prelude_.type(buffer->dtype)), name, kHandle);
}

Code ExprWriter::index(const std::vector<Expr>& indices) {
  TW_INVARIANT(indices.size() <= 1);
  return indices.empty() ? number(0) : promoted(indices[0]);
}

Code ExprWriter::element(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
  if (const Storage place = storage(buffer); place.is_scalar) return {place.name, buffer->dtype};
  const Code position = buffer->dtype.bits() == 4 ? infix(index(indices), ">>", number(1), kInt32) : index(indices);
  return {format("{}[{}]", enclosed(base(buffer), Precedence::Primary), position), buffer->dtype};
}

Code ExprWriter::lvalue(const ir::Buffer& buffer, const std::vector<Expr>& indices, DType type) {
  if (type.bits() % 8 != 0) throw CompileError({}, "{} values do not fill whole bytes of `{}`", type, buffer->name);
  Code first = element(buffer, indices);
  if (short_name(type) == short_name(buffer->dtype)) return {std::move(first.text), type};
  // Loads through the read-only cache are never split.
  const bool may_split = !storage(buffer).is_const || storage(buffer).may_alias;
  const bool is_far = buffer->scope == ir::Scope::Global && !indices.empty() && indices[0]->type.bits() == 64;
  if (may_split && is_far && type.bits() > 32 && !storage_of(buffer)->pointer) {
    prelude_.define("whole", kWhole);
    return {format("tw::whole<{}>(&{})", prelude_.type(type), first), type};
  }
  return prefix(format("*({}{}*)&", storage(buffer).is_const ? "const " : "", prelude_.type(type)), first, type);
}

Code ExprWriter::address(const ir::Buffer& buffer, const std::vector<Expr>& indices, const std::string& pointee) {
  Code pointer = prefix("&", element(buffer, indices), kHandle);
  const std::string own = prelude_.type(buffer->dtype);
  if (!storage(buffer).is_const && (pointee.empty() || pointee == own)) return pointer;
  return prefix(format("({}*)", pointee.empty() ? own : pointee), pointer, kHandle);
}

Code ExprWriter::load(const Expr& expr) {
  if (expr->type == kBool && !storage(expr->buffer).is_scalar) {
    // Any byte but zero is true, whereas C++ takes a bool to hold 0 or 1.
    const Code byte = prefix("*(const unsigned char*)&", element(expr->buffer, expr->args), kUInt8);
    return infix(byte, "!=", number(0), kBool);
  }
  if (expr->type.bits() != 4) return lvalue(expr->buffer, expr->args, expr->type);
  prelude_.define("load_nibble", kLoadNibble);
  const bool is_contended = contended_.contains(storage_of(expr->buffer));
  const char* function = is_contended ? "tw::load_nibble<volatile unsigned char>" : "tw::load_nibble";
  return from_bits(prelude_, call(function, {base(expr->buffer), index(expr->args)}, kUInt32), expr->type);
}

std::string ExprWriter::store(const ir::Buffer& buffer, const std::vector<Expr>& indices, const Code& value) {
  TW_INVARIANT(short_name(value.type.element()) == short_name(buffer->dtype.element()));
  if (value.type.bits() != 4) return format("{} = {};", lvalue(buffer, indices, value.type), value);
  const bool is_private = buffer->scope == ir::Scope::Local;
  const std::string function = is_private ? "store_own_nibble" : "store_nibble";
  prelude_.define(function, is_private ? kStoreOwnNibble : kStoreNibble);
  return format("tw::{}({}, {}, {});", function, base(buffer), index(indices), to_bits(prelude_, value));
}

Code ExprWriter::shared_address(const Expr& expr) {
  const Code start{storage(expr->buffer).shared_address, kUInt32};
  TW_INVARIANT(!start.text.empty() && expr->args.size() == 1);
  const int bits = expr->buffer->dtype.bits();
  const Expr position = ir::cast(kInt32, expr->args[0]);
  const Expr offset = bits == 4 ? ir::binary(Op::ShiftRight, position, 1) : position * (bits / 8);
  return is_int(offset, 0) ? start : infix(start, "+", write(offset), kUInt32);
}

}  // namespace tileweave::codegen
