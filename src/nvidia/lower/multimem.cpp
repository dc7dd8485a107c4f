#include "nvidia/lower/multimem.h"

#include <algorithm>

#include "ir/control.h"
#include "nvidia/lower/context.h"

namespace tileweave::lower {
namespace {

using ir::Combiner;
using Kind = ir::MultimemTile::Kind;

constexpr const char* kAliasFence =
    R"(TW_INLINE void fence_alias() { asm volatile("fence.proxy.alias;" ::: "memory"); })";

/// The type of one register, as PTX spells it. Only floats come in vectors, so that is what a store calls its bits.
std::string register_type(const ir::MultimemAccess& access, DType element, int registers) {
  if (access.kind == Kind::Store) return registers > 1 ? "f32" : format("b{}", std::max(element.bits(), 32));
  if (element.bits() == 16) return element.scalar == Scalar::BFloat16 ? "bf16x2" : "f16x2";
  const bool is_signed = element.is_signed_int() && access.combiner != Combiner::Sum;
  return format("{}{}", element.is_float() ? "f" : is_signed ? "s" : "u", element.bits());
}

std::string instruction_for(const ir::MultimemAccess& access, DType element, int registers) {
  const bool loads = access.kind == Kind::LoadReduce;
  const bool adds = access.combiner == Combiner::Sum;
  std::string name = format("multimem.{}.{}.sys.global",
                            loads                        ? "ld_reduce"
                            : access.kind == Kind::Store ? "st"
                                                         : "red",
                            access.is_signal ? "release" : "relaxed");
  if (access.kind != Kind::Store) name += adds ? ".add" : access.combiner == Combiner::Max ? ".max" : ".min";
  if (loads && adds && element.bits() == 16) name += ".acc::f32";
  if (registers > 1) name += format(".v{}", registers);
  return name + "." + register_type(access, element, registers);
}

std::string definition_of(const std::string& name, const std::string& instruction, bool loads, DType words) {
  const bool is_wide = words.scalar_bits() == 64;
  std::vector<std::string> places, operands;
  for (int i = 0; i < words.lanes; ++i) {
    places.push_back(format("%{}", loads ? i : i + 1));
    operands.push_back(format(R"("{}{}"(words[{}]))", loads ? "=" : "", is_wide ? "l" : "r", i));
  }
  const std::string data = words.lanes == 1 ? places[0] : format("{{{}}}", join(places));
  const std::string_view address = R"("l"(__cvta_generic_to_global(at)))";
  const std::string text =
      loads ? format(R"("{} {}, [%{}];" : {} : {})", instruction, data, words.lanes, join(operands), address)
            : format(R"("{} [%0], {};" :: {}, {})", instruction, data, address, join(operands));
  return format("TW_INLINE void {}(const void* at, {}* words) {{\n  asm volatile({} : \"memory\");\n}}", name,
                is_wide ? "unsigned long long" : "unsigned", text);
}

}  // namespace

Block lower_multimem(const ir::MultimemAccess& access, const Location& at) {
  const bool loads = access.kind == Kind::LoadReduce;
  const DType type = loads ? access.result->type : access.value->type;
  const DType words = type.lanes == 1 && type.bits() == 64 ? kUInt64 : kUInt32.with_lanes(type.bits() / 32);
  const std::string instruction = instruction_for(access, type.element(), words.lanes);
  std::string name = instruction;
  std::erase(name, ':');
  std::ranges::replace(name, '.', '_');

  const Buffer held = ir::make_on_chip_buffer("words", words.element(), Scope::Local, {words.lanes}, at);
  const Stmt call = invoke(at, name, definition_of(name, instruction, loads, words),
                           {address_of(access.run.buffer, access.run.origin), address_of(held, {0})});
  // PTX orders accesses to one place at two addresses only across this fence.
  const Stmt fence = invoke(at, "fence_alias", kAliasFence);
  Block block = access.is_aliased ? Block{fence, call, fence} : Block{call};
  if (loads) {
    block.emplace_back(at, ir::Let{access.result, reinterpret(type, load(held, {0}, words.lanes))});
  } else {
    block.insert(block.begin(), Stmt(at, ir::Store{held, {0}, reinterpret(words, access.value)}));
  }
  return block;
}

}  // namespace tileweave::lower
