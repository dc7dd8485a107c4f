#include "nvidia/passes/find_channels.h"

#include <algorithm>
#include <span>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "ir/visit.h"
#include "nvidia/passes/tma_transfers.h"
#include "passes/schedule/pipelining.h"

namespace tileweave::nvidia {
namespace {

int64_t count_accesses(const ir::Effects& effects, const Buffer& buffer) {
  return std::ranges::count_if(effects.accesses,
                               [&](const ir::Access& access) { return storage_of(access.region.buffer) == buffer; });
}

bool only_wgmma_reads(const Stmt& stmt, const Buffer& buffer) {
  const ir::Effects effects = effects_of(stmt);
  return std::ranges::all_of(
      effects.accesses, [&](const ir::Access& access) { return access.region.buffer != buffer || access.async_proxy; });
}

/// What a `Copy` or an `Unfold` reads and writes.
ir::Copy as_copy(const Stmt& stmt) {
  const auto* unfold = stmt.as<ir::Unfold>();
  return unfold != nullptr ? ir::Copy{Region::whole(unfold->image), unfold->dst} : *stmt.as<ir::Copy>();
}

struct Fill {
  Stmt copy;
  TmaTransfer transfer;
  size_t first_reader = 0, last_reader = 0;
};

struct Candidate {
  Location at;  // Of a fill.
  std::vector<Fill> fills;
  /// The block and readers of each fill. Buffers that agree on these share their barriers.
  std::vector<std::tuple<int, size_t, size_t>> timing;
  int64_t accesses = 0;
  int depth = 0;
  bool read_by_lanes = false;
};

class ChannelFinder {
 public:
  ChannelFinder(const CompilationUnit& unit, const Strategy& strategy, const analysis::Variance& unknown,
                Remarks& remarks)
      : unit_(unit),
        remarks_(remarks),
        strategy_(strategy),
        unknown_(unknown),
        exposed_(analysis::exposed_buffers(unit.kernel.body)),
        communicates_(analysis::synchronizes_beyond_cluster(unit.kernel.body)),
        found_{.alignment = unit.alignment} {
    exposed_.merge(analysis::manually_timed_buffers(unit.kernel.body));
  }

  ChannelSet find() && {
    search(unit_.kernel.body, Site::at_start(unit_), 0);
    std::map<Buffer, int64_t> accesses;
    for (const ir::Access& access : effects_of(unit_.kernel.body).accesses)
      ++accesses[storage_of(access.region.buffer)];
    std::erase_if(candidates_, [&](const auto& entry) {
      if (entry.second.accesses == accesses[entry.first]) return false;
      remarks_
          .against(entry.second.at, "TMA")("`{}` is also written otherwise, or read outside this copy's block",
                                           entry.first->name)
          .help("give the copy a buffer of its own");
      return true;
    });
    if (std::ranges::none_of(candidates_, [](const auto& entry) { return entry.second.depth > 0; })) {
      for (const auto& [buffer, candidate] : candidates_)
        remarks_.against(candidate.at,
                         "TMA")("it takes a producer, which only a pipelined loop that TMA can feed is worth");
      return {};
    }

    std::map<decltype(Candidate::timing), std::shared_ptr<ir::Channel>> by_timing;
    for (auto& [buffer, candidate] : candidates_) {
      std::shared_ptr<ir::Channel>& channel = by_timing[candidate.timing];
      if (!channel) found_.assignment.channels.push_back(channel = make_channel(buffer, std::max(candidate.depth, 1)));
      channel->buffers.push_back(buffer);
      channel->read_by_lanes = channel->read_by_lanes || candidate.read_by_lanes;
      for (const auto& [copy, transfer, first, last] : candidate.fills) {
        const Stmt load(copy.location(), ChannelLoad{channel, transfer});
        found_.assignment.handoffs.emplace(copy.identity(),
                                           passes::Handoff{channel, load, transfer.global.buffer, first, last});
      }
    }
    return std::move(found_);
  }

 private:
  void search(const Block& block, Site site, int depth) {
    const int block_number = blocks_++;
    std::map<Buffer, size_t> last_uses;
    if (std::ranges::any_of(block, fills_shared_tile)) {
      for (size_t position = 0; position < block.size(); ++position) {
        for (const Buffer& buffer : ir::buffers_of({block[position]})) last_uses[buffer] = position;
      }
    }
    for (size_t position = 0; position < block.size(); site.step_over(block[position++])) {
      const Stmt& stmt = block[position];
      if (fills_shared_tile(stmt))
        consider(std::span(block).first(last_uses.at(as_copy(stmt).dst.buffer) + 1), block_number, position, site,
                 depth);
      if (unknown_.diverges(stmt)) {
        refuse_fills_in(stmt);
        continue;
      }
      int index = 0;
      for_each_block(stmt, [&](const Block& nested) {
        const int own_depth = passes::pipeline_depth(stmt, strategy_);
        search(nested, site.inside(stmt, index++), own_depth > 0 ? own_depth : depth);
      });
    }
  }

