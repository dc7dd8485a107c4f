#include "eval/block_runner.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "eval/collectives.h"
#include "eval/evaluator.h"
#include "eval/gemms.h"
#include "eval/thread_layouts.h"
#include "eval/tile_ops.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/reducer_ops.h"
#include "ir/remote_ops.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "ir/unfold.h"

namespace tileweave::eval {
namespace {

using Threads = std::vector<int>;
using Exchange = ir::WarpExchange::Kind;
using Jump = ir::Jump::Kind;

constexpr int kWarpSize = 32;

/// An error that names its line already.
class LocatedError : public EvaluationError {
 public:
  using EvaluationError::EvaluationError;
};

class BlockRunner {
 public:
  BlockRunner(State& state, const ir::Kernel& kernel, Meeting* cluster, int rank)
      : state_(state),
        kernel_(kernel),
        cluster_(cluster),
        rank_(rank),
        units_{.width = kernel.thread_count()},
        jumps_(kernel.thread_count()) {
    ir::walk(kernel.body, [&](const ir::Stmt& stmt) { annotate(stmt); });
  }

  void run(const ir::Block& block, Threads active) {
    for (const ir::Stmt& stmt : block) {
      if (active.empty()) return;
      run(stmt, active);
      std::erase_if(active, [&](int thread) { return jumps_[thread].has_value(); });
    }
  }

 private:
  /// An annotation holds for the whole kernel, whether or not any thread reaches it.
  void annotate(const ir::Stmt& stmt) {
    if (const auto* reducer = stmt.as<ir::DeclareReducer>()) reducers_[reducer->buffer].combiner = reducer->combiner;
    if (const auto* layout = stmt.as<ir::AnnotateThreads>()) thread_layouts_.push_back(*layout);
    // The order of a shared buffer shows only through its address, which cannot be evaluated.
    if (const auto* layout = stmt.as<ir::AnnotateMemory>(); layout && layout->buffer->scope == ir::Scope::Global)
      state_.set_layout(layout->buffer, layout->function.map());
    if (const auto* own = stmt.as<ir::DeclarePrivate>()) state_.set_private(own->buffer, own->width);
    if (const auto* part = stmt.as<ir::DeclarePart>()) state_.set_part(*part);
    if (const auto* declaration = stmt.as<ir::DeclareStatic>()) {
      for (int thread = 0; thread < kernel_.thread_count(); ++thread)
        state_.element(declaration->variable, {}, thread, 0).write(0);
    }
  }

  template <class... Kinds>
  bool dispatch(const ir::Stmt& stmt, const Threads& active) {
    return ((stmt.is<Kinds>() && (step(*stmt.as<Kinds>(), active), true)) || ...);
  }

  void run(const ir::Stmt& stmt, const Threads& active) {
    if (stmt.is<ir::Prefetch>() || stmt.is<ir::Fence>() || stmt.is<ir::LaunchDependency>() || stmt.is<ir::Print>())
      return;
    if (stmt.is<ir::TensorMemoryInit>() || stmt.is<ir::TensorMemoryLayout>() || stmt.is<ir::TensorMemoryEnd>() ||
        stmt.is<ir::TensorMemoryFence>() || stmt.is<ir::AsyncProxyFence>())
      return;
    if (is_annotation(stmt)) return;
    if (const auto* unfold = stmt.as<ir::Unfold>()) return run(unfold->body, active);
    if (stmt.is_collective() && !stmt.is<ir::Collective>() &&
        active.front() / units_.width != active.back() / units_.width) {
      for (const Threads& unit : runs_of(units_.width, active)) run(stmt, unit);
      return;
    }
    try {
      if (!dispatch<ir::Let, ir::Store, ir::If, ir::For, ir::While, ir::Jump, ir::Assume, ir::Assert, ir::Atomic,
                    ir::SyncThreads, ir::WarpExchange, ir::Parallel, ir::Copy, ir::Fill, ir::Gemm, ir::AsyncGemm,
                    ir::FactorCopy, ir::Reduce, ir::ReducerStep, ir::BlocksBarrier, ir::Scale, ir::Collective>(
              stmt, active)) {
        throw EvaluationError(format("`{}` cannot be evaluated", stmt.name()));
      }
    } catch (const LocatedError&) {
      throw;
    } catch (const EvaluationError& error) {
      throw LocatedError(format("{}: {}{}", stmt.location(), error.what(), quote_source(stmt.location())));
    }
  }

  static std::vector<Threads> runs_of(int width, const Threads& active) {
    std::vector<Threads> runs;
    for (const int thread : active) {
      if (runs.empty() || runs.back().front() / width != thread / width) runs.emplace_back();
      runs.back().push_back(thread);
    }
    return runs;
  }

