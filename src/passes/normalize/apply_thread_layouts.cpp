// A program can observe a thread layout only in a parallel loop that depends on which thread runs an iteration: one
// that uses a thread's own values, its local arrays or its warp, or whose iterations update one element. Such a loop
// becomes a sequential one in each thread, over the iterations that the layout gives it, and reaches fragments through
// shared memory. All other loops are left to layout inference.

#include <algorithm>

#include "analysis/iterations.h"
#include "ir/annotations.h"
#include "ir/control.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "layout/owned_elements.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using analysis::accesses_of, analysis::is_own_function, analysis::iterations_interact;
using ir::Access, ir::Atomic, ir::IndexMap, ir::Parallel, ir::Var;

constexpr int64_t kMaxUnrolledIterations = 256;

/// The arguments of the layout's function in `loop`, or nothing if it does not govern that loop.
std::optional<std::vector<Expr>> indices_in(const Parallel& loop, const ir::AnnotateThreads& layout) {
  if (!layout.fragment) return is_own_function(layout.indices[0], loop) ? std::optional(layout.indices) : std::nullopt;
  for (const Access& access : accesses_of(loop)) {
    if (access.region.buffer == layout.fragment) return access.region.origin;
  }
  return std::nullopt;
}

class Assignment {
 public:
  Assignment(const ir::Kernel& kernel, const ir::AnnotateThreads& layout)
      : kernel_(kernel), layout_(layout), map_(layout.function.map()) {
    for (const Var& index : kernel.thread_index) thread_values_.insert(index->serial);
    // A loop can carry a thread's own value back to an earlier statement.
    for (size_t known = 0; known != thread_values_.size();) {
      known = thread_values_.size();
      find_thread_values(kernel.body, false);
    }
    walk(kernel.body, [&](const Stmt& stmt) {
      for (const Buffer& buffer : locals_of(stmt)) ++local_uses_[buffer];
    });
  }

