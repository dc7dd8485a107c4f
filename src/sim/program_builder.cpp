#include "sim/program_builder.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "sim/check/circles.h"
#include "sim/decoder.h"
#include "sim/ops/atomic.h"
#include "sim/ptx/lexer.h"
#include "sim/ptx/variables.h"
#include "sim/register_slots.h"
#include "sim/simulator.h"
#include "sim/special_registers.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

using ptx::Argument;
using ptx::Statement;

constexpr size_t kMaxInstructions = 2'000'000;
constexpr uint64_t kMaxLocalBytes = uint64_t{512} * 1024;
constexpr uint64_t kMaxStaticSharedBytes = uint64_t{48} * 1024;
constexpr uint64_t kMaxParameterBytes = 32764;

uint64_t aligned(uint64_t offset, uint64_t alignment) { return (offset + alignment - 1) / alignment * alignment; }

bool declares(const ptx::Variable& variable, std::string_view name) {
  if (variable.numbered == 0) return variable.name == name;
  if (!name.starts_with(variable.name)) return false;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(name.begin() + variable.name.size(), name.end(), number);
  return error == std::errc() && end == name.end() && number < variable.numbered;
}

}  // namespace

uint64_t literal_bits(const Argument& literal, Type type) {
  const bool wants_single = type.is_float() && type.bits == 32 && type.count == 1;
  if (literal.kind == Argument::Kind::Double && wants_single) {
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
  }
  if (literal.kind == Argument::Kind::Single && type.is(Scalar::Float64)) {
    return std::bit_cast<uint64_t>(double{std::bit_cast<float>(static_cast<uint32_t>(literal.value))});
  }
  if (type.kind == Type::Kind::Predicate) return literal.value != 0 ? 1 : 0;
  return literal.value;
}

Program ProgramBuilder::build(const ptx::Function& entry, const plan::KernelInfo& info) {
  program_.name = entry.name;
  program_.max_threads = entry.max_threads;
  program_.min_blocks = entry.min_blocks;
  program_.cluster = entry.cluster;
  program_.sites.emplace_back();  // Site 0 is the unknown one, so that line n of the table is site n.
  program_.sites.insert(program_.sites.end(), image_.source_table.begin(), image_.source_table.end());

  place_shared_variables(entry);
  NameScope parameters;
  for (const ptx::Variable& parameter : entry.parameters) {
    const uint64_t offset = aligned(program_.parameter_bytes, parameter.alignment);
    if (offset + parameter.bytes > kMaxParameterBytes) fail("the kernel's parameters are too large");
    parameters.symbols[parameter.name] = {Space::Param, offset};
    program_.parameters.push_back({static_cast<uint32_t>(offset), static_cast<uint32_t>(parameter.bytes)});
    program_.parameter_bytes = offset + parameter.bytes;
  }
  add_body(entry, std::move(parameters), 0);
  const Statement exit{.name = "exit"};
  add(exit, Decoder(*this, exit).decode());
  finish(info, add_routines());
  return std::move(program_);
}

/// Dynamic shared memory follows all static shared memory, which therefore has to be placed first.
void ProgramBuilder::place_shared_variables(const ptx::Function& entry) {
  uint64_t top = kSharedStart, dynamic_alignment = 16;
  for (const ptx::Variable* variable : shared_variables_of(module_, entry)) {
    if (variable->is_extern) {
      dynamic_alignment = std::max(dynamic_alignment, variable->alignment);
      continue;
    }
    const uint64_t address = aligned(top, variable->alignment);
    top = address + variable->bytes;
    if (top > kSharedStart + kMaxStaticSharedBytes) fail("there is too much static shared memory");
    shared_variables_[variable] = {Space::Shared, address};
    program_.shared_buffers.push_back(
        {ptx::plain_name(variable->name), static_cast<int64_t>(address), static_cast<int64_t>(variable->bytes)});
  }
  program_.dynamic_shared_start = aligned(top, dynamic_alignment);
}

void ProgramBuilder::finish(const plan::KernelInfo& info, const std::vector<uint32_t>& routine_starts) {
  for (Instruction& instruction : program_.code) {
    for (uint32_t& target : instruction.targets) target = label_positions_[target];
  }
  for (plan::SharedBufferInfo buffer : info.shared_buffers) {
    buffer.offset += program_.dynamic_shared_start;
    program_.shared_buffers.push_back(std::move(buffer));
  }
  for (const plan::SourceEntry& site : program_.sites) {
    std::vector<uint32_t>& buffers = program_.site_buffers.emplace_back();
    for (uint32_t i = 0; i < program_.shared_buffers.size(); ++i) {
      if (std::ranges::count(site.shared_buffers, program_.shared_buffers[i].name) > 0) buffers.push_back(i);
    }
  }
  local_arrays_.bound_accesses(program_);
  mark_compare_and_swap_guesses(program_);
  put_deepest_first(routine_starts);
  mark_steering_instructions(program_);
  assign_register_slots(program_);
}