  Threads where(const ir::Expr& condition, const Threads& active) {
    Threads chosen;
    for (const int thread : active) {
      if (state_.value(condition, thread) != 0) chosen.push_back(thread);
    }
    return chosen;
  }

  /// Of the replicas of an iteration, only the first writes memory.
  Threads writers(const ir::Buffer& buffer, Threads active) const {
    if (first_replica_ && buffer->scope != ir::Scope::Local)
      std::erase_if(active, [&](int thread) { return thread != first_replica_; });
    return active;
  }

  template <class TileOp>
  void step(const TileOp& op, const Threads& active) {
    eval::run(state_, op, active[0]);
  }

  void step(const ir::Let& let, const Threads& active) {
    for (const int thread : active) {
      for (int lane = 0; lane < let.var->type.lanes; ++lane)
        state_.bind(let.var, thread, lane, state_.value(let.value, thread, lane));
    }
  }

  void step(const ir::Fill& fill, const Threads& active) {
    eval::run(state_, fill, active[0]);
    if (reducers_.contains(fill.dst.buffer) && fill.dst.is_whole()) reducers_[fill.dst.buffer].is_open = true;
  }

  void step(const ir::ReducerStep& op, const Threads& active) {
    Reducer& reducer = reducers_.at(op.reducer);
    const DType type = op.reducer->dtype;
    if (op.kind == ir::ReducerStep::Kind::Close) {
      reducer.is_open = false;
      return;
    }
    const ir::Expr value = op.value ? ir::scalar::convert(type, op.value) : identity_of(reducer.combiner, type);
    if (op.kind == ir::ReducerStep::Kind::Open) return step(ir::Fill{ir::Region::whole(op.reducer), value}, active);
    for (const int thread : writers(op.reducer, active)) {
      for (int lane = 0; lane < type.lanes; ++lane) {
        const Place place = state_.element(op.reducer, op.indices, thread, lane);
        place.write(combine(reducer.combiner, type.element(), place.read(), state_.value(value, thread, lane)));
      }
    }
  }

  void step(const ir::Scale& scale, const Threads& active) {
    const ir::Units outer = std::exchange(units_, scale.units);
    run(scale.body, active);
    units_ = outer;
  }

  /// Ranks finish each launch together, so their barrier has nothing left to do.
  void step(const ir::Collective& op, const Threads& active) {
    const auto finish = [&](const std::vector<Contribution>& all, int thread) {
      complete(state_, op, all, thread, [&](const ir::Block& block) { run(block, {thread}); });
    };
    if (op.among == ir::Collective::Among::Cluster)
      finish(cluster_->exchange(&op, rank_, contribution_to(state_, op, active[0])), active[0]);
    if (op.among != ir::Collective::Among::Units) return;
    for (const Threads& group : runs_of(units_.span, active)) {
      if (std::ssize(group) != int64_t{units_.width} * units_.count)
        throw EvaluationError("not all units reach this collective");
      const std::vector<Threads> units = runs_of(units_.width, group);
      std::vector<Contribution> all;
      all.reserve(units.size());
      for (const Threads& unit : units) all.push_back(contribution_to(state_, op, unit[0]));
      for (const Threads& unit : units) finish(all, unit[0]);
    }
  }

  /// A lone block of a lone rank has nothing to wait for.
  void step(const ir::BlocksBarrier& /*barrier*/, const Threads& active) {
    const ir::Expr ranks = load(ir::rank_table_of(ir::Family::Peer), {rank_table::kSize});
    if (state_.integers({kernel_.grid[0], kernel_.grid[1], kernel_.grid[2], ranks}, active[0]) != Indices{1, 1, 1, 1})
      throw EvaluationError("blocks run one after another, so a barrier among several cannot be evaluated");
  }

  void step(const ir::Store& store, const Threads& active) {
    const auto reducer = reducers_.find(store.buffer);
    if (reducer == reducers_.end() || !reducer->second.is_open)
      return store_together(store, writers(store.buffer, active));
    for (const int thread : writers(store.buffer, active)) store_together(store, {thread});
  }

  /// All threads read before any writes, so that each replica of a fragment's element is updated once.
  void store_together(const ir::Store& store, const Threads& active) {
    std::vector<std::pair<Place, Bits>> writes;
    for (const int thread : active) {
      for (int lane = 0; lane < store.value->type.lanes; ++lane) {
        const Place place = state_.element(store.buffer, store.indices, thread, lane);
        if (place) writes.emplace_back(place, state_.value(store.value, thread, lane));
      }
    }
    for (const auto& [place, value] : writes) place.write(value);
  }

  void step(const ir::If& branch, const Threads& active) {
    const Threads taken = where(branch.condition, active);
    Threads others;
    std::set_difference(active.begin(), active.end(), taken.begin(), taken.end(), std::back_inserter(others));
    run(branch.then, taken);
    run(branch.otherwise, others);
  }

