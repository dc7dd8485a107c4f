#include "sim/decoder.h"

#include <algorithm>
#include <charconv>

#include "sim/program_builder.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

using ptx::Argument;

bool decode_arithmetic(Decoder& decoder) {
  decoder.instruction.type = decoder.take_type();
  if (decoder.instruction.type.is_float()) return decode_floating(decoder);
  return decode_bits(decoder) || decode_integer(decoder);
}

constexpr bool (*kFamilies[])(Decoder&) = {
    decode_move,      decode_compare,      decode_convert,         decode_memory,     decode_atomic,
    decode_control,   decode_library_call, decode_warp_collective, decode_barrier,    decode_mbarrier,
    decode_bulk_copy, decode_async_copy,   decode_matrix_move,     decode_scaled_mma, decode_mma,
    decode_wgmma,     decode_tcgen05,      decode_launch_control,  decode_wide_float, decode_packed_integer,
    decode_multimem,  decode_arithmetic,
};

}  // namespace

void do_nothing(Warp& /*warp*/, const Instruction& /*instruction*/, Mask /*lanes*/) {}

Decoder::Decoder(ProgramBuilder& builder, const ptx::Statement& statement) : builder_(builder), statement_(statement) {
  std::string_view rest = statement.name;
  opcode_ = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(opcode_.size()); !rest.empty(); rest.remove_prefix(modifiers_.back().size() + 1)) {
    modifiers_.push_back(rest.substr(1, rest.find('.', 1) - 1));
  }
}

Instruction Decoder::decode() {
  require(std::ranges::any_of(kFamilies, [&](auto family) { return family(*this); }));
  require(instruction.run != nullptr && modifiers_.empty());
  if (has_operand()) fail(format("`{}` has too many operands", statement_.name));
  return std::move(instruction);
}

Program& Decoder::program() { return builder_.program(); }
void Decoder::fail(const std::string& message) const { builder_.fail(message); }
void Decoder::unsupported() const { fail(format("the instruction `{}` is not supported", statement_.name)); }

void Decoder::require(bool condition) const {
  if (!condition) unsupported();
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<uint32_t> Decoder::take_any(std::initializer_list<std::string_view> choices) {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    const auto* choice = std::ranges::find(choices, *modifier);
    if (choice == choices.end()) continue;
    modifiers_.erase(modifier);
    return choice - choices.begin();
  }
  return std::nullopt;
}

uint32_t Decoder::take_one(std::initializer_list<std::string_view> choices) {
  const auto choice = take_any(choices);
  if (!choice) unsupported();
  return *choice;
}

std::optional<std::string_view> Decoder::take_prefixed(std::string_view prefix) {
  for (const std::string_view modifier : modifiers_) {
    if (!modifier.starts_with(prefix)) continue;
    take(modifier);
    return modifier.substr(prefix.size());
  }
  return std::nullopt;
}

Type Decoder::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const auto type = parse_type(modifier); type && take(modifier)) return *type;
  }
  unsupported();
}

Space Decoder::take_space() {
  for (const std::string_view modifier : modifiers_) {
    const auto space = parse_space(modifier);
    if (space && space != Space::Register && take(modifier)) return *space == Space::Const ? Space::Global : *space;
  }
  return Space::Generic;
}

uint32_t Decoder::take_vector_length() {
  const auto choice = take_any({"v2", "v4", "v8"});
  return choice ? 2U << *choice : 1;
}

std::array<uint32_t, 3> Decoder::take_shape() {
  std::string_view rest = take_prefixed("m").value_or("");
  std::array<uint32_t, 3> shape{};
  for (size_t i = 0; i < 3 && !rest.empty(); ++i) {
    if (i > 0) {
      require(rest[0] == "mnk"[i]);
      rest.remove_prefix(1);
    }
    rest.remove_prefix(std::from_chars(rest.begin(), rest.end(), shape[i]).ptr - rest.begin());
  }
  require(rest.empty() && shape[0] > 0 && shape[1] > 0);
  return shape;
}

bool Decoder::take_float_modifiers() {
  using enum Rounding;
  instruction.flush_subnormals = take("ftz");
  instruction.saturate = take("sat");
  instruction.relu = take("relu");
  const auto rounding = take_any({"rn", "rz", "rp", "rm", "rna"});
  if (rounding) instruction.rounding = std::array{NearestEven, TowardZero, Up, Down, NearestAway}[*rounding];
  return rounding.has_value();
}

void Decoder::take_memory_order() {
  if (const auto order = take_any({"relaxed", "acquire", "release", "acq_rel", "sc"})) {
    instruction.acquire = *order == 1 || *order >= 3;
    instruction.release = *order >= 2;
  }
  if (const auto scope = take_any({"cta", "cluster", "gpu", "sys"})) instruction.scope = static_cast<Scope>(*scope + 1);
}

