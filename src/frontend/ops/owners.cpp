#include "frontend/ops/owners.h"

#include <algorithm>
#include <unordered_map>

#include "ir/integers.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::ir {
namespace {

constexpr int64_t kMaxIterations = int64_t{1} << 20;
constexpr int64_t kMaxUnrolledIterations = 256;

/// `values[x]` as a sum of scaled digits of `x`, or an empty handle if it is none. `values[0]` is zero.
Expr fit_digits(const std::vector<int64_t>& values, const Expr& x) {
  const int64_t count = std::ssize(values);
  Expr sum = 0;
  for (int64_t stride = 1; stride < count;) {
    int64_t radix = 2;
    while (stride * radix < count && values[stride * radix] == values[stride] * radix) ++radix;
    for (int64_t i = stride; i < std::min(stride * radix, count); ++i) {
      if (values[i] != values[i % stride] + i / stride * values[stride]) return {};
    }
    sum = sum + x / stride % radix * values[stride];
    stride *= radix;
  }
  return sum;
}

/// The flat number of the `step`th iteration that `thread` owns, if the owners are regular enough for a formula.
Expr invert(const std::vector<int64_t>& owners, int64_t threads, const Expr& thread, const Expr& step) {
  std::vector<std::vector<int64_t>> owned(threads);
  for (int64_t i = 0; i < std::ssize(owners); ++i) owned[owners[i]].push_back(i);
  if (owned[0].empty() || owned[0][0] != 0) return {};
  std::vector<int64_t> firsts;
  for (const std::vector<int64_t>& each : owned) {
    const auto is_shifted = [&](int64_t own, int64_t of_first) { return own == of_first + each[0]; };
    if (!std::equal(each.begin(), each.end(), owned[0].begin(), owned[0].end(), is_shifted)) return {};
    firsts.push_back(each[0]);
  }
  const Expr first = fit_digits(firsts, thread);
  const Expr offset = fit_digits(owned[0], step);
  return first && offset ? first + offset : Expr();
}

/// The accesses of `loop` to memory and fragments, with subscripts in its own variables rather than names for them.
std::vector<Access> accesses_of(const Parallel& loop) {
  Substitution names;
  walk(loop.body, [&](const Stmt& stmt) {
    const auto* let = stmt.as<Let>();
    if (let != nullptr && let->var->type.is_int() && !has_load(let->value))
      names[let->var] = scalar::limited(substitute(let->value, names));
  });
  std::vector<Access> accesses = effects_of(loop.body).accesses;
  std::erase_if(accesses, [](const Access& access) { return access.region.buffer->scope == Scope::Local; });
  for (Access& access : accesses) {
    for (Expr& index : access.region.origin) index = substitute(index, names);
  }
  return accesses;
}

/// Whether `index` is plain arithmetic on the variables of `loop`.
bool is_own_function(const Expr& index, const Parallel& loop) {
  return !contains(index, [&](const Expr& part) {
    if (part->var) return std::ranges::find(loop.vars, part->var) == loop.vars.end();
    if (part->args.size() == 2 && !part->buffer) return !compute(part->op, 1, as_int(part->args[1]).value_or(1));
    return !as_int(part) && part->op != Op::Cast;
  });
}

/// A number for the element that each iteration reaches, if that can be worked out.
std::optional<std::vector<uint64_t>> elements_reached(const Parallel& loop, const Region& element) {
  const IndexMap iterations{loop.vars, loop.extents, {}};
  std::vector<uint64_t> elements(product(constants_of(loop.extents)));
  for (const Expr& index : element.origin) {
    // What the iterations share moves them all alike.
    const Expr own = transform(index, [&](const Expr& part) {
      return part->var && !is_own_function(part, loop) ? int_constant(part->type, 1) : part;
    });
    if (!is_own_function(own, loop)) return std::nullopt;
    const std::vector<int64_t> values = iterations.tabulate(own);
    for (size_t i = 0; i < values.size(); ++i)
      elements[i] = elements[i] * kMaxIterations + static_cast<uint64_t>(values[i]);
  }
  return elements;
}

/// Whether one iteration reads an element that another stores, which is in order only if one thread runs both.
bool iterations_interact(const Parallel& loop) {
  double count = 1;
  for (const Expr& extent : loop.extents) count *= static_cast<double>(as_int(extent).value_or(0));
  if (count < 1 || count > kMaxIterations) return false;
  const std::vector<Access> accesses = accesses_of(loop);
  for (const Access& store : accesses) {
    for (const Access& load : accesses) {
      if (store.kind != Access::Kind::Write || load.kind != Access::Kind::Read ||
          load.region.buffer != store.region.buffer)
        continue;
      const auto stored = elements_reached(loop, store.region);
      const auto loaded = elements_reached(loop, load.region);
      if (!stored || !loaded) continue;
      std::unordered_map<uint64_t, size_t> writers;
      for (size_t i = 0; i < stored->size(); ++i) writers[(*stored)[i]] = i;
      for (size_t i = 0; i < loaded->size(); ++i) {
        if (const auto writer = writers.find((*loaded)[i]); writer != writers.end() && writer->second != i) return true;
      }
    }
  }
  return false;
}

/// Gives the indices into the map for a loop, or nothing if the map does not govern that loop.
using Subject = std::function<std::optional<std::vector<Expr>>(const Parallel&)>;

class Assignment {
 public:
  Assignment(const Kernel& kernel, IndexMap map, Subject subject)
      : kernel_(kernel), map_(std::move(map)), subject_(std::move(subject)) {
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
      const auto indices = loop != nullptr ? subject_(*loop) : std::nullopt;
      const auto is_fixed = [&](const Expr& index) { return is_own_function(index, *loop); };
      if (indices &&
          (observes_threads(*loop) || (std::ranges::all_of(*indices, is_fixed) && iterations_interact(*loop)))) {
        append(result, per_thread(stmt.location(), *loop, *indices, in_thread_range));
        continue;
      }
      const bool narrows = in_thread_range || (stmt.is<If>() && depends_on_thread(stmt));
      result.push_back(map_blocks(stmt, [&](const Block& nested) { return run(nested, narrows); }));
    }
    return result;
  }

