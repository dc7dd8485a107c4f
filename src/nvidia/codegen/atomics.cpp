#include "nvidia/codegen/atomics.h"

#include <array>

#include "nvidia/codegen/operators.h"
#include "nvidia/codegen/values.h"
#include "support/error.h"

namespace tileweave::codegen {
namespace {

using Kind = ir::Atomic::Kind;
using ir::MemoryOrder;

constexpr int kFirstWithVectorAtomics = 90;

/// Writes one function. Its parameters are the address `a`, the value `b`, and perhaps the expected value `c`.
class AtomicWriter {
 public:
  AtomicWriter(Prelude& prelude, const ir::Atomic& atomic, DType type)
      : prelude_(prelude), atomic_(atomic), type_(type), shared_(atomic.buffer->scope == ir::Scope::Shared) {}

  Code call(const std::vector<Code>& args) {
    constexpr auto kOrders = std::to_array<std::string_view>({"", "_acquire", "_release", "_acq_rel", "_seq_cst"});
    const std::string name =
        format("atomic_{}{}_{}{}{}", returns() && !is(Kind::Load) ? "fetch_" : "", operation(), short_name(type_),
               shared_            ? "_shared"
               : scope() == "gpu" ? ""
                                  : "_" + scope(),
               kOrders.at(static_cast<size_t>(atomic_.order)));
    const auto write = [&](const auto&) { return body(); };
    if (returns()) return prelude_.call(name, type_, args, write);
    std::string statement = prelude_.call_statement(name, args, write);
    statement.pop_back();
    return {statement};
  }

 private:
  bool is(Kind kind) const { return atomic_.kind == kind; }
  bool returns() const { return atomic_.result && !is(Kind::Store); }
  Code value() const { return {"b", type_}; }

  std::string_view operation() const {
    return std::to_array<std::string_view>({"add", "max", "min", "and", "or", "xor", "load", "store", "exch", "cas"})
        .at(static_cast<size_t>(atomic_.kind));
  }

  std::string_view semantics() const {
    if (atomic_.order == MemoryOrder::Sequential && is(Kind::Load)) return "acquire";
    if (atomic_.order == MemoryOrder::Sequential && is(Kind::Store)) return "release";
    constexpr auto kNames = std::to_array<std::string_view>({"relaxed", "acquire", "release", "acq_rel", "acq_rel"});
    return kNames.at(static_cast<size_t>(atomic_.order));
  }

  std::string scope() const { return shared_ ? "cta" : to_text(atomic_.scope); }
  std::string place() const { return format("{}.{}", scope(), shared_ ? "shared" : "global"); }
  std::string_view address() const {
    return shared_ ? "\"r\"((unsigned)__cvta_generic_to_shared(a))" : "\"l\"(__cvta_generic_to_global(a))";
  }

  /// What one register of the operand holds.
  DType unit() const { return type_.with_lanes(type_.scalar_bits() == 16 && type_.lanes % 2 == 0 ? 2 : 1); }
  int registers() const { return type_.lanes / unit().lanes; }

  bool has_vector_instruction() const {
    return is(Kind::Add) && !shared_ && prelude_.has_capability(kFirstWithVectorAtomics) && type_.is_float() &&
           unit().bits() == 32 && (registers() == 2 || registers() == 4);
  }

  /// The end of the instruction's name, from the operation on; empty if there is no such instruction.
  std::string suffix() const {
    const int bits = type_.bits();
    if (is(Kind::Exchange)) return bits < 32 ? "" : format("exch.b{}", bits);
    if (is(Kind::CompareExchange)) return format("cas.b{}", bits);
    if (type_.is_int()) {
      const bool is_signed = type_.is_signed_int() && !is(Kind::Add);
      const bool is_bitwise = is(Kind::And) || is(Kind::Or) || is(Kind::Xor);
      return bits < 32 ? "" : format("{}.{}{}", operation(), is_bitwise ? "b" : is_signed ? "s" : "u", bits);
    }
    if (!is(Kind::Add) || (type_.scalar == Scalar::BFloat16 && !prelude_.has_capability(kFirstWithVectorAtomics)))
      return "";
    const std::string vector = registers() > 1 ? format(".v{}", registers()) : "";
    if (type_.scalar_bits() == 16) return format("add.noftz{}.{}", vector, short_name(unit()));
    return format("add{}.f{}", vector, type_.scalar_bits());
  }

  std::string body() {
    if (registers() > 1 && !has_vector_instruction()) return piece_by_piece();
    const std::string fence = atomic_.order == MemoryOrder::Sequential
                                  ? format("asm volatile(\"fence.sc.{};\" ::: \"memory\");\n", scope())
                                  : "";
    if (is(Kind::Load) || is(Kind::Store)) return fence + transfer();
    return fence + (suffix().empty() ? compare_and_swap() : read_modify_write());
  }

