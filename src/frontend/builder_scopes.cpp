#include <algorithm>
#include <set>
#include <utility>

#include "frontend/builder.h"
#include "frontend/negative_indices.h"
#include "frontend/trip_count.h"
#include "ir/promotion.h"
#include "ir/reducer_ops.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "ir/verifier.h"
#include "ir/visit.h"

namespace tileweave::frontend {
namespace {

/// Fuses directly nested parallel loops. Only annotations, and lets that each iteration may repeat, can come between.
Parallel fused(Parallel outer) {
  const auto* inner = outer.body.empty() ? nullptr : outer.body.back().as<Parallel>();
  if (inner == nullptr) return outer;
  Block lets(outer.body.begin(), outer.body.end() - 1);
  std::vector<Var> bound = outer.vars;
  for (const Stmt& stmt : lets) {
    if (is_annotation(stmt)) continue;
    if (!stmt.is<Let>()) return outer;
    bound.push_back(stmt.as<Let>()->var);
  }
  for (const Expr& extent : inner->extents) {
    if (std::ranges::any_of(bound, [&](const Var& var) { return uses(extent, var); })) return outer;
  }
  const Effects inner_effects = effects_of(inner->body);
  for (const Access& access : effects_of(lets).accesses) {
    if (inner_effects.writes(access.region.buffer)) return outer;
  }
  outer.vars.insert(outer.vars.end(), inner->vars.begin(), inner->vars.end());
  outer.extents.insert(outer.extents.end(), inner->extents.begin(), inner->extents.end());
  outer.vector_width = std::max(outer.vector_width, inner->vector_width);
  append(lets, inner->body);
  outer.body = std::move(lets);
  return outer;
}

/// Whether two accesses of a loop with `iterations` iterations can overlap only within one iteration, if either steps
/// along its last axis.
bool stay_apart(const LinearFacts& facts, const Region& a, const Region& b, int64_t iterations) {
  if (a.buffer != b.buffer) return storage_of(a.buffer) != storage_of(b.buffer);
  for (size_t axis = 0; axis < a.origin.size(); ++axis) {
    const std::optional<int64_t> gap = as_int(facts.difference(a.origin[axis], b.origin[axis]));
    if (!gap) continue;
    if (axis + 1 < a.origin.size() ? *gap != 0 : *gap == 0 || *gap >= iterations || *gap <= -iterations) return true;
  }
  return a.origin.empty();
}

/// Whether the loop means the same with its loads from memory before its iterations, and its stores after them.
bool can_use_vectors(const LinearFacts& facts, const Block& body, int64_t iterations) {
  const std::vector<Access> accesses = effects_of(body).accesses;
  return std::ranges::all_of(accesses, [&](const Access& write) {
    const Scope scope = write.region.buffer->scope;
    if (!write.writes() || (scope != Scope::Global && scope != Scope::Shared)) return true;
    return std::ranges::all_of(accesses, [&](const Access& other) {
      return &other == &write || stay_apart(facts, write.region, other.region, iterations);
    });
  });
}

Block conditional(const Location& at, const Expr& condition, Block then, Block otherwise) {
  if (as_int(condition)) return condition->int_value != 0 ? then : otherwise;
  if (then.empty() && otherwise.empty()) return {};
  return {Stmt(at, If{condition, std::move(then), std::move(otherwise)})};
}

}  // namespace

Builder::OpenScope& Builder::open(OpenScope::Kind kind, std::function<Block(const Location&, Block)> close) {
  if (depth() >= kMaxNesting) throw error("branches and loops nest more than {} deep", kMaxNesting);
  facts_.forget_memory();
  const int64_t unrolled_iterations = scopes_.empty() ? 1 : scopes_.back().unrolled_iterations;
  return scopes_.emplace_back(
      OpenScope{.kind = kind, .at = at_, .close = std::move(close), .unrolled_iterations = unrolled_iterations});
}

Builder::OpenScope Builder::pop() {
  if (scopes_.empty()) throw error("there is no open scope to close");
  OpenScope scope = std::move(scopes_.back());
  scopes_.pop_back();
  if (scope.condition) facts_.leave_branch();
  facts_.forget_memory();
  return scope;
}

void Builder::end() {
  OpenScope scope = pop();
  if (!scope.close) throw error("a scope that was opened in an expression must close there");
  const Block statements = scope.close(scope.at, std::move(scope.body));
  for (const Stmt& stmt : scope.kind == OpenScope::Kind::Scale ? Block() : statements)
    scale_rules_.check(stmt, scales_);
  if (!statements.empty()) append(scopes_.back().body, statements);
}

void Builder::end_to(int depth) {
  while (this->depth() > depth) end();
}

bool Builder::in_parallel() const {
  return std::ranges::any_of(scopes_, [](const OpenScope& scope) { return scope.kind == OpenScope::Kind::Parallel; });
}

bool Builder::may_differ_among_threads(const Indices& values) const {
  if (!kernel_) return false;
  std::set<Var> differing(kernel_->thread_index.begin(), kernel_->thread_index.end());
  const auto differs = [&](const Expr& value) {
    return contains(value, [&](const Expr& part) {
      return (part->var && differing.contains(part->var)) || (part->buffer && part->buffer->scope == Scope::Local);
    });
  };
  for (const OpenScope& scope : scopes_) {
    if (scope.kind == OpenScope::Kind::Parallel || (scope.condition && differs(scope.condition))) return true;
    for (const Stmt& stmt : scope.body) {
      if (stmt.is<Let>() && !differs(stmt.as<Let>()->value)) continue;
      for (const Var& var : bindings_of(stmt)) differing.insert(var);
    }
  }
  return std::ranges::any_of(values, differs);
}

Builder::Indices Builder::begin_kernel(const Indices& grid, const std::vector<int>& threads) {
  if (in_kernel()) throw error("T.Kernel cannot be nested").note(kernel_->at, "the outer kernel is here");
  if (grid.size() > 3) throw error("a grid has at most 3 extents, not {}", grid.size());
  if (threads.size() > 3) throw error("`threads` has at most 3 extents, not {}", threads.size());
  const Indices extents = sizes(grid, "a grid extent");
  const Expr launched = launch_condition();
  open(OpenScope::Kind::Kernel, [this](const Location&, Block body) { return close_kernel(std::move(body)); });

  Kernel& kernel = kernel_.emplace(hints_);
  kernel.at = at_;
  std::copy(extents.begin(), extents.end(), kernel.grid.begin());
  std::copy(threads.begin(), threads.end(), kernel.threads.begin());
  verify_block_size(kernel);
  Indices block;
  for (size_t axis = 0; axis < 3; ++axis) {
    const std::string letter(1, "xyz"[axis]);
    kernel.block_index[axis] = fresh(kInt32, "b" + letter);
    kernel.thread_index[axis] = fresh(kInt32, "t" + letter);
    facts_.count_hardware(kernel.block_index[axis], kernel.grid[axis]);
    facts_.count_hardware(kernel.thread_index[axis], kernel.threads[axis]);
    if (axis < std::max<size_t>(grid.size(), 1)) block.emplace_back(kernel.block_index[axis]);
  }
  kernel.grid[0] = select(launched, kernel.grid[0], 0);
  for (const Parameter& parameter : function_.parameters) {
    for (const Expr& size : parameter.tensor ? parameter.tensor->shape : Indices()) {
      if (size->var) facts_.note_size(size->var);
    }
  }
  scopes_.back().body = preamble_;
  return block;
}

void Builder::begin_shapeless_kernel() {
  begin_kernel({1}, {1});
  is_shapeless_ = true;
}

void Builder::offer_extent(bool of_threads, int axis, const Expr& extent) {
  Kernel& kernel = current_kernel("T.thread_binding");
  if (of_threads && (axis > 0 || is_shapeless_) && kernel.threads[axis] == 1 && as_int(extent) > 0 &&
      extent->type == kInt32) {
    kernel.threads[axis] = static_cast<int>(extent->int_value);
    verify_block_size(kernel);
    facts_.count_hardware(kernel.thread_index[axis], extent);
  }
  const Expr at_launch = inlined_for_launch(extent);
  if (!of_threads && is_shapeless_ && is_int(kernel.grid[axis], 1) && at_launch) {
    kernel.grid[axis] = sizes({at_launch}, "a grid extent")[0];
    facts_.count_hardware(kernel.block_index[axis], extent);
  }
}

void Builder::ignore_schedule(WrittenSchedule::Roles roles) {
  current_kernel("T.annotate_ws_schedule");
  written_schedule_.at = at_;
  written_schedule_.roles = std::move(roles);
}

void Builder::name_since(size_t first, const std::string& name) {
  const Block& body = scopes_.back().body;
  for (size_t i = first; i < body.size(); ++i) written_schedule_.names.emplace_back(body[i], name);
}

Block Builder::close_kernel(Block body) {
  kernel_->body = std::move(body);
  verify_reducers(kernel_->body);
  std::exchange(written_schedule_, {}).check(*kernel_);
  const auto does_nothing = [](const Stmt& stmt) { return stmt.is<Let>() || stmt.is<Assume>() || is_annotation(stmt); };
  if (kernel_ranks_ == 0 || !has_launched_ || !std::ranges::all_of(kernel_->body, does_nothing))
    function_.kernels.push_back(std::move(*kernel_));
  scale_rules_.end_kernel();
  kernel_ranks_ = 0;
  kernel_.reset();
  kernel_values_.clear();
  may_have_returned_ = is_shapeless_ = has_launched_ = false;
  return {};
}

void Builder::begin_if(const Expr& condition) {
  const Expr test = readable(scalar::condition(condition));
  if (test->type.lanes != 1) throw error("the condition `{}` is a vector", condition);
  const auto close = [test](const Location& at, Block body) { return conditional(at, test, std::move(body), {}); };
  open(OpenScope::Kind::Then, close).condition = test;
  facts_.enter_branch(test);
}

void Builder::begin_else() {
  if (scopes_.empty() || scopes_.back().kind != OpenScope::Kind::Then) throw error("this `else` has no `if`");
  OpenScope& scope = scopes_.back();
  scope.close = [test = scope.condition, then = std::exchange(scope.body, {})](const Location& at, Block body) {
    return conditional(at, test, then, std::move(body));
  };
  scope.kind = OpenScope::Kind::Else;
  scope.condition = logical_not(scope.condition);
  facts_.leave_branch();
  facts_.enter_branch(scope.condition);
  facts_.forget_memory();
}

Expr Builder::begin_loop(const LoopRange& range, const LoopHints& hints) {
  const Kernel& kernel = current_kernel("a loop with run-time bounds");
  LoopRange bounds{.start = sample(loop_bound(range.start, "the start of a loop")),
                   .stop = loop_bound(range.stop, "the end of a loop"),
                   .step = sample(loop_bound(range.step, "the step of a loop"))};
  if (is_int(bounds.step, 0)) throw error("the step of a loop cannot be zero");
  if (hints.stages < 0 || hints.unroll_factor < 0) throw error("a stage count or unroll factor cannot be negative");
  // The values of a loop that may descend depend on its end.
  if (as_int(bounds.step).value_or(-2) < -1) bounds.stop = sample(bounds.stop);
  if (!as_int(bounds.step)) {
    // A step that is the size of the grid is zero when no block runs.
    Expr is_valid = scalar::condition(bounds.step);
    for (const Expr& blocks : kernel.grid) is_valid = logical_or(is_valid, blocks < 1);
    require(is_valid, "the step of a loop cannot be zero");
  }
  const Expr extent = trip_count(facts_, bounds);
  const Var var = fresh(extent->type, "i");
  LoopKind kind = hints.kind == LoopKind::Pipelined && hints.stages == 0 ? LoopKind::Serial : hints.kind;
  const bool unrolls = (kind == LoopKind::Unrolled && hints.unroll_factor == 0) || kind == LoopKind::Vectorized;
  int64_t copies = unrolls ? std::max<int64_t>(as_int(extent).value_or(1), 1) : 1;
  if (copies > kMaxUnrolledIterations / scopes_.back().unrolled_iterations) {
    if (kind == LoopKind::Unrolled) {
      throw error("this loop would be unrolled more than {} times in all", kMaxUnrolledIterations)
          .help("use T.serial, or give an unroll_factor");
    }
    // Vectorising is only a hint.
    kind = LoopKind::Serial;
    copies = 1;
  }
  OpenScope& scope = open(OpenScope::Kind::Loop, [=, this](const Location& at, Block body) mutable {
    if (kind == LoopKind::Vectorized && copies > 1 && !can_use_vectors(facts_, body, copies)) kind = LoopKind::Unrolled;
    return Block{Stmt(at, For{var, extent, std::move(body), kind, hints.stages, hints.unroll_factor})};
  });
  scope.unrolled_iterations *= copies;
  scope.repetitions = extent;
  facts_.count(var, extent);
  return let("", value_in_iteration(facts_, bounds, var));
}

Builder::Indices Builder::begin_parallel(const Indices& extents, int vector_width) {
  current_kernel("T.Parallel");
  if (extents.empty()) throw error("T.Parallel needs at least one extent");
  if (vector_width < 0) throw error("coalesced_width cannot be negative");
  Parallel loop{.vector_width = vector_width};
  for (const Expr& given : extents) {
    const Expr extent = trip_count(facts_, {.stop = sample(scalar::index(given, "the extent of a loop"))});
    loop.extents.push_back(extent);
    loop.vars.push_back(fresh(extent->type, std::string(1, "ijkl"[loop.vars.size() % 4])));
    facts_.count(loop.vars.back(), extent);
  }
  open(OpenScope::Kind::Parallel, [loop](const Location& at, Block body) mutable {
    loop.body = std::move(body);
    return Block{Stmt(at, fused(std::move(loop)))};
  });
  return {loop.vars.begin(), loop.vars.end()};
}

void Builder::begin_while(const Expr& condition, Block test) {
  current_kernel("a `while` loop");
  Expr holds = scalar::condition(condition);
  if (!test.empty()) {
    test.emplace_back(at_, If{logical_not(holds), {Stmt(at_, Jump{Jump::Kind::Break})}, {}});
    holds = bool_constant(true);
  }
  const auto close = [holds](const Location& at, Block body) {
    const auto leaves = [](const Stmt& stmt) {
      return stmt.is<Jump>() && stmt.as<Jump>()->kind != Jump::Kind::Continue;
    };
    if (!is_int(holds, 0) && !has_load(holds) && !contains(body, leaves)) {
      throw CompileError(at, "this loop would never end: nothing in it can change `{}`", holds)
          .help("keep the loop's state in a variable from T.alloc_var");
    }
    return Block{Stmt(at, While{holds, std::move(body)})};
  };
  OpenScope& scope = open(OpenScope::Kind::Loop, close);
  scope.body = std::move(test);
  scope.repetitions = std::move(holds);
}

void Builder::begin_aside() { open(OpenScope::Kind::Aside, nullptr); }

Block Builder::end_aside() {
  if (scopes_.empty() || scopes_.back().kind != OpenScope::Kind::Aside) {
    throw error("a scope that was opened in an expression must close there");
  }
  return pop().body;
}

std::optional<size_t> Builder::position() const {
  return kernel_ ? std::optional(scopes_.back().body.size()) : std::nullopt;
}

void Builder::replace_since(size_t first, const Buffer& from, const Buffer& to) {
  Block& body = scopes_.back().body;
  const auto start = body.begin() + static_cast<ptrdiff_t>(std::min(first, body.size()));
  std::ranges::copy(replace_buffers({start, body.end()}, {{from, to}}), start);
}

Expr Builder::choose(const Expr& condition, Arm then, Arm otherwise) {
  const bool has_value = then.value && otherwise.value;
  if (has_value && then.statements.empty() && otherwise.statements.empty()) {
    return select_with_wrapping(facts_, condition, then.value, otherwise.value);
  }
  Buffer result;
  if (has_value) {
    result = variable(scalar::result_type(Op::Select, then.value, otherwise.value), {}, "chosen");
    for (Arm* arm : {&then, &otherwise}) {
      arm->statements.emplace_back(at_, Store{result, {}, scalar::convert(result->dtype, arm->value)});
    }
  }
  emit(If{scalar::condition(condition), std::move(then.statements), std::move(otherwise.statements)});
  return has_value ? load(result, {}) : Expr();
}

void Builder::kernel(const Indices& grid, int threads, const std::function<void(const Indices&)>& body) {
  body(begin_kernel(grid, {threads}));
  end();
}

void Builder::branch(const Expr& condition, const std::function<void()>& then) {
  begin_if(condition);
  then();
  end();
}

void Builder::loop(const Expr& extent, const LoopHints& hints, const std::function<void(const Expr&)>& body) {
  body(begin_loop({.stop = extent}, hints));
  end();
}

void Builder::parallel(const Indices& extents, const std::function<void(const Indices&)>& body) {
  body(begin_parallel(extents));
  end();
}

}  // namespace tileweave::frontend