void ProgramBuilder::add_body(const ptx::Function& function, NameScope parameters, uint32_t call_site) {
  frames_.push_back({&function, scopes_.size(), new_label(), call_site});
  scopes_.push_back(std::move(parameters));
  add_block(function.body);
  label_positions_[frames_.back().return_label] = program_.code.size();
  scopes_.pop_back();
  frames_.pop_back();
}

void ProgramBuilder::add_block(const Statement& block) {
  const uint64_t outer_local_top = local_top_;
  NameScope& scope = scopes_.emplace_back();
  scope.variables = &block.variables;
  for (const ptx::Variable& variable : block.variables) {
    if (variable.space != Space::Register) scope.symbols[variable.name] = allocate(variable);
  }
  for (const Statement& statement : block.body) {
    if (statement.kind == Statement::Kind::Label) scope.labels[statement.name] = new_label();
    if (statement.kind == Statement::Kind::BranchTargets) scope.label_tables[statement.name] = &statement;
  }
  for (const Statement& statement : block.body) {
    switch (statement.kind) {
      case Statement::Kind::Instruction: add_instruction(statement); break;
      case Statement::Kind::Label: label_positions_[scope.labels[statement.name]] = program_.code.size(); break;
      case Statement::Kind::Block: add_block(statement); break;
      case Statement::Kind::BranchTargets: break;
    }
  }
  scopes_.pop_back();
  local_top_ = outer_local_top;
}

void ProgramBuilder::add_instruction(const Statement& statement) {
  current_ = &statement;
  current_site_ = site_of(statement);
  if (program_.code.size() + label_positions_.size() > kMaxInstructions) fail("the kernel is too long");
  if (statement.name == "ret" || statement.name == "ret.uni") {
    add_jump(frames_.back().return_label, statement.guard);
  } else if (statement.name == "call" || statement.name == "call.uni") {
    add_call(statement);
  } else {
    add(statement, Decoder(*this, statement).decode());
  }
}

void ProgramBuilder::add(const Statement& statement, Instruction instruction) {
  instruction.site = current_site_;
  instruction.belongs_to_site = statement.source_line >= 0 && table_line(module_.lines[statement.source_line]) != 0;
  if (!statement.guard.name.empty()) {
    const Symbol predicate = lookup(statement.guard.name);
    if (!predicate.predicate) fail("a guard must be a predicate");
    instruction.guarded = true;
    instruction.guard = {.slot = static_cast<uint32_t>(predicate.address), .negated = statement.guard.negated};
  }
  local_arrays_.note(statement, instruction, program_, local_top_);
  program_.code.push_back(std::move(instruction));
}

void ProgramBuilder::add_jump(uint32_t label, const Argument& guard) { add({.guard = guard}, jump_to(label)); }

ProgramBuilder::Symbol ProgramBuilder::allocate(const ptx::Variable& variable) {
  if (variable.space == Space::Shared) {
    const auto placed = shared_variables_.find(&variable);
    return placed != shared_variables_.end() ? placed->second : Symbol{Space::Shared, program_.dynamic_shared_start};
  }
  if (variable.space != Space::Local && variable.space != Space::Param) {
    fail(format("`{}` must be declared outside of functions", variable.name));
  }
  const uint64_t address = aligned(local_top_, variable.alignment);
  local_top_ = address + variable.bytes;
  if (local_top_ > kMaxLocalBytes) fail("there is too much local memory");
  program_.local_bytes = std::max<uint64_t>(program_.local_bytes, aligned(local_top_, 16));
  return {Space::Local, address};
}

ProgramBuilder::Symbol ProgramBuilder::allocate_register(bool wide) {
  const uint32_t slot = program_.register_slots;
  program_.register_slots += wide ? 2 : 1;
  return {Space::Register, slot, wide};
}

Operand ProgramBuilder::scratch_register() {
  return {.slot = static_cast<uint32_t>(allocate_register(true).address), .wide = true};
}

Operand ProgramBuilder::carry_flag() {
  if (!carry_flag_) carry_flag_ = scratch_register();
  return *carry_flag_;
}

std::optional<ProgramBuilder::Symbol> ProgramBuilder::find_in(NameScope& scope, std::string_view name) {
  if (const auto found = scope.symbols.find(name); found != scope.symbols.end()) return found->second;
  if (scope.variables == nullptr) return std::nullopt;
  // Most declared registers are never used, so each gets its slot on first use.
  for (const ptx::Variable& variable : *scope.variables) {
    if (!declares(variable, name)) continue;
    Symbol symbol = allocate_register(variable.type.bits >= 64);
    symbol.has_halves = variable.type.bits == 128;
    if (symbol.has_halves) allocate_register(true);
    symbol.predicate = variable.type.kind == Type::Kind::Predicate;
    return scope.symbols[name] = symbol;
  }
  return std::nullopt;
}