  std::string piece_by_piece() {
    const int lanes = type_.bytes() % 16 == 0 && type_.bytes() > 16 ? 128 / type_.scalar_bits() : unit().lanes;
    const DType piece = type_.with_lanes(lanes);
    std::vector<Code> calls;
    for (int lane = 0; lane < type_.lanes; lane += lanes) {
      const Code at{format("(char*)a + {}", type_.element().bytes(lane)), kHandle};
      calls.push_back(atomic_call(prelude_, atomic_, piece, {at, slice(prelude_, value(), lane, lanes)}));
    }
    return returns() ? format("return {};", concatenate(prelude_, calls)) : join(calls, ";\n") + ";";
  }

  std::string input(const Code& code) {
    return asm_operand(c_cast(prelude_, to_bits(prelude_, code), unsigned_type(std::max(code.type.bits(), 16))));
  }

  std::string transfer() {
    const std::string tail = format("{}.{}.b{}", semantics(), place(), type_.bits());
    if (is(Kind::Store))
      return format("asm volatile(\"st.{} [%0], %1;\" :: {}, {} : \"memory\");", tail, address(), input(value()));
    const Code old{"old", unsigned_type(std::max(type_.bits(), 16))};
    return format("{} old;\nasm volatile(\"ld.{} %0, [%1];\" : {} : {} : \"memory\");{}", prelude_.type(old.type), tail,
                  asm_operand(old, "="), address(), give(from_bits(prelude_, old, type_)));
  }

  std::string give(const Code& old) const { return returns() ? format("\nreturn {};", old) : ""; }

  std::string placeholders(int first) const {
    std::vector<std::string> names;
    for (int i = 0; i < registers(); ++i) names.push_back(format("%{}", first + i));
    return registers() == 1 ? names[0] : format("{{{}}}", join(names));
  }

  std::string read_modify_write() {
    const DType bits = unsigned_type(unit().bits());
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::vector<Code> olds;
    for (int i = 0; i < registers(); ++i) {
      const Code old{format("old[{}]", i), bits};
      inputs.push_back(input(slice(prelude_, value(), i * unit().lanes, unit().lanes)));
      outputs.push_back(asm_operand(old, "="));
      olds.push_back(from_bits(prelude_, old, unit()));
    }
    const std::string tail = format("{}.{}.{}", semantics(), place(), suffix());
    if (is(Kind::CompareExchange)) inputs.insert(inputs.begin(), input({"c", type_}));
    // A reduction does not wait for an answer, and so cannot acquire.
    if (!returns() && atomic_.kind < Kind::Load &&
        (atomic_.order == MemoryOrder::Relaxed || atomic_.order == MemoryOrder::Release)) {
      return format("asm volatile(\"red.{} [%0], {};\" :: {}, {} : \"memory\");", tail, placeholders(1), address(),
                    join(inputs));
    }
    return format("{} old[{}];\nasm volatile(\"atom.{} {}, [%{}], {};\" : {} : {}, {} : \"memory\");{}",
                  prelude_.type(bits), registers(), tail, placeholders(0), registers(),
                  is(Kind::CompareExchange) ? "%2, %3" : placeholders(registers() + 1), join(outputs), address(),
                  join(inputs), give(concatenate(prelude_, olds)));
  }

  std::string compare_and_swap() {
    if (type_.bits() < 16) throw CompileError({}, "there is no atomic {} of {}", operation(), type_);
    const Code old{"old", unsigned_type(type_.bits())};
    const Code expected{"expected", old.type};
    const ir::Op op = is(Kind::Add)   ? ir::Op::Add
                      : is(Kind::Max) ? ir::Op::Max
                      : is(Kind::Min) ? ir::Op::Min
                                      : ir::Op::BitOr;
    const Code next =
        is(Kind::Exchange) ? value() : apply(prelude_, op, {from_bits(prelude_, expected, type_), value()});
    return format(
        "{} old, expected;\n"
        "asm volatile(\"ld.relaxed.{}.b{} %0, [%1];\" : {} : {} : \"memory\");\n"
        "do {{\n"
        "  expected = old;\n"
        "  asm volatile(\"atom.{}.{}.cas.b{} %0, [%1], %2, %3;\" : {} : {}, {}, {} : \"memory\");\n"
        "}} while (old != expected);{}",
        prelude_.type(old.type), place(), type_.bits(), asm_operand(old, "="), address(), semantics(), place(),
        type_.bits(), asm_operand(old, "="), address(), asm_operand(expected), input(next),
        give(from_bits(prelude_, old, type_)));
  }

  Prelude& prelude_;
  const ir::Atomic& atomic_;
  DType type_;
  bool shared_;
};

}  // namespace

Code atomic_call(Prelude& prelude, const ir::Atomic& atomic, DType type, const std::vector<Code>& args) {
  return AtomicWriter(prelude, atomic, type).call(args);
}

}  // namespace tileweave::codegen