  /// Runs one iteration, and removes from `active` the threads that left the loop in it.
  void iterate(const ir::Block& body, Threads& active) {
    run(body, active);
    std::erase_if(active, [&](int thread) {
      const std::optional<Jump> jump = jumps_[thread];
      if (jump != Jump::Return) jumps_[thread].reset();
      return jump == Jump::Break || jump == Jump::Return;
    });
  }

  void step(const ir::For& loop, Threads active) {
    Indices extents(jumps_.size());
    for (const int thread : active) extents[thread] = state_.integer(loop.extent, thread);
    for (int64_t iteration = 0; !active.empty(); ++iteration) {
      std::erase_if(active, [&](int thread) { return iteration >= extents[thread]; });
      state_.bind_uniform(loop.var, iteration);
      iterate(loop.body, active);
    }
  }

  void step(const ir::While& loop, Threads active) {
    while (!(active = where(loop.condition, active)).empty()) iterate(loop.body, active);
  }

  void step(const ir::Parallel& loop, const Threads& active) {
    const auto assigned = threads_of_iterations(state_, loop, thread_layouts_, active);
    size_t iteration = 0;
    for_each_point(state_.integers(loop.extents, active[0]), [&](const Indices& point) {
      for (size_t i = 0; i < point.size(); ++i) state_.bind_uniform(loop.vars[i], point[i]);
      const Threads replicas = assigned ? (*assigned)[iteration++] : Threads{active[0]};
      first_replica_ = replicas.at(0);
      const std::set<int> distinct(replicas.begin(), replicas.end());
      Threads threads(distinct.begin(), distinct.end());
      iterate(loop.body, threads);
    });
    first_replica_.reset();
  }

  void step(const ir::Jump& jump, const Threads& active) {
    for (const int thread : active) jumps_[thread] = jump.kind;
  }

  void step(const ir::Assume& assumption, const Threads& active) {
    if (where(assumption.condition, active) != active) throw EvaluationError("the assumption is false");
  }

  void step(const ir::Assert& check, const Threads& active) {
    if (where(check.condition, active) != active) throw EvaluationError("assertion failed: " + check.message);
  }

  void step(const ir::Atomic& atomic, const Threads& active) {
    using Kind = ir::Atomic::Kind;
    const DType type = atomic.type();
    const ir::Op op = atomic.kind == Kind::Add   ? ir::Op::Add
                      : atomic.kind == Kind::Max ? ir::Op::Max
                      : atomic.kind == Kind::Min ? ir::Op::Min
                      : atomic.kind == Kind::And ? ir::Op::BitAnd
                      : atomic.kind == Kind::Xor ? ir::Op::BitXor
                                                 : ir::Op::BitOr;
    for (const int thread : writers(atomic.buffer, active)) {
      for (int lane = 0; lane < type.lanes; ++lane) {
        const Place place = state_.element(atomic.buffer, atomic.indices, thread, lane);
        const Bits old = state_.read(place, atomic.buffer, thread);
        if (atomic.result) state_.bind(atomic.result, thread, lane, old);
        if (!place || !atomic.value) continue;
        const Bits value = state_.value(atomic.value, thread, lane);
        if (atomic.expected && state_.value(atomic.expected, thread, lane) != old) continue;
        place.write(atomic.kind >= Kind::Store ? value : apply(op, type, old, value));
      }
    }
  }

  void step(const ir::SyncThreads& barrier, const Threads& active) {
    if (!barrier.vote) return;
    const size_t votes = where(barrier.vote, active).size();
    for (const int thread : active) state_.bind(barrier.votes, thread, 0, votes);
  }

  /// The thread whose value `thread` gets. A source outside its group of `width` lanes leaves it its own.
  int shuffle_source(const ir::WarpExchange& exchange, int thread) {
    const auto width = static_cast<int>(state_.integer(exchange.width, thread));
    const auto operand = static_cast<int>(state_.integer(exchange.lane, thread) & (kWarpSize - 1));
    if (width < 1 || kWarpSize % width != 0) throw EvaluationError("the width of a shuffle must divide 32");
    const int first = thread / width * width;
    switch (exchange.kind) {
      case Exchange::ShuffleIndex: return first + operand % width;
      case Exchange::ShuffleUp: return thread - operand >= first ? thread - operand : thread;
      case Exchange::ShuffleDown: return thread + operand < first + width ? thread + operand : thread;
      default: return (thread ^ operand) < first + width ? thread ^ operand : thread;
    }
  }

