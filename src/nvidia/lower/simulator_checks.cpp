#include "nvidia/lower/simulator_checks.h"

#include "ir/control.h"
#include "ir/scalar.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"

namespace tileweave::lower {
namespace {

constexpr const char* kRequireUniform = R"(extern "C" void tw_require_uniform(int, int, unsigned long long);
TW_INLINE void require_uniform(int sequence, int threads, unsigned long long value) {
  tw_require_uniform(sequence, threads, value);
})";

constexpr const char* kFalseAssumption = R"(extern "C" void tw_false_assumption();
TW_INLINE void false_assumption() { tw_false_assumption(); })";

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

/// Equal for equal values.
Expr fingerprint(const Expr& value) {
  const DType type = value->type;
  if (type.lanes > 1) {
    Expr sum = ir::int_constant(kUInt64, 0);
    for (int lane = 0; lane < type.lanes; ++lane) sum = sum * 65599 + fingerprint(ir::scalar::lane(value, lane));
    return sum;
  }
  if (type.is_float()) return reinterpret(kUInt64, cast(kFloat64, value));
  return type.is_handle() ? reinterpret(kUInt64, value) : cast(kUInt64, value);
}

}  // namespace

Block check_promises(const Block& block, const Site& start) {
  return rewrite(block, start, [](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    const Location& at = stmt.location();
    if (const auto* uniform = stmt.as<layout::RequireUniform>()) {
      const Stmt call = invoke(at, "require_uniform", kRequireUniform,
                               {uniform->sequence, uniform->threads.count, fingerprint(uniform->value)});
      return Block{{at, layout::ThreadScope{uniform->threads, {call}}}};
    }
    const auto* assumption = stmt.as<ir::Assume>();
    if (assumption == nullptr || site.facts.proves(assumption->condition)) return std::nullopt;
    return Block{{at, ir::If{logical_not(assumption->condition), {invoke(at, "false_assumption", kFalseAssumption)}}},
                 stmt};
  });
}

Block mark_unwritten(const Block& block, Context& context, Addresser& addresser) {
  constexpr int64_t kMostUnrolled = 512;
  std::set<Buffer> storages;
  for (const Buffer& buffer : buffers_of(block)) storages.insert(storage_of(buffer));
  Block marks;
  for (const Buffer& buffer : context.unit.unwritten) {
    const DType type = buffer->dtype;
    if (!storages.contains(buffer) || type.is_handle() || type.scalar_bits() < 8) continue;
    const Location& at = buffer->declared_at;
    std::vector<int64_t> name;
    for (const char letter : buffer->name) name.push_back(static_cast<unsigned char>(letter));
    const ir::Var bits = ir::make_var("unwritten", kUInt64);
    marks.push_back(invoke(at, "unwritten", kUnwritten, {type.is_float() ? 1 : 0}, name, bits));

    const Expr own_bits = cast(unsigned_like(type), bits);
    const Expr value = type.is_bool() ? cast(kBool, own_bits) : reinterpret(type.element(), own_bits);
    const Buffer& registers = addresser.flat(buffer);
    const ir::Var element = ir::make_var("element");
    const Expr count = registers->shape[0];
    marks.emplace_back(at, ir::For{element,
                                   count,
                                   {{at, ir::Store{registers, {element}, broadcast(value, type.lanes)}}},
                                   count->int_value <= kMostUnrolled ? ir::LoopKind::Unrolled : ir::LoopKind::Serial});
  }
  return marks;
}

}  // namespace tileweave::lower
