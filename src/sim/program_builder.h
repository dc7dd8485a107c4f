#pragma once

#include <deque>
#include <map>
#include <string_view>
#include <unordered_map>

#include "sim/check/local_arrays.h"
#include "sim/program.h"
#include "sim/ptx/syntax.h"

namespace tileweave::sim {

/// The host address of each variable of a module, and a made-up one for each function whose address is taken.
using AddressTable = std::map<std::string_view, uint64_t>;

/// The bits of a number, as an operand of type `type`.
uint64_t literal_bits(const ptx::Argument& literal, Type type);

/// Turns one kernel into a `Program`: gives names their slots and addresses, and expands calls.
///
/// Expanding calls leaves no stack to simulate, and keeps the code in the order in which lanes should reconverge.
/// Recursion and calls through pointers would expand without end, so they jump to a `Routine` instead.
class ProgramBuilder {
 public:
  struct Symbol {
    Space space = Space::Register;
    uint64_t address = 0;  // Or the slot of a register.
    bool wide = false;
    bool predicate = false;
    bool indirect = false;    // A parameter of a routine: the register holds its address in local memory.
    bool has_halves = false;  // A 128-bit register, which is two wide ones.
  };

  ProgramBuilder(const ptx::Module& module, const plan::ModuleImage& image, const AddressTable& addresses)
      : module_(module), image_(image), addresses_(addresses) {}

  Program build(const ptx::Function& entry, const plan::KernelInfo& info);

  // For decoding the current statement.
  Program& program() { return program_; }
  Symbol lookup(std::string_view name);
  Operand constant(uint64_t bits);
  Operand scratch_register();
  Operand carry_flag();
  /// A label's number, or those of a table of labels. `build` replaces them with positions in the code.
  std::vector<uint32_t> labels(std::string_view name);
  [[noreturn]] void fail(const std::string& message) const;

 private:
  struct NameScope {
    const std::vector<ptx::Variable>* variables = nullptr;
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, uint32_t> labels;
    std::unordered_map<std::string_view, const ptx::Statement*> label_tables;
  };

  /// A function whose body is being expanded.
  struct Frame {
    const ptx::Function* function;
    size_t first_scope;
    uint32_t return_label;
    uint32_t call_site;
  };

  /// A copy of a function for one depth of calls. A thread is in it only once at a time, so its registers and local
  /// memory serve as the stack frame. All the calls that it makes go to routines of the next depth.
  struct Routine {
    uint32_t label;
    NameScope parameters;
    Operand caller;  // An index into `return_labels`.
    std::vector<uint32_t> return_labels;
  };

  void place_shared_variables(const ptx::Function& entry);
  void add_block(const ptx::Statement& block);
  void add_instruction(const ptx::Statement& statement);
  void add_body(const ptx::Function& function, NameScope parameters, uint32_t call_site);
  void add_jump(uint32_t label, const ptx::Argument& guard);
  void add(const ptx::Statement& statement, Instruction instruction);
  void finish(const plan::KernelInfo& info, const std::vector<uint32_t>& routine_starts);

  // In calls.cpp.
  struct Call;
  void add_call(const ptx::Statement& statement);
  void expand_call(const ptx::Function& callee, const Call& call);
  void add_pointer_call(const Call& call, uint32_t after);
  void add_routine_call(const ptx::Function& callee, const Call& call, uint32_t after);
  /// Adds the routines that have been called. Returns where the code of each depth starts.
  std::vector<uint32_t> add_routines();
  void put_deepest_first(std::vector<uint32_t> starts);

  Symbol allocate(const ptx::Variable& variable);
  Symbol allocate_register(bool wide);
  std::optional<Symbol> find_in(NameScope& scope, std::string_view name);
  std::optional<Symbol> find_in_module(std::string_view name);
  uint32_t new_label();
  uint32_t label(std::string_view name) const;
  std::string_view file_of(const ptx::SourceLine& line) const;
  /// The line's number if it is one of the source table, or else 0.
  uint32_t table_line(const ptx::SourceLine& line) const;
  uint32_t site_of(const ptx::Statement& statement);

  const ptx::Module& module_;
  const plan::ModuleImage& image_;
  const AddressTable& addresses_;
  Program program_;
  LocalArrays local_arrays_;

  std::deque<NameScope> scopes_;
  std::vector<Frame> frames_;
  std::map<std::pair<const ptx::Function*, uint32_t>, Routine> next_routines_;  // By function and call site.
  uint32_t routine_depth_ = 0;
  std::unordered_map<std::string_view, Symbol> module_symbols_;
  std::unordered_map<const ptx::Variable*, Symbol> shared_variables_;
  std::unordered_map<uint64_t, uint32_t> constant_slots_;
  std::map<std::pair<int, int>, uint32_t> foreign_sites_;  // By file and line.
  std::vector<uint32_t> label_positions_;
  std::optional<Operand> carry_flag_;
  uint64_t local_top_ = 0;
  const ptx::Statement* current_ = nullptr;
  uint32_t current_site_ = 0;
};

}  // namespace tileweave::sim