  Block run(const Block& block, bool in_thread_range) const {
    Block result;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<Parallel>();
      const auto indices = loop != nullptr ? indices_in(*loop, layout_) : std::nullopt;
      const auto is_fixed = [&](const Expr& index) { return is_own_function(index, *loop); };
      if (indices &&
          (observes_threads(*loop) || (std::ranges::all_of(*indices, is_fixed) && iterations_interact(*loop)))) {
        append(result, per_thread(stmt.location(), *loop, *indices, in_thread_range));
        continue;
      }
      const bool narrows = in_thread_range || (stmt.is<ir::If>() && depends_on_thread(stmt));
      result.push_back(map_blocks(stmt, [&](const Block& nested) { return run(nested, narrows); }));
    }
    return result;
  }

 private:
  static std::set<Buffer> locals_of(const Stmt& stmt) {
    std::set<Buffer> locals;
    for (const Buffer& buffer : ir::buffers_of({without_blocks(stmt)})) {
      if (buffer->scope == Scope::Local && !buffer->shape.empty()) locals.insert(storage_of(buffer));
    }
    return locals;
  }

  void find_thread_values(const Block& block, bool diverged) {
    for (const Stmt& stmt : block) {
      const bool is_own = depends_on_thread(stmt) || stmt.is<Atomic>() || stmt.is<ir::WarpExchange>();
      for (const Var& var : is_own ? bindings_of(stmt) : std::vector<Var>()) thread_values_.insert(var->serial);
      ir::Effects effects;
      stmt.declare_effects(effects);
      for (const Access& access : effects.accesses) {
        const Buffer& storage = storage_of(access.region.buffer);
        if (storage->scope == Scope::Local && (is_own || diverged)) thread_values_.insert(storage->serial);
      }
      for_each_block(stmt, [&](const Block& nested) { find_thread_values(nested, diverged || is_own); });
    }
  }

  bool depends_on_thread(const Stmt& stmt) const {
    const auto is_own = [&](const Expr& part) {
      if (part->buffer) return thread_values_.contains(storage_of(part->buffer)->serial);
      return part->var && thread_values_.contains(part->var->serial);
    };
    bool depends = false;
    for_each_expr(stmt, [&](const Expr& root) { depends = depends || contains(root, is_own); });
    return depends;
  }

  bool observes_threads(const Parallel& loop) const {
    if (contains(loop.body, [&](const Stmt& stmt) { return depends_on_thread(stmt) || stmt.is<ir::WarpExchange>(); })) {
      return true;
    }
    std::map<Buffer, int> uses_inside;
    walk(loop.body, [&](const Stmt& stmt) {
      for (const Buffer& buffer : locals_of(stmt)) ++uses_inside[buffer];
    });
    const ir::Effects effects = effects_of(loop.body);
    return std::ranges::any_of(uses_inside, [&](const auto& entry) {
      return effects.writes(entry.first) && entry.second < local_uses_.at(entry.first);
    });
  }

  Block per_thread(const Location& at, const Parallel& loop, std::vector<Expr> indices, bool in_thread_range) const {
    IndexMap iterations{loop.vars, loop.extents, {}};
    indices.emplace_back(iterations.inputs.emplace_back(ir::make_var("replica")));
    iterations.shape.push_back(map_.shape.back());
    const Expr owner = map_.apply(indices)[0];
    const std::vector<int64_t> owners = checked_owners(at, iterations, owner);
    const int64_t threads = *std::max_element(owners.begin(), owners.end()) + 1;

    const Expr flat = kernel_.flat_thread_index();
    const Expr thread = in_thread_range ? flat % threads : flat;
    const Var step = ir::make_var("step");
    const Expr own = layout::owned_element(owners, threads, thread, step);
    const std::vector<Expr> coordinates = ir::scalar::unflatten(own ? own : Expr(step), iterations.shape);
    Block body;
    for (size_t i = 0; i < coordinates.size(); ++i)
      body.emplace_back(at, ir::Let{iterations.inputs[i], coordinates[i]});
    const Block work = is_int(map_.shape.back(), 1) ? loop.body : written_once(loop.body, iterations.inputs.back());
    body.emplace_back(at, ir::If{own ? thread < threads : equals(owner, thread), work, {}});
    const int64_t steps = std::ssize(owners) / (own ? threads : 1);
    const ir::LoopKind kind = own && steps <= kMaxUnrolledIterations ? ir::LoopKind::Unrolled : ir::LoopKind::Serial;
    return through_shared_memory(Stmt(at, ir::For{step, steps, body, kind}));
  }

  std::vector<int64_t> checked_owners(const Location& at, const IndexMap& iterations, const Expr& owner) const {
    const auto is_foreign = [&](const Expr& part) {
      const std::vector<Var>& inputs = iterations.inputs;
      return part->buffer || (part->var && std::ranges::find(inputs, part->var) == inputs.end());
    };
    if (!analysis::can_enumerate(iterations.shape) || contains(owner, is_foreign)) {
      throw CompileError(at,
                         "this loop depends on its threads, so its T.Fragment needs constant extents and indices "
                         "that are functions of the loop's own variables");
    }
    std::vector<int64_t> owners = iterations.tabulate(owner);
    const auto [lowest, highest] = std::minmax_element(owners.begin(), owners.end());
    if (*lowest < 0 || *highest >= kernel_.thread_count()) {
      throw CompileError(at, "the T.Fragment gives an iteration to thread {}, but the block has {}",
                         *lowest < 0 ? *lowest : *highest, kernel_.thread_count());
    }
    return owners;
  }

  static Block written_once(const Block& body, const Var& replica) {
    return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (stmt.is<Atomic>() && stmt.as<Atomic>()->result) {
        throw CompileError(stmt.location(), "an atomic cannot return a value in a loop with a replicated T.Fragment");
      }
      const bool is_shared =
          stmt.is<Atomic>() || (stmt.is<ir::Store>() && stmt.as<ir::Store>()->buffer->scope != Scope::Local);
      return is_shared ? std::optional(Block{Stmt(stmt.location(), ir::If{equals(replica, 0), {stmt}, {}})})
                       : std::nullopt;
    });
  }

  static Block through_shared_memory(const Stmt& loop) {
    const ir::Effects effects = effects_of(loop);
    std::map<Buffer, Buffer> stand_ins;
    Block before;
    Block after;
    for (const Buffer& buffer : ir::buffers_of({loop})) {
      if (buffer->scope != Scope::Fragment) continue;
      const Buffer shared = ir::make_on_chip_buffer(buffer->name + "_shared", buffer->dtype, Scope::Shared,
                                                    constants_of(buffer->shape), buffer->declared_at);
      stand_ins[buffer] = shared;
      before.emplace_back(loop.location(), ir::Copy{Region::whole(buffer), Region::whole(shared)});
      if (effects.writes(buffer))
        after.emplace_back(loop.location(), ir::Copy{Region::whole(shared), Region::whole(buffer)});
    }
    append(before, replace_buffers({loop}, stand_ins));
    append(before, after);
    return before;
  }

  const ir::Kernel& kernel_;
  const ir::AnnotateThreads& layout_;
  IndexMap map_;
  std::set<uint64_t> thread_values_;  // The serials of the variables and local buffers that differ among threads.
  std::map<Buffer, int> local_uses_;  // How many statements mention each local array.
};

}  // namespace

void apply_thread_layouts(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  for (const Stmt& stmt : ir::extract<ir::AnnotateThreads>(body))
    body = Assignment(unit.kernel, *stmt.as<ir::AnnotateThreads>()).run(body, false);
}

}  // namespace tileweave::passes
