#include <algorithm>
#include <tuple>
#include <utility>

#include "analysis/variance.h"
#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"
#include "passes/sync/hazards.h"
#include "passes/sync/partial_waits.h"

/// A forward walk carries the touches since the last barrier, and puts a barrier before any statement that conflicts
/// with one of them. Loops are walked until that set stops growing.
namespace tileweave::passes {
namespace {

using layout::ThreadRange;

using Pending = std::set<const Touch*>;

struct Hazard {
  const Touch *earlier, *later;
};

std::string to_text(const Hazard& hazard) {
  const auto& [earlier, later] = hazard;
  if (earlier->signal != Touch::Signal::None) return "so that all threads see what the signal announced";
  if (later->signal != Touch::Signal::None) return "so that the signal follows the accesses of all threads";
  const auto verb = [](const Touch* touch) { return touch->kind == ir::Access::Kind::Read ? "read" : "written"; };
  if (storage_of(earlier->buffer) != storage_of(later->buffer))
    return format("since `{}` may share its memory with `{}`, which other threads have {}", later->buffer->name,
                  earlier->buffer->name, verb(earlier));
  return format("since `{}` is {} here, and other threads have {} it", later->buffer->name, verb(later), verb(earlier));
}

bool has_scope(const Stmt& stmt) { return ir::contains({stmt}, &Stmt::is<layout::ThreadScope>); }

bool has_own_barrier(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  const auto is_barrier = [](const Stmt& nested) { return nested.is<ir::RangeBarrier>(); };
  return loop != nullptr && std::ranges::any_of(loop->body, is_barrier);
}

Stmt with_blocks(const Stmt& stmt, const std::vector<Block>& blocks) {
  size_t index = 0;
  return ir::map_blocks(stmt, [&](const Block&) { return blocks[index++]; });
}

class BarrierPlacer {
 public:
  explicit BarrierPlacer(const CompilationUnit& unit)
      : unit_(unit), variance_(analysis::Variance::among_threads(unit)) {
    if (!std::ranges::any_of(unit.kernel.body, has_scope)) return;
    walk(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
      const arith::Interval present = site.facts.interval(site.thread);
      const ThreadRange threads{static_cast<int>(present.min), static_cast<int>(present.max - present.min + 1)};
      const auto* sync = stmt.as<ir::SyncThreads>();
      const bool is_self_contained =
          sync != nullptr && (sync->is_matched || (!sync->count && threads == unit.threads()));
      if (!is_self_contained && synchronizes_with_others(stmt, threads)) by_hand_.emplace(&stmt, threads);
    });
  }

  /// With `converged` false the block is reached by only some of the site's threads, and can have no barrier itself.
  Block place(const Block& block, Site site, Pending& pending, bool converged) {
    Block result;
    for (size_t i = 0; i < block.size(); site.step_over(block[i++])) {
      const Stmt& stmt = block[i];
      if (note(stmt, converged ? hazard_before(block, i, site, pending) : std::nullopt)) {
        result.emplace_back(stmt.location(), ir::RangeBarrier{});
        pass_barrier(site.threads, pending);
      }
      result.push_back(enter(stmt, site, pending, converged));
    }
    return result;
  }

  void add_remarks(Remarks& remarks) const {
    for (const Stmt* stmt : noted_) {
      if (const std::optional<Hazard>& hazard = hazards_.at(stmt))
        remarks.add(Remark::Kind::Inserted, stmt->location(), "barrier, {}", *hazard);
    }
  }

 private:
  /// Whether there is a hazard. Loops are walked many times, and it is the last walk that counts.
  bool note(const Stmt& stmt, const std::optional<Hazard>& hazard) {
    if (unit_.remarks.wanted && hazards_.insert_or_assign(&stmt, hazard).second) noted_.push_back(&stmt);
    return hazard.has_value();
  }

  /// Whether all threads go through the statement's blocks together, so that barriers can go inside.
  bool is_open(const Stmt& stmt) const {
    const bool is_control = stmt.is<ir::If>() || analysis::is_loop(stmt);
    // Tile operations are collective, so `check_uniformity` has seen to a condition that we cannot prove uniform.
    return stmt.is<ir::Roles>() || (is_control && (!variance_.diverges(stmt) || has_unscoped_collective(stmt)));
  }

  static bool has_unscoped_collective(const Stmt& stmt) {
    bool found = stmt.is_collective();
    if (stmt.is<layout::ThreadScope>()) return false;
    for_each_block(stmt,
                   [&](const Block& nested) { found = found || std::ranges::any_of(nested, has_unscoped_collective); });
    return found;
  }

