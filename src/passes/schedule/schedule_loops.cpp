#include <algorithm>
#include <numeric>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/schedule/pipelining.h"
#include "passes/schedule/schedule.h"

/// Three kinds of work take long and leave the threads free: loads, asynchronous products and asynchronous stores. Each
/// heuristic here puts more distance between the start of one and what has to wait for it. None decides what is safe.
namespace tileweave::passes {
namespace {

using ir::Access;
using Node = DependenceGraph::Node;

bool is_product(const Stmt& stmt) { return stmt.is_collective() && effects_of(stmt).computes_asynchronously; }

/// A few words on what a step does, for `explain`.
std::string summary(const Stmt& stmt) {
  const ir::Effects effects = analysis::summary_of({stmt});
  const bool only_reads = std::ranges::none_of(effects.accesses, &Access::writes);
  std::vector<std::string> names;
  for (const Access& access : effects.accesses) {
    const std::string name = format("`{}`", access.region.buffer->name);
    if ((only_reads || access.writes()) && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  const char* verb = stmt.is<ir::ChannelAcquire>()   ? "acquire"
                     : stmt.is<ir::ChannelRelease>() ? "release"
                     : is_product(stmt)              ? "start a gemm into"
                     : only_reads                    ? "finish reading"
                                                     : "write";
  return names.empty() ? std::string(stmt.name()) : format("{} {}", verb, join(names));
}

/// What the loops of one kernel have in common.
struct Surroundings {
  ir::Effects effects;
  std::set<Buffer> fixed;  // Shared buffers that cannot become rings.
};

class LoopScheduler {
 public:
  LoopScheduler(const Stmt& loop, const Site& site, CompilationUnit& unit, const Setup& setup,
                const Surroundings& around)
      : stmt_(loop),
        loop_(*loop.as<ir::For>()),
        site_(site),
        unit_(unit),
        setup_(setup),
        around_(around),
        graph_(loop_, site.inside(loop), unit, around.effects),
        schedule_(Schedule::sequential(graph_)) {
    for (Node node = 0; node < graph_.size(); ++node) {
      analysis::summarize(effects_, graph_.effects(node));
      if (is_product(graph_.statement(node))) products_.push_back(node);
    }
    for (Node node = 0; node < graph_.size(); ++node) {
      if (collects(node)) collections_.push_back(node);
    }
  }

  Block run() && {
    prefetch_shared_tiles();
    prefetch_registers();
    defer_waits();
    if (!effects_.synchronizes) overlap_products();
    if (schedule_.is_sequential()) return {stmt_};
    record();
    return expand(schedule_, graph_, stmt_, unit_);
  }

 private:
  /// Whether the node takes the result of a product that does not accumulate in the threads' own registers.
  bool collects(Node node) const {
    const auto leaves_result = [&](Node source, const Buffer& buffer) {
      const auto* acquire = graph_.statement(source).as<ir::ChannelAcquire>();
      const bool computes = acquire != nullptr ? acquire->channel->is_computed : is_product(graph_.statement(source));
      return computes && buffer->scope != Scope::Fragment && graph_.effects(source).writes(buffer);
    };
    const auto is_result = [&](const Access& access) {
      for (Node source = 0; source < node; ++source) {
        if (access.ends && leaves_result(source, access.region.buffer)) return true;
      }
      return false;
    };
    return std::ranges::any_of(graph_.effects(node).accesses, is_result);
  }

  bool awaits_result(Node node) const {
    const auto* acquire = graph_.statement(node).as<ir::ChannelAcquire>();
    return acquire != nullptr ? acquire->channel->is_computed : std::ranges::binary_search(collections_, node);
  }

  bool adopt(Schedule proposal, const std::vector<Node>& moved) {
    if (effects_.jumps || !is_legal(proposal, graph_, moved)) return false;
    schedule_ = std::move(proposal);
    return true;
  }

  bool try_move(const Step& step, size_t position) {
    Schedule proposal = schedule_;
    proposal.move(step, position);
    return adopt(std::move(proposal), {step.node});
  }

  /// Loads into shared memory start as many iterations ahead as their ring has spare slots.
  void prefetch_shared_tiles() {
    const int depth = pipeline_depth(stmt_, setup_.strategy);
    if (depth < 2 || !unit_.switches.async_copy || !unit_.switches.insert_barriers) return;
    const Location& at = stmt_.location();
    const Refusal refuse = reads_global_memory(effects_) ? unit_.remarks.against(at, "prefetching") : Refusal();
    if (!admits_prefetching(refuse)) return;
    ir::Effects so_far;
    for (Node node = 0; node < graph_.size(); analysis::summarize(so_far, graph_.effects(node++))) {
      const Buffer tile = tile_filled_by(node);
      if (!tile || so_far.touches(tile)) continue;
      Schedule proposal = schedule_;
      proposal.move({.node = node, .stage = 1 - depth, .is_asynchronous = true}, schedule_.depths.size());
      proposal.depths[tile] = depth;
      if (!adopt(std::move(proposal), {node})) continue;
      remark(node, format("runs ahead, into a ring of {} slots", depth));
    }
    if (!schedule_.depths.empty()) {
      unit_.remarks.add(Remark::Kind::Schedule, at, "{} stages: the threads prefetch for themselves", depth);
      unit_.remarks.add(Remark::Kind::Inserted, at,
                        "barrier in each iteration, which publishes one slot and frees another");
    } else if (unit_.producer_threads == 0) {
      refuse("no statement of the loop's own fills a whole shared buffer from memory that the loop leaves alone")
          .help("copy each tile into a shared buffer first");
    }
  }

  bool admits_prefetching(const Refusal& refuse) const {
    if (effects_.jumps) return refuse("the loop has a break, a continue or a return");
    // Groups of copies are counted, so those of an inner loop would upset this one.
    if (contains(loop_.body, &Stmt::is<ir::AsyncCopyCommit>)) return refuse("an inner loop prefetches already");
    if (analysis::synchronizes_beyond_block(loop_.body))
      return refuse("loads cannot move above the loop's waits and fences");
    return true;
  }

  /// The buffer that could become a ring, if all that the node does is to overwrite it from global memory.
  Buffer tile_filled_by(Node node) const {
    const Buffer tile = tile_loaded_by(graph_.statement(node));
    const auto reads_ring = [&](const Access& access) {
      return access.reads() && unit_.rings.contains(access.region.buffer);
    };
    const bool qualifies = tile && !around_.fixed.contains(storage_of(tile)) && !unit_.temporaries.contains(tile) &&
                           std::ranges::none_of(graph_.effects(node).accesses, reads_ring);
    return qualifies ? tile : Buffer();
  }

  /// A load into a landing buffer starts one iteration ahead, as soon as the buffer has been emptied.
  void prefetch_registers() {
    for (const Buffer& buffer : unit_.landing_buffers) {
      std::vector<Node> users;
      for (Node node = 0; node < graph_.size(); ++node) {
        if (graph_.effects(node).touches(buffer)) users.push_back(node);
      }
      if (users.size() < 2 || graph_.effects(users.front()).reads(buffer)) continue;
      if (try_move({.node = users.front(), .stage = -1}, after_fences(schedule_.position_of(users.back()) + 1)))
        remark(users.front(), "loaded into registers one iteration ahead");
    }
  }

  /// The first place from `position` on that no fence follows at once. Lanes fence before they release a slot, and a
  /// fence waits for every load that is under way.
  size_t after_fences(size_t position) const {
    for (size_t next = position; next < schedule_.steps.size(); ++next) {
      const Stmt& stmt = graph_.statement(schedule_.steps[next].node);
      if (is_product(stmt)) break;
      if (stmt.is<ir::ChannelRelease>() && stmt.as<ir::ChannelRelease>()->channel->read_by_lanes) position = next + 1;
    }
    return position;
  }

  /// The wait for an asynchronous store to have read its source, or to have landed, moves to where the next iteration
  /// needs it.
  void defer_waits() {
    const auto ends_read = [](const Access& access) { return !access.begins && !access.writes(); };
    const auto ends_store = [&](const Access& access) {
      return ends_read(access) || (!access.begins && access.region.buffer->scope == Scope::Global);
    };
    for (Node node = 0; node < graph_.size(); ++node) {
      const ir::Effects& wait = graph_.effects(node);
      const bool is_plain = graph_.statement(node).is_collective() && !wait.synchronizes;
      if (!is_plain || wait.accesses.empty() || !ends_read(wait.accesses.front()) ||
          !std::ranges::all_of(wait.accesses, ends_store))
        continue;
      const auto needs_it = [&](const Step& step) {
        const ir::Effects& effects = graph_.effects(step.node);
        // A barrier precedes a write to shared memory anyway, and can publish the end of the wait as well.
        return std::ranges::any_of(wait.accesses,
                                   [&](const Access& end) { return effects.touches(end.region.buffer); }) ||
               (graph_.statement(step.node).is_collective() && std::ranges::any_of(effects.accesses, writes_shared));
      };
      const size_t position = std::ranges::find_if(schedule_.steps, needs_it) - schedule_.steps.begin();
      try_move({.node = node, .stage = 1, .is_harmless = true}, position);
    }
  }

  void overlap_products() {
    if (!products_.empty() && defer_releases()) return let_products_run_on();
    if (!setup_.strategy.overlap_products) return;
    if (loop_.kind == ir::LoopKind::Pipelined && !site_.facts.proves(loop_.extent <= 2))
      products_.empty() ? defer_requested_result() : defer_last_product();
    if (schedule_.peels_first_round || !collections_.empty()) return;
    for (size_t number = 1; number < products_.size(); ++number) advance(products_[number], products_[number - 1]);
  }

  /// Starts a product as soon after the `previous` one as its operands allow, so that it runs under the work between.
  void advance(Node product, Node previous) {
    std::vector<Node> moved{product};
    while (graph_.statement(moved.front() - 1).is<ir::ChannelAcquire>()) moved.insert(moved.begin(), moved.front() - 1);
    const auto is_scalar_work = [&](const Step& step) {
      return step.stage == 0 && graph_.statement(step.node).is<layout::DistributedLoop>();
    };
    const size_t earliest = schedule_.position_of(previous) + 1, now = schedule_.position_of(moved.front());
    size_t position = now;
    const auto must_precede = [&](const Step& step) {
      const Stmt& stmt = graph_.statement(step.node);
      const bool names_operand = stmt.is<ir::Let>() && ir::uses({graph_.statement(product)}, stmt.as<ir::Let>()->var);
      return step.is_asynchronous || names_operand || stmt.is<ir::Assume>() ||
             std::ranges::any_of(moved, [&](Node node) { return graph_.orders(step.node, node, 0); });
    };
    while (position > earliest && !must_precede(schedule_.steps[position - 1])) --position;
    // What it would pass first may be the release of the previous one's slot, which waits for that alone.
    while (position < now && !is_scalar_work(schedule_.steps[position])) ++position;
    if (position >= now) return;
    Schedule proposal = schedule_;
    for (const Node node : moved) proposal.move({node}, position++);
    if (adopt(std::move(proposal), moved)) remark(product, "starts early, and runs under the work that precedes it");
  }

  /// The schedule with its asynchronous loads one stage less far ahead, if they then still lead by `least_lead`.
  std::optional<Schedule> with_spare_slot(int least_lead) const {
    Schedule proposal = schedule_;
    for (Step& step : proposal.steps) {
      if (!step.is_asynchronous) continue;
      ++step.stage;
      if (-step.stage < least_lead) return std::nullopt;
    }
    return proposal.depths.empty() ? std::nullopt : std::optional(std::move(proposal));
  }

  /// What a late release is to a channel, a spare slot is to a ring that the threads fill themselves.
  void let_products_run_on() {
    const auto is_in_registers = [](const Access& access) {
      return !access.writes() || access.region.buffer->scope == Scope::Fragment;
    };
    if (!std::ranges::all_of(graph_.effects(products_.back()).accesses, is_in_registers)) return;
    if (std::optional<Schedule> proposal = with_spare_slot(2)) {
      schedule_ = std::move(*proposal);
      schedule_.products_run_on = true;
    }
  }

  /// If nothing in an iteration needs its products, they need not end before the next one's have started. Their slots
  /// are then released one iteration late.
  bool defer_releases() {
    Schedule proposal = schedule_;
    std::vector<Node> releases;
    std::set<ir::ChannelRef> channels;
    for (Node node = 0; node < graph_.size(); ++node) {
      const Stmt& stmt = graph_.statement(node);
      if (const auto* release = stmt.as<ir::ChannelRelease>()) {
        // Holding one more slot must leave the producer one to fill.
        if (release->channel->slots < setup_.target.tuning.enough_stages || !channels.insert(release->channel).second)
          return false;
        proposal.move({.node = node, .stage = 1}, proposal.steps.size());
        releases.push_back(node);
      } else if (!stmt.is<ir::ChannelAcquire>() && !schedule_.steps[schedule_.position_of(node)].is_asynchronous &&
                 waits_for_a_product(node)) {
        return false;
      }
    }
    return adopt(std::move(proposal), releases);
  }

  bool waits_for_a_product(Node node) const {
    const Stmt& stmt = graph_.statement(node);
    if (!stmt.is_collective() && has_collective(stmt)) return true;
    return std::ranges::any_of(products_, [&](Node product) {
      // Products queue up on one accumulator.
      const auto takes_result = [&](const Access& access) {
        return access.kind == Access::Kind::Read && graph_.effects(product).writes(access.region.buffer);
      };
      return is_product(stmt) ? std::ranges::any_of(graph_.effects(node).accesses, takes_result)
                              : graph_.orders(product, node, 1);
    });
  }

  /// Work between the first product and the last leaves the tensor cores idle. If the last runs one iteration late, it
  /// can be issued right after the first, and run under that work.
  void defer_last_product() {
    // The first product may be another role's. One that has to be collected ends there.
    Node begin = last_part_of_first_product() + 1;
    if (!collections_.empty() && collections_.front() < products_.back()) begin = collections_.front() + 1;
    while (begin < graph_.size() && graph_.statement(begin).is<ir::ChannelRelease>()) ++begin;
    Node end = products_.back();
    while (end > begin && graph_.statement(end - 1).is<ir::ChannelAcquire>()) --end;
    if (end <= begin) return;
    // The late product holds its slot for one more round.
    const std::optional<Schedule> roomier = with_spare_slot(1);
    if (try_defer(schedule_, begin, end, products_.back()) ||
        (roomier && try_defer(*roomier, begin, end, products_.back())))
      remark(products_.back(), "runs one iteration late, under that iteration's scalar work");
  }

  /// Several gemms in a row may add up to one sum.
  Node last_part_of_first_product() const {
    const auto adds_to_first = [&](Node node) {
      return std::ranges::any_of(graph_.effects(node).accesses, [&](const Access& access) {
        return access.writes() && graph_.effects(products_.front()).writes(access.region.buffer);
      });
    };
    Node last = products_.front();
    for (Node node = last + 1; node < products_.back(); ++node) {
      const Stmt& stmt = graph_.statement(node);
      if (is_product(stmt) && adds_to_first(node)) {
        last = node;
      } else if (!stmt.is<ir::ChannelAcquire>() && !stmt.is<ir::ChannelRelease>() && !graph_.is_recomputable(node)) {
        break;
      }
    }
    return last;
  }

  /// The threads need not stand by while another role runs a product that they have asked for.
  void defer_requested_result() {
    std::optional<int> asked;
    std::optional<Node> result;
    for (Node node = 0; node < graph_.size(); ++node) {
      const auto* acquire = graph_.statement(node).as<ir::ChannelAcquire>();
      if (acquire == nullptr) continue;
      if (acquire->channel->carries_requests) {
        asked = acquire->channel->producer;
      } else if (acquire->channel->producer == asked) {
        result = node;
      }
    }
    if (result && try_defer(schedule_, 0, *result, *result))
      remark(*result, "its sums are taken one iteration late, so that it runs under that iteration's scalar work");
  }

  /// Runs the nodes from `first` to `last` one iteration late, with those that depend on them. In each round: what
  /// comes before `begin`, the deferred steps, what can run under them, and what waits for them.
  bool try_defer(const Schedule& start, Node begin, Node first, Node last) {
    std::vector<Step> issued;
    std::vector<Step> deferred;
    std::vector<Step> covered;
    std::vector<Step> waiting;
    const auto follows = [&](const std::vector<Step>& earlier, const Step& step, int distance) {
      return std::ranges::any_of(earlier, [&](const Step& other) {
        return (distance > 0 || other.node < step.node) && graph_.orders(other.node, step.node, distance);
      });
    };
    std::vector<Step> rest;
    for (Step step : start.steps) {
      const bool is_seed = step.node >= first && step.node <= last;
      if (step.stage != 0 || step.node < begin) {
        (rest.empty() ? issued : rest).push_back(step);
      } else if (is_seed || follows(deferred, step, 0)) {
        deferred.push_back({.node = step.node, .stage = 1});
      } else {
        rest.push_back(step);
      }
    }
    for (const Step& step : rest)
      (follows(waiting, step, 0) || follows(deferred, step, 1) ? waiting : covered).push_back(step);

    const auto wait = std::ranges::find_if(deferred, [&](const Step& step) { return awaits_result(step.node); });
    deferred.insert(wait, covered.begin(), covered.end());
    Schedule proposal{issued, start.depths, true};
    for (const std::vector<Step>& part : {deferred, waiting})
      proposal.steps.insert(proposal.steps.end(), part.begin(), part.end());
    std::vector<Node> all(graph_.size());
    std::iota(all.begin(), all.end(), 0);
    return adopt(std::move(proposal), all);
  }

  static bool writes_shared(const Access& access) {
    return access.writes() && access.begins && access.region.buffer->scope == Scope::Shared;
  }

  static bool reads_global_memory(const ir::Effects& effects) {
    return std::ranges::any_of(effects.accesses, [](const Access& access) {
      return access.reads() && access.region.buffer->scope == Scope::Global;
    });
  }

  void remark(Node node, const std::string& text) {
    unit_.remarks.add(Remark::Kind::Schedule, graph_.statement(node).location(), "{}", text);
  }

  void record() {
    if (!unit_.remarks.wanted) return;
    auto& [at, statements] = unit_.schedules.emplace_back();
    at = stmt_.location();
    for (const Step& step : schedule_.steps) {
      const Stmt& stmt = graph_.statement(step.node);
      if (has_collective(stmt)) statements.push_back({stmt.location(), summary(stmt), step.stage});
    }
  }

  const Stmt& stmt_;
  const ir::For& loop_;
  const Site& site_;
  CompilationUnit& unit_;
  const Setup& setup_;
  const Surroundings& around_;
  DependenceGraph graph_;
  Schedule schedule_;
  ir::Effects effects_;
  std::vector<Node> products_, collections_;
};

}  // namespace

void schedule_loops(CompilationUnit& unit, const Setup& setup) {
  Block& body = unit.kernel.body;
  Surroundings around{analysis::summary_of(body), analysis::exposed_buffers(body)};
  around.fixed.merge(analysis::manually_timed_buffers(body));
  for (const auto& [buffer, ring] : unit.rings) around.fixed.insert(buffer);

  // Inner loops go first, since they run most often.
  const std::function<Block(const Block&, const Site&)> schedule_in = [&](const Block& block, const Site& start) {
    return rewrite(block, start, [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
      if (stmt.is_collective() || !has_collective(stmt)) return Block{stmt};
      if (!stmt.is<ir::For>()) return std::nullopt;
      const Stmt loop = map_blocks(stmt, site, schedule_in);
      return LoopScheduler(loop, site, unit, setup, around).run();
    });
  };
  body = schedule_in(body, Site::at_start(unit));

  // The buffer may be read after a loop that has no iterations.
  Block first;
  for (const auto& [buffer, ring] : unit.rings) {
    if (!around.fixed.contains(buffer)) first.emplace_back(buffer->declared_at, ir::Store{ring.slot, {}, 0});
  }
  body.insert(body.begin(), first.begin(), first.end());
}

}  // namespace tileweave::passes