 private:
  static std::set<Buffer> locals_of(const Stmt& stmt) {
    std::set<Buffer> locals;
    for (const Buffer& buffer : buffers_of({without_blocks(stmt)})) {
      if (buffer->scope == Scope::Local && !buffer->shape.empty()) locals.insert(storage_of(buffer));
    }
    return locals;
  }

  void find_thread_values(const Block& block, bool diverged) {
    for (const Stmt& stmt : block) {
      const bool is_own = depends_on_thread(stmt) || stmt.is<Atomic>() || stmt.is<WarpExchange>();
      for (const Var& var : is_own ? bindings_of(stmt) : std::vector<Var>()) thread_values_.insert(var->serial);
      Effects effects;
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
    if (contains(loop.body, [&](const Stmt& stmt) { return depends_on_thread(stmt) || stmt.is<WarpExchange>(); })) {
      return true;
    }
    std::map<Buffer, int> uses_inside;
    walk(loop.body, [&](const Stmt& stmt) {
      for (const Buffer& buffer : locals_of(stmt)) ++uses_inside[buffer];
    });
    const Effects effects = effects_of(loop.body);
    return std::any_of(uses_inside.begin(), uses_inside.end(), [&](const auto& entry) {
      return effects.writes(entry.first) && entry.second < local_uses_.at(entry.first);
    });
  }

  Block per_thread(const Location& at, const Parallel& loop, std::vector<Expr> indices, bool in_thread_range) const {
    IndexMap iterations{loop.vars, loop.extents, {}};
    indices.emplace_back(iterations.inputs.emplace_back(make_var("replica")));
    iterations.shape.push_back(map_.shape.back());
    const Expr owner = map_.apply(indices)[0];
    const std::vector<int64_t> owners = checked_owners(at, iterations, owner);
    const int64_t threads = *std::max_element(owners.begin(), owners.end()) + 1;

    const auto& [x, y, z] = kernel_.thread_index;
    const Expr flat = (z * kernel_.threads[1] + y) * kernel_.threads[0] + x;
    const Expr thread = in_thread_range ? flat % threads : flat;
    const Var step = make_var("step");
    const Expr own = invert(owners, threads, thread, step);
    const std::vector<Expr> coordinates = scalar::unflatten(own ? own : Expr(step), iterations.shape);
    Block body;
    for (size_t i = 0; i < coordinates.size(); ++i) body.emplace_back(at, Let{iterations.inputs[i], coordinates[i]});
    const Block work = is_int(map_.shape.back(), 1) ? loop.body : written_once(loop.body, iterations.inputs.back());
    body.emplace_back(at, If{own ? thread < threads : equals(owner, thread), work, {}});
    const int64_t steps = std::ssize(owners) / (own ? threads : 1);
    const LoopKind kind = own && steps <= kMaxUnrolledIterations ? LoopKind::Unrolled : LoopKind::Serial;
    return through_shared_memory(Stmt(at, For{step, steps, body, kind}));
  }

  std::vector<int64_t> checked_owners(const Location& at, const IndexMap& iterations, const Expr& owner) const {
    double count = 1;
    for (const Expr& extent : iterations.shape) count *= static_cast<double>(as_int(extent).value_or(0));
    const auto is_foreign = [&](const Expr& part) {
      const std::vector<Var>& inputs = iterations.inputs;
      return part->buffer || (part->var && std::find(inputs.begin(), inputs.end(), part->var) == inputs.end());
    };
    if (count < 1 || count > kMaxIterations || contains(owner, is_foreign)) {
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
      const bool is_shared = stmt.is<Atomic>() || (stmt.is<Store>() && stmt.as<Store>()->buffer->scope != Scope::Local);
      return is_shared ? std::optional(Block{Stmt(stmt.location(), If{equals(replica, 0), {stmt}, {}})}) : std::nullopt;
    });
  }

