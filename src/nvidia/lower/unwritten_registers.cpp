#include "nvidia/lower/unwritten_registers.h"

#include "ir/control.h"
#include "ir/visit.h"

namespace tileweave::lower {
namespace {

constexpr const char* kUnwritten = R"(extern "C" unsigned long long tw_unwritten(const unsigned char*, int);
template <int... kName>
TW_INLINE unsigned long long unwritten(int is_float) {
  static const unsigned char name[] = {kName..., 0};
  return tw_unwritten(name, is_float);
})";

DType unsigned_like(DType type) {
  const int bits = type.scalar_bits();
  return bits == 64 ? kUInt64 : bits == 32 ? kUInt32 : bits == 16 ? kUInt16 : kUInt8;
}

/// Those of `storages` that `block` uses, and whose elements are numbers of whole bytes.
std::vector<Buffer> used_in(const Block& block, const std::set<Buffer>& storages) {
  std::set<Buffer> used;
  for (const Buffer& buffer : buffers_of(block)) used.insert(storage_of(buffer));
  std::vector<Buffer> found;
  for (const Buffer& buffer : storages) {
    if (used.contains(buffer) && !buffer->dtype.is_handle() && buffer->dtype.scalar_bits() >= 8)
      found.push_back(buffer);
  }
  return found;
}

/// Gives each of a thread's elements of `buffer` the lowest of `bits`.
Stmt fill_with_bits(const Buffer& buffer, const Expr& bits, Addresser& addresser) {
  constexpr int64_t kMostUnrolled = 512;
  const DType type = buffer->dtype;
  const Location& at = buffer->declared_at;
  const Expr own_bits = cast(unsigned_like(type), bits);
  const Expr value = type.is_bool() ? cast(kBool, own_bits) : reinterpret(type.element(), own_bits);
  const Buffer& registers = addresser.flat(buffer);
  const ir::Var element = ir::make_var("element");
  const Expr count = registers->shape[0];
  return {at, ir::For{element,
                      count,
                      {{at, ir::Store{registers, {element}, broadcast(value, type.lanes)}}},
                      count->int_value <= kMostUnrolled ? ir::LoopKind::Unrolled : ir::LoopKind::Serial}};
}

}  // namespace

Block mark_unwritten(const Block& block, Context& context, Addresser& addresser) {
  Block marks;
  for (const Buffer& buffer : used_in(block, context.unit.unwritten)) {
    std::vector<int64_t> name;
    for (const char letter : buffer->name) name.push_back(static_cast<unsigned char>(letter));
    const ir::Var bits = ir::make_var("unwritten", kUInt64);
    marks.push_back(
        invoke(buffer->declared_at, "unwritten", kUnwritten, {buffer->dtype.is_float() ? 1 : 0}, name, bits));
    marks.push_back(fill_with_bits(buffer, bits, addresser));
  }
  return marks;
}

Block clear_uncleared(const Block& block, Context& context, Addresser& addresser) {
  Block clears;
  if (context.unit.uncleared.empty()) return clears;
  for (const Buffer& buffer : used_in(block, context.unit.uncleared))
    clears.push_back(fill_with_bits(buffer, ir::int_constant(kUInt64, 0), addresser));
  return clears;
}

}  // namespace tileweave::lower