std::optional<ProgramBuilder::Symbol> ProgramBuilder::find_in_module(std::string_view name) {
  if (const auto address = addresses_.find(name); address != addresses_.end()) {
    return Symbol{Space::Global, address->second};
  }
  if (auto special = parse_special_register(name)) {
    const Symbol symbol = allocate_register(false);
    special->slot = symbol.address;
    program_.special_registers.push_back(*special);
    return symbol;
  }
  const auto variable = std::ranges::find(module_.variables, name, &ptx::Variable::name);
  if (variable != module_.variables.end() && variable->space == Space::Shared) return allocate(*variable);
  return std::nullopt;
}

ProgramBuilder::Symbol ProgramBuilder::lookup(std::string_view name) {
  for (size_t i = scopes_.size(); i-- > frames_.back().first_scope;) {
    if (const auto symbol = find_in(scopes_[i], name)) return *symbol;
  }
  if (const auto found = module_symbols_.find(name); found != module_symbols_.end()) return found->second;
  if (const auto symbol = find_in_module(name)) return module_symbols_[name] = *symbol;
  fail(format("`{}` is not a register or a variable that the simulator knows", name));
}

Operand ProgramBuilder::constant(uint64_t bits) {
  const auto [entry, is_new] = constant_slots_.try_emplace(bits, program_.constants.size());
  if (is_new) {
    program_.constants.emplace_back().lane.fill(static_cast<uint32_t>(bits));
    program_.constants.emplace_back().lane.fill(static_cast<uint32_t>(bits >> 32));
  }
  return {.slot = entry->second, .constant = true, .wide = true};
}

uint32_t ProgramBuilder::new_label() {
  label_positions_.push_back(0);
  return label_positions_.size() - 1;
}

uint32_t ProgramBuilder::label(std::string_view name) const {
  for (size_t i = scopes_.size(); i-- > frames_.back().first_scope;) {
    if (const auto found = scopes_[i].labels.find(name); found != scopes_[i].labels.end()) return found->second;
  }
  fail(format("there is no label `{}`", name));
}

std::vector<uint32_t> ProgramBuilder::labels(std::string_view name) {
  for (size_t i = scopes_.size(); i-- > frames_.back().first_scope;) {
    const auto table = scopes_[i].label_tables.find(name);
    if (table == scopes_[i].label_tables.end()) continue;
    std::vector<uint32_t> result;
    for (const Argument& entry : table->second->arguments) result.push_back(label(entry.name));
    if (result.empty()) fail("a table of labels is empty");
    return result;
  }
  return {label(name)};
}

std::string_view ProgramBuilder::file_of(const ptx::SourceLine& line) const {
  const auto path = module_.files.find(line.file);
  return path == module_.files.end() ? "" : path->second.substr(path->second.rfind('/') + 1);
}

uint32_t ProgramBuilder::table_line(const ptx::SourceLine& line) const {
  const bool in_table =
      static_cast<size_t>(line.line) <= image_.source_table.size() && file_of(line) == plan::kSourceTableFile;
  return in_table ? line.line : 0;
}

uint32_t ProgramBuilder::site_of(const Statement& statement) {
  const ptx::SourceLine* outermost = nullptr;
  for (int index = statement.source_line; index >= 0; index = outermost->inlined_at) {
    outermost = &module_.lines[index];
    if (const uint32_t line = table_line(*outermost)) {
      const ptx::SourceLine& own = module_.lines[statement.source_line];
      if (&own != outermost) foreign_sites_[{own.file, own.line}] = line;
      return line;
    }
  }
  if (frames_.size() > 1 || routine_depth_ > 0) return frames_.back().call_site;
  // Code that the optimiser merged from several lines has none. The line before is the best guess.
  if (outermost == nullptr || outermost->line == 0) return current_site_;
  // Inlined code can lose its caller too. Its line most likely belongs where it last did.
  if (!image_.source_table.empty()) {
    const auto latest = foreign_sites_.find({outermost->file, outermost->line});
    return latest != foreign_sites_.end() ? latest->second : current_site_;
  }
  const auto [entry, is_new] = foreign_sites_.try_emplace({outermost->file, outermost->line}, program_.sites.size());
  if (is_new) program_.sites.push_back({Location(ptx::printable(file_of(*outermost)), outermost->line, "", {})});
  return entry->second;
}

void ProgramBuilder::fail(const std::string& message) const {
  std::string text = format("cannot simulate kernel `{}`: {}", program_.name, ptx::printable(message));
  if (current_ != nullptr) text += format(" (line {} of the PTX)", current_->ptx_line);
  const Location& at = program_.sites[current_site_].at;
  if (at) text += format("\n  at {}{}", at, quote_source(at));
  throw SimulationError(text);
}

}  // namespace tileweave::sim
