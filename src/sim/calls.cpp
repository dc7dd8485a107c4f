#include <algorithm>
#include <utility>

#include "sim/check/report.h"
#include "sim/decoder.h"
#include "sim/program_builder.h"
#include "sim/ptx/variables.h"
#include "support/text.h"

/// The part of `ProgramBuilder` that deals with calls.
namespace tileweave::sim {
namespace {

using ptx::Argument;

constexpr size_t kMaxExpansionDepth = 64;
constexpr uint32_t kMaxRoutineDepth = 64;

void overflow_stack(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  fail_at(warp, lane_bit(first_lane(lanes)),
          format("stack overflow: the simulator follows recursion only {} calls deep", kMaxRoutineDepth));
}

/// The first input is the pointer, and the others are the addresses of the targets.
void jump_by_pointer(Warp& warp, const Instruction& instruction, Mask lanes) {
  const std::vector<Operand>& inputs = instruction.inputs;
  for (const int lane : LanesOf{lanes}) {
    const auto found = std::find_if(inputs.begin() + 1, inputs.end(), [&](const Operand& address) {
      return warp.get(address, lane) == warp.get(inputs[0], lane);
    });
    if (found == inputs.end())
      fail_at(warp, lane_bit(lane), "invalid call: the pointer is not to a function of this type");
    warp.jump(lane_bit(lane), instruction.targets[found - inputs.begin() - 1]);
  }
}

Operand register_of(const ProgramBuilder::Symbol& symbol) {
  return {.slot = static_cast<uint32_t>(symbol.address), .wide = symbol.wide};
}

}  // namespace

struct ProgramBuilder::Call {
  std::string_view callee;
  std::vector<Argument> results, arguments;

  bool fits(const ptx::Function& function) const {
    return function.results.size() == results.size() && function.parameters.size() == arguments.size();
  }

  /// Calls `visit` with the name of each of the function's results and parameters, and the caller's name for it.
  template <class Visit>
  void bind(const ptx::Function& function, const Visit& visit) const {
    for (size_t i = 0; i < results.size(); ++i) visit(function.results[i].name, results[i].name);
    for (size_t i = 0; i < arguments.size(); ++i) visit(function.parameters[i].name, arguments[i].name);
  }
};

void ProgramBuilder::add_call(const ptx::Statement& statement) {
  const auto name = std::ranges::find(statement.arguments, Argument::Kind::Name, &Argument::kind);
  if (name == statement.arguments.end()) fail("a call needs a function");
  Call call{.callee = name->name};
  if (name != statement.arguments.begin()) call.results = statement.arguments[0].items;
  if (name + 1 != statement.arguments.end()) call.arguments = name[1].items;
  const bool by_pointer = ptx::calls_through_pointer(statement);
  const auto callee = std::ranges::find(module_.functions, call.callee, &ptx::Function::name);
  if (!by_pointer && callee == module_.functions.end()) return add(statement, Decoder(*this, statement).decode());
  if (!by_pointer && !call.fits(*callee)) fail(format("wrong number of arguments for `{}`", call.callee));

  const uint32_t after = new_label();
  if (!statement.guard.name.empty()) {
    Argument skip = statement.guard;
    skip.negated = !skip.negated;
    add_jump(after, skip);
  }
  if (by_pointer) {
    add_pointer_call(call, after);
  } else if (routine_depth_ > 0 || frames_.size() > kMaxExpansionDepth ||
             std::ranges::count(frames_, &*callee, &Frame::function) > 0) {
    add_routine_call(*callee, call, after);
  } else {
    expand_call(*callee, call);
  }
  label_positions_[after] = program_.code.size();
}

void ProgramBuilder::expand_call(const ptx::Function& callee, const Call& call) {
  // The callee's parameters are the caller's own variables, under other names.
  NameScope parameters;
  call.bind(callee,
            [&](std::string_view formal, std::string_view actual) { parameters.symbols[formal] = lookup(actual); });
  add_body(callee, std::move(parameters), current_site_);
}

void ProgramBuilder::add_pointer_call(const Call& call, uint32_t after) {
  const Symbol pointer = lookup(call.callee);
  if (pointer.space != Space::Register) fail("a call with a prototype needs a register");
  Instruction choice{.run = jump_by_pointer, .inputs = {register_of(pointer)}};
  std::vector<const ptx::Function*> callees;
  for (const ptx::Function& function : module_.functions) {
    const auto address = addresses_.find(function.name);
    if (address == addresses_.end() || !call.fits(function)) continue;
    callees.push_back(&function);
    choice.inputs.push_back(constant(address->second));
    choice.targets.push_back(new_label());
  }
  add({}, choice);
  for (size_t i = 0; i < callees.size(); ++i) {
    label_positions_[choice.targets[i]] = program_.code.size();
    add_routine_call(*callees[i], call, after);
  }
}

void ProgramBuilder::add_routine_call(const ptx::Function& callee, const Call& call, uint32_t after) {
  if (routine_depth_ == kMaxRoutineDepth) return add({}, {.run = overflow_stack});
  const auto [entry, is_new] = next_routines_.try_emplace({&callee, current_site_});
  Routine& routine = entry->second;
  if (is_new) routine = {.label = new_label(), .caller = scratch_register()};
  call.bind(callee, [&](std::string_view formal, std::string_view actual) {
    const Symbol variable = lookup(actual);
    if (variable.space != Space::Local) fail(format("`{}` must be declared as a parameter", actual));
    Symbol& parameter = routine.parameters.symbols[formal];
    if (is_new) parameter = allocate_register(true);
    parameter.indirect = true;
    add({}, assignment(register_of(parameter), constant(variable.address)));
  });
  add({}, assignment(routine.caller, constant(routine.return_labels.size())));
  routine.return_labels.push_back(after);
  add({}, jump_by_index(constant(0), {routine.label}));  // A plain jump backwards would count as a loop's.
}

std::vector<uint32_t> ProgramBuilder::add_routines() {
  std::vector<uint32_t> starts;
  while (!next_routines_.empty()) {
    ++routine_depth_;
    starts.push_back(program_.code.size());
    local_top_ = program_.local_bytes;
    for (auto& [key, routine] : std::exchange(next_routines_, {})) {
      label_positions_[routine.label] = program_.code.size();
      add_body(*key.first, std::move(routine.parameters), key.second);
      add({}, jump_by_index(routine.caller, std::move(routine.return_labels)));
    }
  }
  return starts;
}

/// The lanes that are furthest behind run first. With callees before their callers, lanes reconverge after a call.
void ProgramBuilder::put_deepest_first(std::vector<uint32_t> starts) {
  if (starts.empty()) return;
  std::vector<Instruction> old = std::exchange(program_.code, {jump_to(0)});
  std::vector<uint32_t> positions(old.size());
  starts.insert(starts.begin(), 0);
  for (size_t end = old.size(); !starts.empty(); end = starts.back(), starts.pop_back()) {
    for (size_t pc = starts.back(); pc < end; ++pc) {
      positions[pc] = program_.code.size();
      program_.code.push_back(std::move(old[pc]));
    }
  }
  for (Instruction& instruction : program_.code) {
    for (uint32_t& target : instruction.targets) target = positions[target];
  }
}

}  // namespace tileweave::sim
