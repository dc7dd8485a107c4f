#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "sim/ptx/type.h"

/// PTX as it is written. All names point into the parsed text.
namespace tileweave::sim::ptx {

struct Argument {
  enum class Kind : uint8_t {
    Name,     // `%r1`, `!%p`, `table+8`
    Integer,  // `value`
    Single,   // `value` holds the bits
    Double,   // `value` holds the bits
    Address,  // `[items...]`
    Vector,   // `{items...}`
    List,     // `(items...)`
    Pair,     // `a|b`
    Applied,  // `generic(table)`, `0xff00(generic(table))`: only in initialisers
  };

  Kind kind = Kind::Integer;
  bool negated = false;
  std::string_view name;
  uint64_t value = 0;  // For a name, the offset that is added to it.
  std::vector<Argument> items;
};

struct Variable {
  std::string_view name;
  Space space = Space::Register;
  Type type;
  uint64_t alignment = 1;
  uint64_t bytes = 0;
  uint64_t numbered = 0;  // `%r<5>` declares %r0 to %r4.
  bool is_extern = false;
  std::vector<Argument> initializer;
};

/// A `.loc` directive.
struct SourceLine {
  int file = 0;
  int line = 0;
  int inlined_at = -1;  // Index into `Module::lines`; always an earlier one.
};

struct Statement {
  enum class Kind : uint8_t { Instruction, Label, BranchTargets, Block };

  Kind kind = Kind::Instruction;
  std::string_view name;  // The opcode with its modifiers, or the label.
  Argument guard;         // Its name is empty if there is none.
  std::vector<Argument> arguments;
  std::vector<Variable> variables;  // Of a block.
  std::vector<Statement> body;      // Of a block.
  uint64_t unused_bytes = 0;        // Of a load: a bit for each byte that it reads only to fill a vector.
  int ptx_line = 0;
  int source_line = -1;  // Index into `Module::lines`.
};

struct Function {
  std::string_view name;
  bool is_entry = false;
  std::vector<Variable> results, parameters;
  uint64_t max_threads = 1024;
  uint32_t min_blocks = 1;            // Per multiprocessor.
  std::array<uint32_t, 3> cluster{};  // Zeros unless the kernel demands a cluster shape.
  Statement body;
};

struct Module {
  std::vector<Variable> variables;
  std::vector<Function> functions;  // Those with a body.
  std::vector<SourceLine> lines;
  std::map<int, std::string_view> files;
};

/// Throws `SimulationError` for text that is not PTX.
Module parse(std::string_view text);

}  // namespace tileweave::sim::ptx