  std::optional<Hazard> hazard_before(const Block& block, size_t position, Site site, const Pending& pending) {
    const Stmt& stmt = block[position];
    if (pending.empty()) return std::nullopt;
    if (const auto hazard = hazard_during_wait(block, position, site, pending)) return hazard;
    if (is_open(stmt)) {
      // A barrier ahead of a loop is cheaper than one in it, unless each iteration has one anyway.
      const bool hoists = analysis::is_loop(stmt) && !has_own_barrier(stmt);
      return first_hazard(hoists ? touches(stmt, site) : header_touches(stmt, site), site, pending);
    }
    if (!has_scope(stmt)) return first_hazard(touches(stmt, site), site, pending);

    // Neighbouring scopes may wait for each other, so a barrier for any of them goes ahead of them all.
    for (size_t i = position; i < block.size(); site.step_over(block[i++])) {
      const bool is_role = has_scope(block[i]) && !is_open(block[i]);
      if (!is_role && !touches(block[i], site).empty()) break;
      if (const auto hazard = first_hazard(touches(block[i], site), site, pending)) return hazard;
    }
    return std::nullopt;
  }

  /// The threads that wait may be waiting for an answer to what the others do next, so no barrier goes between them.
  std::optional<Hazard> hazard_during_wait(const Block& block, size_t position, Site site, const Pending& pending) {
    if (!some_threads_wait(block[position], variance_)) return std::nullopt;
    for (size_t i = position; i < block.size() && !gathers_threads(block[i]); site.step_over(block[i++])) {
      if (const auto hazard = first_hazard(touches(block[i], site), site, pending)) return hazard;
    }
    return std::nullopt;
  }

  std::optional<Hazard> first_hazard(const std::vector<Touch>& next, const Site& site, const Pending& pending) const {
    for (const Touch& later : next) {
      const Touch* found = nullptr;
      for (const Touch* earlier : pending) {
        // `pending` is in the order of addresses, which must not show.
        if (found != nullptr && std::tie(earlier->buffer, earlier->kind) >= std::tie(found->buffer, found->kind))
          continue;
        if (earlier->ordered_for.contains(later.threads)) continue;
        // A narrower range orders itself.
        const bool is_ours = site.threads.contains(earlier->threads) &&
                             (earlier->threads != later.threads || later.threads == site.threads);
        if (!is_ours || !is_hazard(*earlier, later, unit_)) continue;
        if (earlier->threads.overlaps(later.threads) || is_handover(*earlier, later, site, pending)) found = earlier;
      }
      if (found != nullptr) return Hazard{found, &later};
    }
    return std::nullopt;
  }

  /// Whether a barrier is what passes memory from one range of threads to another. Roles that wait for each other do
  /// that themselves, and a barrier between them would keep one waiting for ever.
  bool is_handover(const Touch& earlier, const Touch& later, const Site& site, const Pending& pending) const {
    const auto writes = [](const Touch& touch) { return touch.kind != ir::Access::Kind::Read; };
    // Ranges that only store to a tensor each have their part of it.
    const bool is_output = later.buffer->scope == Scope::Global && writes(earlier) && writes(later);
    if (is_output || earlier.signal != Touch::Signal::None || later.signal != Touch::Signal::None) return false;
    const auto holds_some_up = [&](const Touch* touch) {
      return touch->signal == Touch::Signal::Awaited && site.threads.overlaps(touch->threads) &&
             !touch->threads.contains(site.threads) && !touch->ordered_for.contains(site.threads);
    };
    const auto takes_part = [&](const auto& entry) { return entry.second.overlaps(later.threads); };
    return std::ranges::none_of(pending, holds_some_up) || std::ranges::none_of(by_hand_, takes_part);
  }

  /// Notes the threads that `stmt`, or anything in it, may hold up.
  void add_waits(const Stmt& stmt, const Site& site, bool together, Pending& pending) {
    if (const auto found = by_hand_.find(&stmt); found != by_hand_.end() && !never_waits(stmt)) {
      const ThreadRange threads =
          together || found->second != site.threads ? found->second : ThreadRange{site.threads.begin, 1};
      pending.insert(pool_.intern(
          {.buffer = ir::rank_table_of(ir::Family::Peer), .threads = threads, .signal = Touch::Signal::Awaited}));
    }
    if (together || by_hand_.empty()) return;
    for_each_block(stmt, [&](const Block& block) {
      for (const Stmt& nested : block) add_waits(nested, site, false, pending);
    });
  }

  /// A barrier of some of the threads orders their touches only for themselves.
  void pass_barrier(ThreadRange threads, Pending& pending) {
    for (const Touch* touch : std::exchange(pending, {})) {
      if (!threads.contains(touch->threads) || touch->ordered_for.contains(threads)) {
        pending.insert(touch);
      } else if (threads != unit_.threads()) {
        Touch ordered = *touch;
        ordered.ordered_for = threads;
        pending.insert(pool_.intern(std::move(ordered)));
      }
    }
  }

