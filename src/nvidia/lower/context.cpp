#include "nvidia/lower/context.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "target/target.h"

namespace tileweave::lower {

Context::Context(analysis::CompilationUnit& compilation_unit, target::Target architecture)
    : unit(compilation_unit), target(architecture), effects_(analysis::summary_of(after_launch(unit.kernel.body))) {
  unit.facts.bind_interval(warp, {0, (unit.threads().count - 1) / layout::kWarpSize});
  for (int id = 1; id < target.limits.named_barriers; ++id) free_barriers_.push_back(id);
  bool has_unknown_ids = contains(unit.kernel.body, &Stmt::is<ir::ExternCall>);
  walk(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
    const auto* sync = stmt.as<ir::SyncThreads>();
    if (sync == nullptr || !sync->id) return;
    // An id that cannot be bounded is taken to be among the low ones that people choose.
    const arith::Interval ids = site.facts.interval(sync->id);
    const int64_t highest = ids.max < target.limits.named_barriers ? ids.max : target.limits.named_barriers / 2;
    std::erase_if(free_barriers_, [&](int id) { return ids.min <= id && id <= highest; });
    has_unknown_ids = has_unknown_ids || highest < ids.max;
  });
  // Otherwise the lowest go first: a block holds all ids up to its highest, and an SM has few for all its blocks.
  if (!has_unknown_ids) std::ranges::reverse(free_barriers_);
}

const Buffer& Context::registers_of(const Buffer& fragment) {
  Buffer& registers = registers_[fragment];
  if (!registers) {
    registers = ir::make_on_chip_buffer(fragment->name, fragment->dtype, Scope::Local,
                                        {unit.fragment_layouts.at(fragment).registers()}, fragment->declared_at);
  }
  return registers;
}

const ir::Var& Context::tensor_map(const Buffer& tensor, const Buffer& tile, const std::vector<int64_t>& box,
                                   const std::optional<ir::FixedWindow>& window) {
  const int swizzle_bytes = unit.memory_layout(tile).swizzle_bytes();
  const auto found = std::ranges::find_if(tensor_maps_, [&](const TensorMap& map) {
    return map.tensor == tensor && map.dtype == tile->dtype && map.box == box && map.swizzle_bytes == swizzle_bytes &&
           map.window == window;
  });
  if (found != tensor_maps_.end()) return found->var;
  tensor_maps_.push_back(
      {ir::make_var(tensor->name + "_map", kHandle), tensor, tile->dtype, box, swizzle_bytes, window});
  return tensor_maps_.back().var;
}

bool Context::is_constant_tensor(const Buffer& buffer) const {
  return buffer->scope == Scope::Global && unit.alignment.is_launch_tensor(buffer) && !peer_family(buffer) &&
         !effects_.synchronizes && !analysis::may_be_written(buffer, effects_, unit.kernel);
}

int Context::barrier_for(layout::ThreadRange threads, const Location& at) {
  const auto is_partial_zero = [](const Stmt& stmt) {
    const auto* sync = stmt.as<ir::SyncThreads>();
    return sync != nullptr && sync->count && as_int(sync->id).value_or(0) == 0;
  };
  if (const auto found = barriers_.find(threads); found != barriers_.end()) return found->second;
  // Barrier 0 is the whole block's, unless the user's code may count fewer threads on it.
  const bool has_zero = threads == unit.threads() && !contains(unit.kernel.body, is_partial_zero);
  return barriers_[threads] = has_zero ? 0 : take_barrier(at);
}

int Context::take_barrier(const Location& at) {
  if (free_barriers_.empty()) {
    throw CompileError(at, "a barrier is needed here, and all {} hardware barriers are taken",
                       target.limits.named_barriers)
        .help("use fewer thread ranges or named barriers");
  }
  const int id = free_barriers_.back();
  free_barriers_.pop_back();
  return id;
}

Block after_launch(const Block& body) {
  return {std::ranges::find_if_not(body, &Stmt::is<ir::LaunchDependency>), body.end()};
}

Stmt invoke(const Location& at, std::string name, std::string definition, std::vector<Expr> args,
            std::vector<int64_t> template_args, ir::Var result) {
  auto function =
      std::make_shared<const ir::DeviceFunction>(ir::DeviceFunction{std::move(name), std::move(definition)});
  return {at, ir::Invoke{std::move(function), std::move(args), std::move(template_args), std::move(result)}};
}

Stmt with_access(const Stmt& call, ir::LaneAccess access) {
  ir::Invoke invocation = *call.as<ir::Invoke>();
  invocation.access = access;
  return {call.location(), std::move(invocation)};
}

Block unrolled(const Location& at, const std::string& name, int64_t iterations,
               const std::function<Block(const Expr&)>& body) {
  if (iterations == 1) return body(0);
  const ir::Var var = ir::make_var(name);
  return {{at, ir::For{var, iterations, body(var), ir::LoopKind::Unrolled}}};
}

std::string operand_list(int64_t first, int64_t count) {
  constexpr int64_t kPerLine = 16;
  std::string text;
  for (int64_t i = 0; i < count; ++i) {
    text += format("{}%{}", i == 0 ? "" : i % kPerLine == 0 ? ", \"\n      \"" : ", ", first + i);
  }
  return text;
}

std::string operand_bindings(std::string_view constraint, std::string_view array, int64_t count) {
  constexpr int64_t kPerLine = 8;
  std::string text;
  for (int64_t i = 0; i < count; ++i) {
    text += format("{}\"{}\"({}[{}])", i == 0 ? "" : i % kPerLine == 0 ? ",\n        " : ", ", constraint, array, i);
  }
  return text;
}

}  // namespace tileweave::lower
