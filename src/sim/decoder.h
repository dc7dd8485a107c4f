#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/program.h"
#include "sim/ptx/syntax.h"

namespace tileweave::sim {

class ProgramBuilder;

/// Reads one PTX statement into an `Instruction`.
///
/// A family's decoding function takes the modifiers that it understands, and the operands from left to right. Whatever
/// it leaves makes the instruction unsupported, so nothing is ever ignored by accident.
class Decoder {
 public:
  Decoder(ProgramBuilder& builder, const ptx::Statement& statement);

  Instruction decode();

  Instruction instruction;

  std::string_view opcode() const { return opcode_; }
  uint64_t unused_bytes() const { return statement_.unused_bytes; }
  Program& program();
  [[noreturn]] void unsupported() const;
  [[noreturn]] void fail(const std::string& message) const;
  /// Unless `condition` holds, the instruction is unsupported.
  void require(bool condition) const;

  // Modifiers.
  bool take(std::string_view modifier);
  /// The position in `choices` of the modifier that is present.
  std::optional<uint32_t> take_any(std::initializer_list<std::string_view> choices);
  uint32_t take_one(std::initializer_list<std::string_view> choices);
  /// What follows `prefix` in the first modifier that starts with it.
  std::optional<std::string_view> take_prefixed(std::string_view prefix);
  Type take_type();
  Space take_space();
  /// 1 if there is no `.v2`, `.v4` or `.v8`.
  uint32_t take_vector_length();
  /// `.m16n8k16` and the like. A missing `k` is 0.
  std::array<uint32_t, 3> take_shape();
  /// Sets rounding, flushing and saturation. Returns whether a rounding was given.
  bool take_float_modifiers();
  /// Sets scope, acquire and release, where given.
  void take_memory_order();
  /// Drops hints to the cache, and returns whether an operand with a cache policy comes last.
  bool take_cache_hints();

  // Operands.
  bool has_operand() const { return next_ < statement_.arguments.size(); }
  size_t operands_left() const { return statement_.arguments.size() - next_; }
  bool next_is_predicate();
  bool next_is_in(Space space);
  const ptx::Argument& peek() const;
  const ptx::Argument& next();
  void output();
  void output(const ptx::Argument& argument);
  /// `d` or `d|p`. Either way there are two outputs.
  void output_pair();
  /// `{a, b}`, or for a count of 1 also `a`.
  void outputs(size_t count);
  void input(Type type = kB32);
  void input(const ptx::Argument& argument, Type type);
  void inputs(size_t count, Type type);
  /// Adds the low and the high half of a 128-bit register to the inputs or the outputs.
  void halves(std::vector<Operand>& operands);
  void input_constant(uint64_t bits);
  /// `[base+offset]`. Returns the space of `base` if that is a variable.
  std::optional<Space> address();
  std::optional<Space> address_of(const ptx::Argument& base);
  int64_t immediate();
  void targets();
  /// The register that holds the carry of `add.cc` and its kin.
  Operand carry_flag();

  /// Makes the instruction `d = handler(a, b, ...)`, with inputs of the given types.
  void compute(Handler handler, std::initializer_list<Type> input_types);

 private:
  std::vector<ptx::Argument> elements(size_t count);

  ProgramBuilder& builder_;
  const ptx::Statement& statement_;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  size_t next_ = 0;
};

// The families of instructions. Each returns false, having taken nothing, if the instruction is not one of its own.
bool decode_move(Decoder& decoder);
bool decode_compare(Decoder& decoder);
bool decode_convert(Decoder& decoder);
bool decode_memory(Decoder& decoder);
bool decode_atomic(Decoder& decoder);
bool decode_multimem(Decoder& decoder);
bool decode_control(Decoder& decoder);
bool decode_library_call(Decoder& decoder);
bool decode_warp_collective(Decoder& decoder);
bool decode_barrier(Decoder& decoder);
bool decode_mbarrier(Decoder& decoder);
bool decode_async_copy(Decoder& decoder);
bool decode_bulk_copy(Decoder& decoder);
bool decode_matrix_move(Decoder& decoder);
bool decode_mma(Decoder& decoder);
bool decode_wgmma(Decoder& decoder);
bool decode_scaled_mma(Decoder& decoder);
bool decode_tcgen05(Decoder& decoder);
bool decode_launch_control(Decoder& decoder);
bool decode_wide_float(Decoder& decoder);
bool decode_packed_integer(Decoder& decoder);

// The rest is arithmetic, whose families share opcodes and go by the type, which has been taken.
bool decode_bits(Decoder& decoder);
bool decode_integer(Decoder& decoder);
bool decode_floating(Decoder& decoder);

// Instructions that no statement spells.
Instruction jump_to(uint32_t label);
Instruction jump_by_index(Operand index, std::vector<uint32_t> labels);
Instruction assignment(Operand to, Operand from);

/// The handler of instructions that only tune performance.
void do_nothing(Warp& warp, const Instruction& instruction, Mask lanes);

}  // namespace tileweave::sim
