#include "compiler/unit_text.h"

#include <algorithm>

#include "compiler/initial_unit.h"
#include "compiler/pass_runner.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "ir/syntax.h"
#include "layout/distributed_ops.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/manual_ops.h"
#include "passes/distribute/loop_forms.h"

namespace tileweave::analysis {

static void spell(ir::Syntax& s, Ring& ring) {
  s.record([&] {
    s.data("slots", ring.slots);
    s.data("slot", ring.slot);
  });
}

}  // namespace tileweave::analysis

namespace tileweave::compiler {
namespace {

using analysis::CompilationUnit;

/// Those that are not in src/ir.
ir::StatementKinds later_kinds() {
  return ir::statement_kinds<layout::ThreadScope, layout::RequireUniform, layout::EachWarp, layout::DistributedLoop,
                             passes::Fold, nvidia::TensorGemm, nvidia::WgmmaWait, nvidia::ChannelLoad, nvidia::TmaStore,
                             nvidia::TmaStoreWait, nvidia::ProxyFence, nvidia::GlobalProxyFence, nvidia::BoxedTmaCopy,
                             nvidia::CellStore, nvidia::CellGemm, nvidia::CellWait, nvidia::CellLoad>();
}

void record_line(ir::Syntax& s, std::string_view start, bool present, const std::function<void()>& fields) {
  if (s.line(start, present)) s.record(fields);
}

void spell_setup(ir::Syntax& s, Options& options, passes::Strategy& strategy) {
  s.item_line("@arch ", options.arch, true);
  record_line(s, "@options ", true, [&] {
    analysis::Switches& switches = options.switches;
    s.data("general_variant", options.general_variant);
    s.data("guard_global_accesses", switches.guard_global_accesses, true);
    s.data("insert_barriers", switches.insert_barriers, true);
    s.data("wide_indices", switches.wide_indices);
    s.data("fast_math", switches.fast_math);
    s.data("warp_specialization", switches.warp_specialization, true);
    s.data("tma", switches.tma, true);
    s.data("wgmma", switches.wgmma, true);
    s.data("async_copy", switches.async_copy, true);
    s.data("vectorize", switches.vectorize, true);
    s.data("reuse_shared_memory", switches.reuse_shared_memory, true);
    s.data("dependent_launch", switches.dependent_launch, true);
    s.data("blocks_per_tile", switches.blocks_per_tile);
  });
  record_line(s, "@strategy ", true, [&] {
    const passes::Strategy usual;
    s.data("max_stages", strategy.max_stages, usual.max_stages);
    s.data("min_stages", strategy.min_stages, usual.min_stages);
    s.data("outer_stages", strategy.outer_stages, usual.outer_stages);
    s.data("producer_threads", strategy.producer_threads);
    s.data("most_staged_tiles", strategy.most_staged_tiles, usual.most_staged_tiles);
    s.data("tensor_columns", strategy.tensor_columns);
    s.data("stage_stores", strategy.stage_stores, true);
    s.data("overlap_products", strategy.overlap_products, true);
    s.data("persist", strategy.persist);
    s.data("frugal", strategy.frugal);
  });
}

void spell_indices(ir::Syntax& s, CompilationUnit& unit) {
  if (s.line("@thread ", static_cast<bool>(unit.thread))) {
    s.item(unit.thread);
    if (s.parses) unit.prologue.clear();  // Which defined another.
  }
  std::vector<ir::Var> block(unit.hardware_block.begin(), std::ranges::find(unit.hardware_block, ir::Var()));
  s.item_line("@hardware_block ", block, !block.empty());
  if (block.size() > unit.hardware_block.size()) s.fail();
  if (s.parses) std::ranges::copy(block, unit.hardware_block.begin());
  s.item_line("@workers ", unit.workers, static_cast<bool>(unit.workers));
  if (s.line("@prologue", !unit.prologue.empty())) s.nested([&] { s.statements(unit.prologue); });
}

void spell_decisions(ir::Syntax& s, CompilationUnit& unit) {
  spell_indices(s, unit);
  unit.alignment.spell_assumptions(s);
  s.item_line("@producer_threads ", unit.producer_threads, unit.producer_threads != 0);
  s.item_lines("@fragment_layout ", unit.fragment_layouts);
  s.item_lines("@shared_layout ", unit.shared_layouts, layout::MemoryLayout::row_major);
  s.item_lines("@ring ", unit.rings);
  s.item_line("@landing_buffers ", unit.landing_buffers, !unit.landing_buffers.empty());
  s.item_line("@temporaries ", unit.temporaries, !unit.temporaries.empty());
  s.item_line("@unwritten ", unit.unwritten, !unit.unwritten.empty());
  s.item_line("@uncleared ", unit.uncleared, !unit.uncleared.empty());
  s.item_line("@staged_tiles ", unit.staged_tiles, unit.staged_tiles != 0);
  s.item_lines("@offset ", unit.shared_offsets);
  s.item_line("@shared_bytes ", unit.shared_bytes, unit.shared_bytes != 0);
  record_line(s, "@registers ", unit.registers.at_launch != 0, [&] {
    s.data("blocks_per_sm", unit.registers.blocks_per_sm);
    s.data("at_launch", unit.registers.at_launch);
    s.data("needed", unit.registers.needed);
    s.data("available", unit.registers.available);
    s.data("producer", unit.registers.producer);
  });
}

}  // namespace

std::string to_text(const CompilationUnit& unit, const passes::Setup& setup) {
  CompilationUnit copy = unit;
  ir::Function function = *unit.function;
  function.kernels = {unit.kernel};
  Options options{.arch = std::string(setup.target.arch),
                  .general_variant = !unit.alignment.may_assume(),
                  .switches = unit.switches};
  passes::Strategy strategy = setup.strategy;
  return ir::print([&](ir::Syntax& s) {
    spell(s, function);
    if (s.line("@recorded", !unit.thread)) return;
    spell_setup(s, options, strategy);
    spell_decisions(s, copy);
  });
}

std::string run_passes_on_text(std::string_view text, const std::string& file, const std::vector<std::string>& names) {
  ir::Function function;
  Options options;
  passes::Strategy strategy;
  CompilationUnit unit;
  ir::parse(text, file, later_kinds(), [&](ir::Syntax& s) {
    spell(s, function);
    if (function.kernels.size() != 1) throw CompileError(function.at, "passes run on a function of one kernel");
    if (s.line("@recorded", false)) {
      unit = {.function = &function, .kernel = function.kernels[0]};
      return;
    }
    spell_setup(s, options, strategy);
    unit = initial_unit(function, function.kernels[0], options);
    spell_decisions(s, unit);
  });
  if (unit.workers && unit.hardware_block[0]) {
    unit.facts.bind_range(unit.hardware_block[0], unit.kernel.grid[0]);
    unit.facts.assume(ir::Expr(unit.workers) > 0);
  }
  verify(unit);

  const passes::Setup setup{target::Target::named(options.arch), strategy};
  const std::vector<Pass> listed = all_passes();
  for (const std::string& name : names) {
    const auto pass = std::ranges::find(listed, name, &Pass::name);
    if (pass == listed.end()) throw CompileError({}, "there is no pass `{}`", name);
    const bool expands = pass - listed.begin() < std::ssize(passes_of(Phase::Expansion));
    if (!unit.thread && !expands) unit = initial_unit(function, unit.kernel, options);
    pass->run(unit, setup);
    verify_after(*pass, unit);
  }
  return to_text(unit, setup);
}

}  // namespace tileweave::compiler