  void refuse_fills_in(const Stmt& control) const {
    if (!remarks_.wanted) return;
    for_each_block(control, [&](const Block& nested) {
      ir::walk(nested, [&](const Stmt& stmt) {
        if (fills_shared_tile(stmt))
          remarks_.against(stmt.location(),
                           "TMA")("whether it runs depends on the thread, or on what the kernel computes");
      });
    });
  }

  bool producer_can_do(const Stmt& stmt, const Refusal& refuse) const {
    const ir::Copy copy = as_copy(stmt);
    const Buffer& tensor = copy.src.buffer;
    const Buffer& buffer = copy.dst.buffer;
    bool is_known = true;
    for_each_expr(stmt, [&](const Expr& expr) { is_known = is_known && !unknown_.varies(expr); });
    if (!copy.allow_tma) return refuse("the copy asks for none");
    if (!is_known) return refuse("the tile's position depends on the thread, or on what the kernel computes");
    if (unknown_.varies(tensor)) return refuse("the kernel may write `{}`, and the producer runs ahead", tensor->name);
    if (exposed_.contains(buffer))
      return refuse("`{}` has a view, has its address taken, or is timed by hand", buffer->name);
    if (!copy.dst.is_whole())
      return refuse("the copy fills only part of `{}`", buffer->name).help("give the copy a buffer of its own");
    if (equal(unit_.safe_value(tensor), ir::constant(tensor->dtype, 0))) return true;
    return refuse("it can pad `{}` only with zeros", tensor->name);
  }

  /// `block` ends with the last use of the buffer.
  void consider(std::span<const Stmt> block, int block_number, size_t position, const Site& site, int depth) {
    const Stmt& fill = block[position];
    const Refusal refuse = remarks_.against(fill.location(), "TMA");
    if (!producer_can_do(fill, refuse)) return;
    const ir::Copy copy = as_copy(fill);
    const Buffer& buffer = copy.dst.buffer;
    std::vector<size_t> readers;
    int64_t accesses = 1;
    for (size_t later = position + 1; later < block.size(); ++later) {
      const ir::Effects effects = effects_of(block[later]);
      if (effects.writes(buffer)) break;
      // The load must also have ended before anybody may overwrite its source.
      const bool frees_source = readers.empty() && communicates_ &&
                                (analysis::synchronizes_beyond_block({block[later]}) ||
                                 analysis::may_be_written(copy.src.buffer, effects, unit_.kernel));
      if (effects.reads(buffer) || frees_source) readers.push_back(later);
      accesses += count_accesses(effects, buffer);
    }
    // A jump in between would leave the slot held for ever.
    if (accesses == 1 || std::any_of(&block[position], &block[readers.back()] + 1, analysis::escapes)) {
      refuse("`{}` is not read in this block before it is written again or a jump may leave", buffer->name);
      return;
    }
    const layout::MemoryLayout layout = unit_.memory_layout(buffer);
    const auto transfer = fill.is<ir::Unfold>()
                              ? tma_transfer_for(*fill.as<ir::Unfold>(), layout, site.facts, found_.alignment, refuse)
                              : tma_transfer_for(copy.src, copy.dst, layout, site.facts, found_.alignment, refuse);
    if (!transfer) return;

    Candidate& candidate = candidates_[buffer];
    candidate.at = fill.location();
    candidate.fills.push_back({fill, *transfer, readers.front(), readers.back()});
    candidate.timing.emplace_back(block_number, readers.front(), readers.back());
    candidate.accesses += accesses;
    candidate.depth = std::max(candidate.depth, depth);
    for (const size_t reader : readers)
      candidate.read_by_lanes = candidate.read_by_lanes || !only_wgmma_reads(block[reader], buffer);
  }

  std::shared_ptr<ir::Channel> make_channel(const Buffer& first, int slots) const {
    const int warps = unit_.threads().count / layout::kWarpSize;
    return std::make_shared<ir::Channel>(ir::make_channel(first->name, slots, warps, first->declared_at));
  }

  const CompilationUnit& unit_;
  Remarks& remarks_;
  const Strategy& strategy_;
  const analysis::Variance& unknown_;
  std::set<Buffer> exposed_;
  bool communicates_;
  std::map<Buffer, Candidate> candidates_;
  int blocks_ = 0;
  ChannelSet found_;
};

}  // namespace

bool fills_shared_tile(const Stmt& stmt) {
  if (!stmt.is<ir::Copy>() && !stmt.is<ir::Unfold>()) return false;
  const ir::Copy copy = as_copy(stmt);
  return copy.src.buffer->scope == Scope::Global && copy.dst.buffer->scope == Scope::Shared;
}

ChannelSet find_channels(const CompilationUnit& unit, const Strategy& strategy, const analysis::Variance& unknown,
                         Remarks& remarks) {
  return ChannelFinder(unit, strategy, unknown, remarks).find();
}

}  // namespace tileweave::nvidia