  Stmt enter(const Stmt& stmt, const Site& site, Pending& pending, bool converged) {
    if (const auto* sync = stmt.as<ir::SyncThreads>(); sync != nullptr && converged && !sync->arrive_only) {
      if (!sync->count) pass_barrier(unit_.threads(), pending);
      if (sync->count && is_int(sync->count, site.threads.count)) pass_barrier(site.threads, pending);
    }
    const auto* cluster = stmt.as<ir::ClusterBarrier>();
    if (cluster != nullptr && converged && cluster->kind == ir::ClusterBarrier::Kind::Sync)
      pass_barrier(site.threads, pending);
    if (stmt.is<ir::RangeBarrier>()) pass_barrier(site.threads, pending);
    if (stmt.is<ir::Jump>()) escaped_.insert(pending.begin(), pending.end());
    if (const auto* scope = stmt.as<layout::ThreadScope>())
      return with_blocks(stmt, {place(scope->body, site.inside(stmt), pending, true)});

    const bool open = is_open(stmt);
    add_waits(stmt, site,
              converged && (open || !(stmt.is<ir::If>() || analysis::is_loop(stmt) || stmt.is_collective())), pending);
    if (!open && !has_scope(stmt)) {
      add(touches(stmt, site), pending);
      if (analysis::escapes(stmt)) escaped_.insert(pending.begin(), pending.end());
      return stmt;
    }
    add(header_touches(stmt, site), pending);
    if (analysis::is_loop(stmt)) return enter_loop(stmt, site, pending, converged && open);

    std::vector<Block> arms;
    Pending merged;
    for_each_block(stmt, [&](const Block& arm) {
      Pending state = pending;
      arms.push_back(place(arm, site.inside(stmt, static_cast<int>(arms.size())), state, converged && open));
      merged.merge(state);
    });
    pending = std::move(merged);
    return with_blocks(stmt, arms);
  }

  Stmt enter_loop(const Stmt& stmt, const Site& site, Pending& pending, bool converged) {
    const Pending escaped_before = std::exchange(escaped_, {});
    // Starting from what an earlier walk found keeps the cost of nested loops from doubling with each level.
    const Pending incoming = pending;
    Pending& carried = carried_[&stmt];
    pending.insert(carried.begin(), carried.end());
    Block placed;
    for_each_block(stmt, [&](const Block& body) {
      size_t known = 0;
      do {
        known = pending.size();
        Pending state = pending;
        placed = place(body, site.inside(stmt), state, converged);
        // A `while` reads its condition again after each iteration.
        if (converged && stmt.is<ir::While>() && first_hazard(header_touches(stmt, site), site, state)) {
          note(stmt, first_hazard(header_touches(stmt, site), site, state));
          placed.emplace_back(stmt.location(), ir::RangeBarrier{});
          pass_barrier(site.threads, state);
        }
        pending.merge(state);
        pending.merge(escaped_);
      } while (pending.size() != known);
    });
    std::set_difference(pending.begin(), pending.end(), incoming.begin(), incoming.end(),
                        std::inserter(carried, carried.end()));
    escaped_ = escaped_before;
    return with_blocks(stmt, {placed});
  }

  void add(const std::vector<Touch>& touches, Pending& pending) {
    for (const Touch& touch : touches) {
      if (touch.ends) pending.insert(pool_.intern(touch));
    }
  }

  // Cached by the statement's address in the original tree.
  const std::vector<Touch>& touches(const Stmt& stmt, const Site& site) {
    const auto [entry, is_new] = touches_.try_emplace(&stmt);
    if (is_new) entry->second = touches_of(stmt, site);
    return entry->second;
  }

  const std::vector<Touch>& header_touches(const Stmt& stmt, const Site& site) {
    const auto [entry, is_new] = header_touches_.try_emplace(&stmt);
    if (is_new) entry->second = touches_of(without_blocks(stmt), site);
    return entry->second;
  }

  const CompilationUnit& unit_;
  analysis::Variance variance_;
  std::map<const Stmt*, std::vector<Touch>> touches_, header_touches_;
  std::map<const Stmt*, ThreadRange> by_hand_;  // What synchronises with other threads than those that run it.
  TouchPool pool_;
  std::map<const Stmt*, std::optional<Hazard>> hazards_;
  std::vector<const Stmt*> noted_;          // The keys of those, in the order of the walk.
  std::map<const Stmt*, Pending> carried_;  // Over each loop's back edge, when it was last walked.
  Pending escaped_;                         // At the jumps of the innermost loop.
};

}  // namespace

void place_barriers(CompilationUnit& unit, const Setup& /*setup*/) {
  Pending pending;
  BarrierPlacer placer(unit);
  Block body = placer.place(unit.kernel.body, Site::at_start(unit), pending, true);
  placer.add_remarks(unit.remarks);
  unit.kernel.body = std::move(body);
}

}  // namespace tileweave::passes
