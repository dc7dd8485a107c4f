#include <algorithm>
#include <queue>

#include "analysis/variance.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/distribute/loop_summary.h"
#include "passes/normalize/fragment_stores.h"
#include "passes/passes.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

using layout::RegisterLayout;

/// Beyond this a fragment is no longer a matter of registers, and unrolling its loops would take minutes.
constexpr int64_t kMaxElementsPerThread = 4096;

struct Survey {
  std::vector<LoopSummary> loops;
  std::map<Buffer, layout::ThreadRange> ranges;  // Of the loops that use each fragment.
  std::set<Buffer> held_by_all;
};

/// Scalar code means "this thread's copy", so each thread needs one, unless threads pick their elements.
void note_scalar_accesses(const Stmt& stmt, const analysis::Variance& variance, Survey& survey) {
  for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
    const Buffer& buffer = access.region.buffer;
    const std::vector<Expr>& indices = access.region.origin;
    const bool picks = std::ranges::any_of(indices, [&](const Expr& index) { return variance.varies(index); });
    const bool is_scalar = buffer->scope == Scope::Fragment && access.region.axes.empty() && !picks;
    if (is_scalar && (access.writes() || product(constants_of(buffer->shape)) == 1)) survey.held_by_all.insert(buffer);
  }
}

Survey take_survey(const CompilationUnit& unit) {
  const analysis::Variance variance = analysis::Variance::among_threads(unit);
  Survey survey;
  rewrite(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (!stmt.is<ir::Parallel>()) {
      note_scalar_accesses(stmt, variance, survey);
      return std::nullopt;
    }
    for (const FragmentAccess& access : survey.loops.emplace_back(stmt, site).accesses()) {
      survey.ranges.emplace(access.fragment, site.threads);
    }
    return Block();
  });
  return survey;
}

/// Loops that a known layout decides come first, and large ones before small: a small fragment then gets the
/// replication that the large loop's broadcast needs.
using Urgency = std::tuple<bool, bool, int64_t, bool>;
Urgency urgency(const LoopSummary& loop, const FragmentLayouts& known, bool slices_first) {
  const bool is_decided =
      std::any_of(loop.accesses().begin(), loop.accesses().end(),
                  [&](const FragmentAccess& access) { return access.covers_loop && known.contains(access.fragment); });
  return {is_decided && !loop.would_replicate_a_tile(known), slices_first && loop.shares_out_a_slice(),
          loop.iterations(), loop.touches_memory()};
}

/// Gives layouts that serve `layout` to the fragments of `loop` that have none, and returns those.
std::vector<Buffer> follow(const LoopSummary& loop, const RegisterLayout& layout, FragmentLayouts& known) {
  std::vector<Buffer> settled;
  for (const FragmentAccess& access : loop.accesses()) {
    if (known.contains(access.fragment)) continue;
    const auto tile = tile_layout_for(layout, access.subscript, constants_of(access.fragment->shape));
    if (!tile || tile->registers() > kMaxElementsPerThread) continue;
    known.emplace(access.fragment, *tile);
    settled.push_back(access.fragment);
  }
  return settled;
}

FragmentLayouts propagated(const std::vector<LoopSummary>& loops, FragmentLayouts known, bool slices_first) {
  // A loop is queued again whenever one of its fragments gets a layout. Among equals the earliest comes first.
  std::priority_queue<std::pair<Urgency, ptrdiff_t>> queue;
  const auto enqueue = [&](ptrdiff_t number) { queue.emplace(urgency(loops[number], known, slices_first), -number); };
  std::map<Buffer, std::set<ptrdiff_t>> users;
  for (ptrdiff_t number = 0; number < std::ssize(loops); ++number) {
    enqueue(number);
    for (const FragmentAccess& access : loops[number].accesses()) users[access.fragment].insert(number);
  }
  const auto is_known = [&](const FragmentAccess& access) { return known.contains(access.fragment); };
  std::set<ptrdiff_t> done;
  while (!queue.empty()) {
    const ptrdiff_t number = -queue.top().second;
    queue.pop();
    const std::vector<FragmentAccess>& accesses = loops[number].accesses();
    if (!done.insert(number).second || std::ranges::all_of(accesses, is_known)) continue;
    for (const Buffer& fragment : follow(loops[number], loops[number].choose_layout(known), known)) {
      for (const ptrdiff_t user : users[fragment]) {
        if (!done.contains(user)) enqueue(user);
      }
    }
  }
  return known;
}

/// A loop over all of a fragment may give each row to a few threads, and leave the rest idle in a loop over one row. If
/// so, and it costs the other loops nothing, the loops over slices choose first.
FragmentLayouts best_layouts(const std::vector<LoopSummary>& loops, const FragmentLayouts& given) {
  const auto converted_bytes = [&](const FragmentLayouts& layouts, bool by_slices) {
    int64_t bytes = 0;
    for (const LoopSummary& loop : loops)
      bytes += loop.shares_out_a_slice() == by_slices ? loop.converted_bytes(layouts) : 0;
    return bytes;
  };
  FragmentLayouts usual = propagated(loops, given, false);
  const int64_t usual_bytes = converted_bytes(usual, true);
  if (usual_bytes == 0) return usual;
  FragmentLayouts sliced = propagated(loops, given, true);
  const bool is_better =
      converted_bytes(sliced, true) < usual_bytes && converted_bytes(sliced, false) <= converted_bytes(usual, false);
  return is_better ? std::move(sliced) : std::move(usual);
}