  static Block through_shared_memory(const Stmt& loop) {
    const Effects effects = effects_of(loop);
    std::map<Buffer, Buffer> stand_ins;
    Block before;
    Block after;
    for (const Buffer& buffer : buffers_of({loop})) {
      if (buffer->scope != Scope::Fragment) continue;
      const Buffer shared = make_on_chip_buffer(buffer->name + "_shared", buffer->dtype, Scope::Shared,
                                                constants_of(buffer->shape), buffer->declared_at);
      stand_ins[buffer] = shared;
      before.emplace_back(loop.location(), Copy{Region::whole(buffer), Region::whole(shared)});
      if (effects.writes(buffer))
        after.emplace_back(loop.location(), Copy{Region::whole(shared), Region::whole(buffer)});
    }
    append(before, replace_buffers({loop}, stand_ins));
    append(before, after);
    return before;
  }

  const Kernel& kernel_;
  IndexMap map_;
  Subject subject_;
  std::set<uint64_t> thread_values_;  // The serials of the variables and local buffers that differ among threads.
  std::map<Buffer, int> local_uses_;  // How many statements mention each local array.
};

void assign_at_kernel_end(Builder& b, const IndexMap& map, size_t rank, Subject subject) {
  if (map.outputs.size() != 1 || map.shape.size() != rank + 1) {
    throw b.error("the T.Fragment takes {} indices to {} results, but here it must take {} to one thread",
                  map.shape.size() - 1, map.outputs.size(), rank);
  }
  b.expand_at_kernel_end({}, [map, subject = std::move(subject)](Kernel& kernel) {
    kernel.body = Assignment(kernel, map, subject).run(kernel.body, false);
  });
}

}  // namespace

void set_fragment_layout(Builder& b, const Buffer& fragment, const IndexMap& map) {
  b.current_kernel("T.annotate_layout");
  if (fragment->scope != Scope::Fragment) {
    throw b.error("`{}` is {}, so a T.Fragment cannot describe it", fragment->name, fragment->scope);
  }
  const std::vector<Expr> shape(map.shape.begin(), map.shape.end() - 1);
  if (!equal(shape, fragment->shape)) {
    throw b.error("the layout is for shape ({}), but `{}` has ({})", join(shape), fragment->name,
                  join(fragment->shape));
  }
  const auto subject = [fragment](const Parallel& loop) -> std::optional<std::vector<Expr>> {
    for (const Access& access : accesses_of(loop)) {
      if (access.region.buffer == fragment) return access.region.origin;
    }
    return std::nullopt;
  };
  assign_at_kernel_end(b, map, shape.size(), subject);
}

void set_loop_layout(Builder& b, const std::vector<Expr>& indices, const IndexMap& map) {
  const auto subject = [indices](const Parallel& loop) {
    const bool is_it = std::find(loop.vars.begin(), loop.vars.end(), indices[0]->var) != loop.vars.end();
    return is_it ? std::optional(indices) : std::nullopt;
  };
  assign_at_kernel_end(b, map, indices.size(), subject);
}

}  // namespace tileweave::ir