bool Decoder::take_cache_hints() {
  const bool has_policy = take("L2::cache_hint");
  while (take_prefixed("L1::") || take_prefixed("L2::") || take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"})) {
  }
  return has_policy;
}

const Argument& Decoder::peek() const {
  if (!has_operand()) fail(format("`{}` has too few operands", statement_.name));
  return statement_.arguments[next_];
}

const Argument& Decoder::next() {
  const Argument& argument = peek();
  ++next_;
  return argument;
}

std::vector<Argument> Decoder::elements(size_t count) {
  const Argument& argument = next();
  std::vector<Argument> items = argument.kind == Argument::Kind::Vector ? argument.items : std::vector{argument};
  if (items.size() != count) fail(format("`{}` needs {} elements, not {}", statement_.name, count, items.size()));
  return items;
}

void Decoder::output(const Argument& argument) {
  if (argument.name == "_") return instruction.outputs.push_back(builder_.scratch_register());
  if (argument.kind != Argument::Kind::Name) fail("a result must go to a register");
  const ProgramBuilder::Symbol symbol = builder_.lookup(argument.name);
  if (symbol.space != Space::Register) fail("a result must go to a register");
  instruction.outputs.push_back({.slot = static_cast<uint32_t>(symbol.address), .wide = symbol.wide});
}

void Decoder::output() { outputs(1); }

void Decoder::output_pair() {
  const Argument& argument = next();
  const bool is_pair = argument.kind == Argument::Kind::Pair;
  output(is_pair ? argument.items[0] : argument);
  output(is_pair ? argument.items[1] : Argument{.name = "_"});
}

void Decoder::outputs(size_t count) {
  for (const Argument& element : elements(count)) output(element);
}

void Decoder::input(const Argument& argument, Type type) {
  using enum Argument::Kind;
  if (argument.kind == Integer || argument.kind == Single || argument.kind == Double) {
    return input_constant(literal_bits(argument, type));
  }
  if (argument.kind != Name) fail(format("an operand of `{}` must be a register or a number", statement_.name));
  if (argument.name == "WARP_SZ") return input_constant(kWarpSize);
  const ProgramBuilder::Symbol symbol = builder_.lookup(argument.name);
  if (symbol.space != Space::Register) return input_constant(symbol.address + argument.value);
  instruction.inputs.push_back({.slot = static_cast<uint32_t>(symbol.address),
                                .wide = symbol.wide,
                                .negated = argument.negated,
                                .offset = static_cast<int64_t>(argument.value)});
}

void Decoder::input(Type type) { inputs(1, type); }

void Decoder::inputs(size_t count, Type type) {
  for (const Argument& element : elements(count)) input(element, type);
}

void Decoder::input_constant(uint64_t bits) { instruction.inputs.push_back(builder_.constant(bits)); }

std::optional<Space> Decoder::address_of(const Argument& base) {
  input(base, kB64);
  if (base.kind != Argument::Kind::Name) return std::nullopt;
  const ProgramBuilder::Symbol symbol = builder_.lookup(base.name);
  if (symbol.indirect) return Space::Local;
  return symbol.space != Space::Register ? std::optional(symbol.space) : std::nullopt;
}

std::optional<Space> Decoder::address() {
  const Argument& argument = next();
  if (argument.kind != Argument::Kind::Address || argument.items.size() != 1) {
    fail(format("`{}` needs an address in square brackets", statement_.name));
  }
  return address_of(argument.items[0]);
}

int64_t Decoder::immediate() {
  const Argument& argument = next();
  if (argument.kind != Argument::Kind::Integer) fail(format("an operand of `{}` must be a number", statement_.name));
  return static_cast<int64_t>(argument.value);
}

bool Decoder::next_is_predicate() {
  return peek().kind == Argument::Kind::Name && builder_.lookup(peek().name).predicate;
}

bool Decoder::next_is_in(Space space) {
  return peek().kind == Argument::Kind::Name && peek().name != "WARP_SZ" && builder_.lookup(peek().name).space == space;
}

void Decoder::halves(std::vector<Operand>& operands) {
  if (!next_is_in(Space::Register) || !builder_.lookup(peek().name).has_halves)
    fail(format("an operand of `{}` must be a 128-bit register", statement_.name));
  const auto slot = static_cast<uint32_t>(builder_.lookup(next().name).address);
  for (const uint32_t half : {slot, slot + 2}) operands.push_back({.slot = half, .wide = true});
}

Operand Decoder::carry_flag() { return builder_.carry_flag(); }

void Decoder::targets() { instruction.targets = builder_.labels(next().name); }

void Decoder::compute(Handler handler, std::initializer_list<Type> input_types) {
  instruction.run = handler;
  instruction.pure = true;
  output();
  for (const Type type : input_types) input(type);
}

}  // namespace tileweave::sim