/// A warp usually takes a row, and then cannot reach the other rows. If that takes conversions, all threads may do
/// better to go along each row.
FragmentLayouts cheapest_layouts(std::vector<LoopSummary> loops, const FragmentLayouts& given) {
  const auto cost = [&](const FragmentLayouts& layouts) {
    std::pair<int64_t, int64_t> converted_and_held;
    for (const LoopSummary& loop : loops) converted_and_held.first += loop.converted_bytes(layouts);
    for (const auto& [fragment, layout] : layouts) converted_and_held.second += layout.registers();
    return converted_and_held;
  };
  FragmentLayouts usual = best_layouts(loops, given);
  const auto [converted, held] = cost(usual);
  if (converted == 0) return usual;
  for (LoopSummary& loop : loops) loop.fill_rows();
  FragmentLayouts by_rows = best_layouts(loops, given);
  return cost(by_rows).first < converted && cost(by_rows).second <= held ? std::move(by_rows) : std::move(usual);
}

/// A serial loop that walks along a fragment reaches it only if each thread holds all of that axis. Where `layouts` do
/// not see to that, it may be worth letting such a loop choose first.
FragmentLayouts suiting_serial_loops(const std::vector<LoopSummary>& loops, FragmentLayouts given,
                                     FragmentLayouts layouts, const target::Tuning& tuning) {
  const auto steps_under = [&](const FragmentLayouts& known) {
    double steps = 0;
    for (const LoopSummary& loop : loops) steps += loop.steps(known);
    return steps;
  };
  const auto overflows = [&](const FragmentLayouts::value_type& entry) {
    const auto& [fragment, layout] = entry;
    const auto before = layouts.find(fragment);
    return fragment->dtype.bytes(layout.registers()) > tuning.most_walked_bytes_per_thread &&
           (before == layouts.end() || layout.registers() > before->second.registers());
  };
  int trials = 4;  // Each is as much work as the inference itself.
  for (const LoopSummary& loop : loops) {
    const auto is_walked = [](const FragmentAccess& access) { return access.repeats > 1; };
    if (trials == 0 || std::ranges::none_of(loop.accesses(), is_walked)) continue;
    const std::set<Buffer> unserved = loop.unserved(loop.choose_layout(layouts), layouts);
    const auto walked = std::ranges::find_if(loop.accesses(), [&](const FragmentAccess& access) {
      return is_walked(access) && unserved.contains(access.fragment) && !given.contains(access.fragment);
    });
    if (walked == loop.accesses().end()) continue;
    --trials;
    FragmentLayouts seeds = given;
    follow(loop, loop.layout_around(*walked), seeds);
    FragmentLayouts trial = propagated(loops, seeds, false);
    if (std::ranges::any_of(trial, overflows) || steps_under(trial) > steps_under(layouts) * tuning.worthwhile_steps)
      continue;
    given = std::move(seeds);
    layouts = std::move(trial);
  }
  return layouts;
}

}  // namespace

void infer_layouts(CompilationUnit& unit, const Setup& setup) {
  Survey survey = take_survey(unit);
  FragmentLayouts& known = unit.fragment_layouts;
  // A store of some threads goes through shared memory anyway, so a tile that has one need not be held whole.
  const FragmentStores stores(unit, analysis::Variance::among_threads(unit));
  std::erase_if(survey.held_by_all, [&](const Buffer& fragment) {
    return stores.by_some_threads.contains(fragment) &&
           product(constants_of(fragment->shape)) > setup.target.tuning.most_replicated_elements;
  });
  const auto range_of = [&](const Buffer& fragment) {
    return survey.ranges.try_emplace(fragment, unit.threads()).first->second;
  };
  for (const Buffer& fragment : survey.held_by_all) {
    known.emplace(fragment, RegisterLayout::replicated(constants_of(fragment->shape), range_of(fragment)));
  }
  known = suiting_serial_loops(survey.loops, known, cheapest_layouts(survey.loops, known), setup.target.tuning);

  for (const Buffer& buffer : buffers_of(unit.kernel.body)) {
    if (buffer->scope != Scope::Fragment) continue;
    if (!known.contains(buffer)) {
      known.emplace(buffer, layout::spread(constants_of(buffer->shape), range_of(buffer),
                                           {.contiguous_axis = buffer->rank() - 1}));
    }
    if (const int64_t held = known.at(buffer).registers(); held > kMaxElementsPerThread) {
      throw CompileError(buffer->declared_at,
                         "each thread would hold {} elements of the fragment `{}`; the limit is {}", held, buffer->name,
                         kMaxElementsPerThread)
          .help("use a smaller tile, more threads, or shared memory");
    }
  }
}

}  // namespace tileweave::passes
