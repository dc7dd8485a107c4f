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

}  // namespace tileweave::lower
