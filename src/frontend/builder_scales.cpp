#include <algorithm>
#include <utility>

#include "frontend/builder.h"
#include "ir/annotations.h"
#include "ir/folding.h"
#include "ir/remote_ops.h"
#include "support/rank_table.h"

// What scales need to know of the open scopes, and do to them.
namespace tileweave::frontend {
namespace {

/// The statements of `body` that a later launch can repeat, if it lacks the variables in `lost`.
Block repeatable(const Block& body, std::set<Var> lost) {
  const auto is_lost = [&](const Var& var) { return lost.contains(var); };
  const auto reads_memory = [](const Expr& part) { return part->op == Op::Load && !reads_fixed_word(part); };
  Block kept;
  const auto keep = [&](const Stmt& stmt) {
    bool is_known = !mentions({stmt}, is_lost);
    for_each_expr(stmt, [&](const Expr& value) { is_known = is_known && !contains(value, reads_memory); });
    if (is_known) kept.push_back(stmt);
    return is_known;
  };
  for (const Stmt& stmt : body) {
    if ((stmt.is<Let>() || stmt.is<Assume>() || is_annotation(stmt)) && keep(stmt)) continue;
    lost.merge(bound_in({stmt}));
    for_each_block(stmt, [&](const Block& block) {
      walk(block, [&](const Stmt& nested) {
        if (nested.is<DeclarePart>() || nested.is<DeclarePrivate>()) keep(nested);
      });
    });
  }
  return kept;
}

/// Applies `change` wherever a dynamic size can stand.
void respell(Function& function, const std::function<Expr(const Expr&)>& change) {
  std::map<Buffer, Buffer> buffers;
  const std::function<Buffer(const Buffer&)> changed = [&](const Buffer& buffer) {
    if (is_rank_table(buffer)) return buffer;
    if (buffers.contains(buffer)) return buffers.at(buffer);
    BufferNode node = *respelled(buffer, change);
    if (node.view_of) node.view_of = changed(node.view_of);
    return buffers[buffer] = make_buffer(std::move(node));
  };
  for (Parameter& parameter : function.parameters) {
    if (parameter.tensor) parameter.tensor = changed(parameter.tensor);
  }
  std::ranges::transform(function.scratch, function.scratch.begin(), changed);
  std::ranges::transform(function.multicast, function.multicast.begin(), changed);
  for (Requirement& requirement : function.requirements) requirement.condition = change(requirement.condition);
  for (Kernel& kernel : function.kernels) {
    std::ranges::transform(kernel.grid, kernel.grid.begin(), change);
    for (const Buffer& buffer : buffers_of(kernel.body)) changed(buffer);
    for (auto* values : {&kernel.safe_values, &kernel.l2_hit_ratios}) {
      for (BufferValue& value : *values) value.buffer = changed(value.buffer);
    }
    kernel.body = transform(replace_buffers(kernel.body, buffers), change);
  }
}

}  // namespace

void Builder::begin_scale(OpenScale scale) {
  open(OpenScope::Kind::Scale, [this](const Location& at, Block body) {
    const OpenScale closed = scales_.back();
    scales_.pop_back();
    return closed.is_below_block() ? Block{Stmt(at, Scale{closed.units, closed.unit, std::move(body)})} : body;
  });
  scale.named_unit = fresh(kInt32, "unit");
  define(scale.named_unit, scale.unit);
  scales_.push_back(std::move(scale));
}

void Builder::note_owner(const Buffer& buffer) {
  if (scales_.empty() || !scales_.back().is_below_block() || buffer->scope == Scope::Local) return;
  scale_rules_.add(buffer, {.scale = scales_.back()});
  emit(DeclarePrivate{buffer, scales_.back().units.width});
}

std::vector<int> Builder::active_threads() const {
  const Kernel& kernel = kernel_.value();
  std::vector<int> active;
  for (int thread = 0; thread < kernel.thread_count(); ++thread) {
    Substitution known;
    for (int axis = 0, rest = thread; axis < 3; rest /= kernel.threads[axis++])
      known[kernel.thread_index[axis]] = rest % kernel.threads[axis];
    const auto gets_through = [&](const OpenScope& scope) {
      if (scope.condition && is_int(folded(substitute(scope.condition, known)), 0)) return false;
      for (const Stmt& stmt : scope.body) {
        const Expr value = stmt.is<Let>() ? folded(substitute(stmt.as<Let>()->value, known)) : Expr();
        if (value && as_int(value)) known[stmt.as<Let>()->var] = value;
      }
      return true;
    };
    if (std::ranges::all_of(scopes_, gets_through)) active.push_back(thread);
  }
  return active;
}

std::optional<Location> Builder::control_by_unit() const {
  if (is_int(scales_.back().count, 1)) return std::nullopt;
  std::set<Var> differing{scales_.back().named_unit};
  const auto differs = [&](const Var& var) { return differing.contains(var); };
  for (const OpenScope& scope : scopes_) {
    const Expr& control = scope.condition ? scope.condition : scope.repetitions;
    if (control && mentions(control, differs)) return scope.at;
    for (const Stmt& stmt : scope.body) {
      if (stmt.is<Let>() && mentions(stmt.as<Let>()->value, differs)) differing.insert(stmt.as<Let>()->var);
    }
  }
  return std::nullopt;
}

void Builder::set_ranks(int ranks) {
  current_kernel("`device`");
  if (ranks < 1 || ranks > rank_table::kMaxRanks)
    throw error("`device` is a number of ranks, from 1 to {}, not {}", rank_table::kMaxRanks, ranks);
  if (function_.ranks > 0 && function_.ranks != ranks)
    throw error("an earlier kernel of this function has device={}, so this one cannot have {}", function_.ranks, ranks);
  function_.ranks = kernel_ranks_ = ranks;
}

void Builder::between_launches(const std::function<void()>& launch) {
  if (scopes_.back().kind != OpenScope::Kind::Scale)
    throw error("every rank must get here, so this cannot be in a branch or loop of the device scale");
  if (may_have_returned_) {
    throw error("a thread may have returned by now, but the launch that follows would start it again")
        .help("put the code that it skips under an `if`");
  }
  const Location at = at_;
  const OpenScope scale = pop();
  OpenScope outer = pop();
  append(outer.body, scale.body);
  const Kernel kernel = kernel_.value();
  const Block kept = repeatable(outer.body, {});
  std::set<Var> indices(kernel.block_index.begin(), kernel.block_index.end());
  indices.insert(kernel.thread_index.begin(), kernel.thread_index.end());

  const auto saved = std::tuple(std::exchange(scales_, {}), kernel_values_, kernel_ranks_, preamble_);
  scale_rules_.end_launch(outer.body, kept, at);
  const ScaleRules rules = scale_rules_;
  has_launched_ = true;
  close_kernel(std::move(outer.body));
  scale_rules_ = rules;
  preamble_ = repeatable(kept, indices);
  launch();

  std::tie(scales_, kernel_values_, kernel_ranks_, preamble_) = saved;
  scale_rules_ = rules;
  has_launched_ = true;
  kernel_ = kernel;
  outer.body = kept;
  scopes_.push_back(std::move(outer));
  scopes_.push_back(scale);
  scopes_.back().body.clear();
}

Buffer Builder::cut_parameter(const Buffer& tensor, int axis) {
  if (const auto earlier = cut_parameters_.find(tensor); earlier != cut_parameters_.end()) {
    if (earlier->second.axis == axis) return earlier->second.part;
    throw error("each rank passes one part of `{}`, so it cannot be cut along two axes", tensor->name)
        .note(earlier->second.at, "it is also cut here");
  }
  BufferNode node{
      .name = tensor->name, .dtype = tensor->dtype, .shape = tensor->shape, .declared_at = tensor->declared_at};
  node.shape[axis] = node.shape[axis] / ranks();
  if (!equal(tensor->strides, make_buffer({.shape = tensor->shape})->strides)) node.strides = tensor->strides;
  return cut_parameters_.emplace(tensor, CutParameter{make_buffer(std::move(node)), axis, at_}).first->second.part;
}

void Builder::settle_cut_parameters() {
  Substitution sizes;
  for (Parameter& parameter : function_.parameters) {
    const auto cut = cut_parameters_.find(parameter.tensor);
    if (cut == cut_parameters_.end()) continue;
    const Buffer whole = std::exchange(parameter.tensor, cut->second.part);
    for (const Kernel& kernel : function_.kernels) {
      walk(kernel.body, [&](const Stmt& stmt) {
        const auto is_whole = [&](const Buffer& buffer) { return storage_of(buffer) == whole; };
        if (std::ranges::none_of(buffers_of({without_blocks(stmt)}), is_whole)) return;
        throw CompileError(stmt.location(), "a rank has only its part of `{}`, so it can use only that view",
                           whole->name)
            .note(cut->second.at, "it is cut here");
      });
    }
    // The launcher sees only the part, and works a dynamic size out from that.
    const Var size = whole->shape[cut->second.axis]->var;
    if (size && std::ranges::count(function_.parameters, size, &Parameter::scalar) == 0)
      sizes.emplace(size, Expr(make_var(size->name + "_per_rank", size->type)) * function_.ranks);
  }
  if (sizes.empty()) return;
  respell(function_, [&](const Expr& value) {
    return transform(substitute(value, sizes), [&](const Expr& part) {
      const auto is_share = [&](const auto& entry) { return equal(part, entry.second / function_.ranks); };
      const auto found = std::ranges::find_if(sizes, is_share);
      return found == sizes.end() || function_.ranks == 1 ? part : found->second->args[0];
    });
  });
}

}  // namespace tileweave::frontend