  Bits vote(const ir::WarpExchange& exchange, int thread, const Threads& active) {
    const Bits mask = state_.value(exchange.mask, thread);
    const bool matches = exchange.kind == Exchange::MatchAny || exchange.kind == Exchange::MatchAll;
    const Bits wanted = matches ? state_.value(exchange.value, thread) : 1;
    Bits present = 0;
    Bits yes = 0;
    for (const int other : active) {
      const Bits bit = other / kWarpSize == thread / kWarpSize ? mask & Bits{1} << other % kWarpSize : 0;
      present |= bit;
      if (bit != 0 && exchange.value && state_.value(exchange.value, other) == wanted) yes |= bit;
    }
    switch (exchange.kind) {
      case Exchange::Any: return yes != 0 ? 1 : 0;
      case Exchange::All: return yes == present ? 1 : 0;
      case Exchange::MatchAll: return yes == present ? yes : 0;
      case Exchange::ActiveMask: return present;
      default: return yes;
    }
  }

  Bits fold(const ir::WarpExchange& exchange, int thread, const Threads& active) {
    const ir::Op op = exchange.kind == Exchange::Sum   ? ir::Op::Add
                      : exchange.kind == Exchange::Max ? ir::Op::Max
                                                       : ir::Op::Min;
    const Bits mask = state_.value(exchange.mask, thread);
    Bits total = state_.value(exchange.value, thread);
    for (const int other : active) {
      if (other != thread && other / kWarpSize == thread / kWarpSize && (mask >> other % kWarpSize & 1) != 0)
        total = apply(op, exchange.value->type, total, state_.value(exchange.value, other));
    }
    return total;
  }

  void step(const ir::WarpExchange& exchange, const Threads& active) {
    if (!exchange.result) return;
    for (const int thread : active) {
      if (exchange.kind >= Exchange::Any) {
        const bool folds = exchange.kind >= Exchange::Sum;
        state_.bind(exchange.result, thread, 0,
                    folds ? fold(exchange, thread, active) : vote(exchange, thread, active));
        continue;
      }
      const int source = shuffle_source(exchange, thread);
      const bool takes_part = std::binary_search(active.begin(), active.end(), source);
      for (int lane = 0; lane < exchange.value->type.lanes; ++lane) {
        const Bits undefined = wrap(exchange.value->type, ~Bits{0});
        state_.bind(exchange.result, thread, lane, takes_part ? state_.value(exchange.value, source, lane) : undefined);
      }
    }
  }

  struct Reducer {
    ir::Combiner combiner = ir::Combiner::Sum;
    bool is_open = false;
  };

  State& state_;
  const ir::Kernel& kernel_;
  Meeting* cluster_;
  int rank_;
  ir::Units units_;  // Of the innermost scale.
  std::map<ir::Buffer, Reducer> reducers_;
  std::vector<ir::AnnotateThreads> thread_layouts_;
  std::optional<int> first_replica_;        // Set in a parallel loop.
  std::vector<std::optional<Jump>> jumps_;  // What each thread is in the middle of.
};

void run_block(State& state, const ir::Kernel& kernel, const Indices& block, Meeting* cluster, int rank) {
  std::map<ir::Buffer, ir::Expr> safe_values;
  for (const auto& [buffer, value] : kernel.safe_values) safe_values[buffer] = value;
  state.start_block(kernel.thread_count(), std::move(safe_values));
  Threads all(kernel.thread_count());
  std::iota(all.begin(), all.end(), 0);
  int step = 1;
  for (size_t axis = 0; axis < block.size(); ++axis) {
    state.bind_uniform(kernel.block_index[axis], block[axis]);
    for (const int thread : all) state.bind(kernel.thread_index[axis], thread, 0, thread / step % kernel.threads[axis]);
    step *= kernel.threads[axis];
  }
  BlockRunner(state, kernel, cluster, rank).run(kernel.body, all);
}

}  // namespace

void run_kernel(State& state, const ir::Kernel& kernel) {
  Indices grid = state.integers({kernel.grid.begin(), kernel.grid.end()}, 0);
  if (!kernel.cluster || !contains(kernel.body, &ir::Stmt::is<ir::Collective>))
    return for_each_point(grid, [&](const Indices& block) { run_block(state, kernel, block, nullptr, 0); });
  const std::array<int, 3> box = *kernel.cluster;
  for (size_t axis = 0; axis < 3; ++axis) grid[axis] /= box[axis];
  for_each_point(grid, [&](const Indices& cluster) {
    Meeting meeting(box[0] * box[1] * box[2]);
    meeting.run([&](int rank) {
      Indices block = cluster;
      for (int axis = 0, rest = rank; axis < 3; rest /= box[axis++])
        block[axis] = block[axis] * box[axis] + rest % box[axis];
      State own = state;
      run_block(own, kernel, block, &meeting, rank);
    });
  });
}

}  // namespace tileweave::eval
