#include "ir/verifier.h"

#include <algorithm>
#include <set>

#include "ir/control.h"
#include "ir/opaque_types.h"
#include "ir/remote_ops.h"
#include "ir/scale_ops.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"

namespace tileweave::ir {
namespace {

constexpr int kMaxThreads = 1024;

void verify_index(const Expr& index, const Location& at) {
  if (index->type == kInt32 || index->type == kInt64) return;
  throw CompileError(at, "`{}` is {}, but an index or extent must be an integer", index, index->type);
}

void verify_rank(const Buffer& buffer, size_t subscripts, const Location& at) {
  if (subscripts == buffer->shape.size()) return;
  throw CompileError(at, "`{}` has {} axes, but {} subscripts are given", buffer->name, buffer->rank(), subscripts);
}

void verify_condition(const Expr& condition, const Location& at) {
  if (condition->type == kBool) return;
  throw CompileError(at, "the condition `{}` is {}, not bool", condition, condition->type);
}

void verify_operand_types(const Expr& expr, const Location& at) {
  const bool is_select = expr->op == Op::Select;
  if (expr->op < Op::Add || expr->op > Op::Select) return;
  const Expr& last = expr->args.back();
  const Expr& first = expr->args[is_select ? 1 : 0];
  if (first->type != last->type) {
    throw CompileError(at, "the operands of `{}` are {} and {}", expr, first->type, last->type);
  }
}

/// The access to `lanes` lanes that starts at an element.
Region run_of(const Buffer& buffer, const std::vector<Expr>& indices, int lanes) {
  Region region = Region::element(buffer, indices);
  if (!region.extents.empty()) region.extents.back() = lanes / buffer->dtype.lanes;
  return region;
}

class Verifier final : public Fields {
 public:
  Verifier(const Function& function, bool binds_once) : binds_once_(binds_once) {
    at_ = function.at;
    for (const Parameter& parameter : function.parameters) declare(parameter);
    for (const Buffer& buffer : function.scratch) {
      at_ = buffer->declared_at;
      for (const Expr& extent : buffer->shape) launch_time(extent, "the shape of scratch memory");
      tensors_.insert(buffer);
    }
    for (const Requirement& requirement : function.requirements) {
      at_ = requirement.at;
      launch_time(requirement.condition, "a condition outside T.Kernel");
      verify_condition(requirement.condition, at_);
    }
  }

  void kernel(const Kernel& kernel, const std::vector<Var>& indices) {
    at_ = kernel.at;
    for (const Expr& extent : kernel.grid) {
      launch_time(extent, "the grid");
      verify_index(extent, at_);
    }
    verify_block_size(kernel);
    pending_ = indices;
    pending_.insert(pending_.end(), kernel.thread_index.begin(), kernel.thread_index.end());
    scope(kernel.body);
  }

 private:
  enum class Enclosing : uint8_t { Nothing, Loop, Parallel };

  void declare(const Parameter& parameter) {
    if (!parameter.tensor) {
      visible_.insert(parameter.scalar);
      return;
    }
    tensors_.insert(parameter.tensor);
    for (const auto* sizes : {&parameter.tensor->shape, &parameter.tensor->strides}) {
      for (const Expr& size : *sizes) {
        walk(size, [&](const Expr& part) {
          if (part->var) visible_.insert(part->var);
        });
        launch_time(size, "the shape of a parameter");
        verify_index(size, at_);
      }
    }
  }

  void launch_time(const Expr& value, std::string_view role) {
    if (has_load(value)) {
      throw CompileError(at_, "{} must be known at launch, but `{}` reads memory", role, value)
          .help("pass the value as a scalar parameter");
    }
    check(value);
  }

  /// Checks a block, in which the variables that its statement binds are visible.
  void scope(const Block& block) {
    const size_t outer = bound_.size();
    bind_pending();
    for (const Stmt& stmt : block) statement(stmt);
    for (; bound_.size() > outer; bound_.pop_back()) visible_.erase(bound_.back());
  }

  void bind_pending() {
    for (const Var& var : pending_) {
      // Copies of a block share the variables that hold addresses, to which tensors refer.
      if (binds_once_ && !var->type.is_handle() && (!ever_bound_.insert(var).second || visible_.contains(var))) {
        throw CompileError(at_, "`{}` is bound twice", var->name);
      }
      if (visible_.insert(var).second) bound_.push_back(var);
    }
    pending_.clear();
  }

  void statement(const Stmt& stmt) {
    at_ = stmt.location();
    if (const auto* declaration = stmt.as<DeclarePart>()) tensors_.insert(declaration->part);
    stmt.inspect(*this);
    stmt.verify();
    verify_types(stmt);
    verify_nesting(stmt);

    const Enclosing outer_loop = innermost_;
    const Location outer_parallel = parallel_at_;
    const Parallel* const outer = parallel_;
    if (stmt.is<For>() || stmt.is<While>()) innermost_ = Enclosing::Loop;
    // A collective that binds variables for a body is a parallel loop, also once it has been distributed.
    if (stmt.is<Parallel>() || (stmt.is_collective() && !pending_.empty())) innermost_ = Enclosing::Parallel;
    if (stmt.is<Parallel>()) {
      parallel_at_ = at_;
      parallel_ = stmt.as<Parallel>();
    }
    for_each_block(stmt, [&](const Block& nested) { scope(nested); });
    innermost_ = outer_loop;
    parallel_at_ = outer_parallel;
    parallel_ = outer;
    bind_pending();
  }

  void verify_types(const Stmt& stmt) const {
    if (const auto* let = stmt.as<Let>(); let != nullptr && let->var->type != let->value->type) {
      throw CompileError(at_, "`{}` is {}, but its value is {}", let->var->name, let->var->type, let->value->type);
    }
    if (const auto* store = stmt.as<Store>()) {
      const DType type = store->value->type;
      const DType element = store->buffer->dtype;
      if (type.scalar != element.scalar || type.lanes % element.lanes != 0) {
        throw CompileError(at_, "cannot store {} in `{}`, which is {}", type, store->buffer->name, element);
      }
      verify_region(run_of(store->buffer, store->indices, type.lanes), at_);
    }
    if (const auto* atomic = stmt.as<Atomic>()) verify_region(Region::element(atomic->buffer, atomic->indices), at_);
    if (const auto* loop = stmt.as<For>()) verify_index(loop->extent, at_);
    if (const auto* loop = stmt.as<While>()) verify_condition(loop->condition, at_);
    if (const auto* branch = stmt.as<If>()) verify_condition(branch->condition, at_);
    if (const auto* check = stmt.as<Assert>()) verify_condition(check->condition, at_);
    if (const auto* assume = stmt.as<Assume>()) verify_condition(assume->condition, at_);
  }

  void verify_nesting(const Stmt& stmt) const {
    if (const auto* jump = stmt.as<Jump>(); jump != nullptr && jump->kind != Jump::Kind::Return) {
      if (innermost_ == Enclosing::Nothing) throw CompileError(at_, "`break` and `continue` need a loop");
      if (innermost_ == Enclosing::Parallel && jump->kind == Jump::Kind::Break) {
        throw CompileError(at_, "`break` cannot leave T.Parallel, whose iterations have no order")
            .help("put the rest of the body under an `if`");
      }
    }
    if (parallel_ == nullptr) return;
    if (const auto* store = stmt.as<Store>()) verify_parallel_store(*store);
    const auto* loop = stmt.as<For>();
    if (stmt.is<Parallel>()) {
      throw CompileError(at_,
                         "T.Parallel loops may nest only directly, with nothing between them and independent extents")
          .note(parallel_at_, "the outer loop is here")
          .help("make this loop T.serial, or write one loop with several extents");
    }
    if (stmt.is<SyncGrid>() && std::ranges::count(parallel_->body, stmt.identity(), &Stmt::identity) == 0) {
      throw CompileError(at_, "every iteration of T.Parallel must reach T.sync_grid")
          .help("move it out of the branch or the inner loop");
    }
    if (stmt.is_collective() || (loop != nullptr && loop->kind == LoopKind::Pipelined)) {
      throw CompileError(at_, "`{}` needs all threads together, so it cannot be inside T.Parallel",
                         loop != nullptr ? "T.Pipelined" : stmt.name())
          .note(parallel_at_, "the loop is here")
          .help("move it out of the loop, or make the loop T.serial");
    }
  }

  void verify_parallel_store(const Store& store) const {
    if (store.buffer->scope != Scope::Local || store.buffer->internal) return;
    for (const Var& var : parallel_->vars) {
      const auto is_indexed = [&](const Expr& index) { return uses(index, var); };
      if (std::none_of(store.indices.begin(), store.indices.end(), is_indexed)) continue;
      throw CompileError(at_, "each thread has its own `{}`, and would store only the elements of its own `{}`",
                         store.buffer->name, var->name)
          .help("make the loop T.serial, or allocate `{}` with T.alloc_fragment", store.buffer->name);
    }
  }

  void check(const Expr& root) {
    walk(root, [&](const Expr& part) {
      if (part->var) check(part->var);
      if (part->buffer) check(part->buffer);
      if (part->op == Op::Load) verify_region(run_of(part->buffer, part->args, part->type.lanes), at_);
      if (part->op == Op::AddressOf) verify_region(Region::element(part->buffer, part->args), at_);
      require_values(part->type, at_);
      verify_operand_types(part, at_);
    });
  }

  void check(const Var& var) {
    if (visible_.contains(var)) return;
    throw CompileError(at_, "`{}` has no value here", var->name)
        .help(
            "a name lives until the end of the branch, loop or kernel that binds it, and a dynamic size must appear "
            "in the shape or strides of a parameter");
  }

  void check(const Buffer& buffer) {
    if (tensors_.contains(buffer)) return;
    const Buffer& storage = storage_of(buffer);
    if (storage->pointer) {
      check(storage->pointer);
    } else if (buffer->scope == Scope::Global && !tensors_.contains(storage) && !is_rank_table(storage)) {
      throw CompileError(at_, "the tensor `{}` is not a parameter of this function", storage->name);
    }
    for (const auto* sizes : {&buffer->shape, &buffer->strides}) {
      for (const Expr& size : *sizes) check(size);
    }
  }

  void expr(std::string_view /*name*/, Expr& value) override {
    if (value) check(value);
  }
  void buffer(std::string_view /*name*/, Buffer& value) override {
    if (value) check(value);
  }
  void region(std::string_view name, Region& value) override {
    if (!value) return;
    Fields::region(name, value);
    verify_region(value, at_);
  }
  void binding(std::string_view /*name*/, Var& value) override {
    if (value) pending_.push_back(value);
  }
  void block(std::string_view /*name*/, Block& /*value*/) override {}

  bool binds_once_;
  Location at_, parallel_at_;
  std::set<Buffer> tensors_;
  std::set<Var> visible_, ever_bound_;
  std::vector<Var> bound_;    // In the open scopes, innermost last.
  std::vector<Var> pending_;  // Bound by the current statement, and so not yet visible.
  Enclosing innermost_ = Enclosing::Nothing;
  const Parallel* parallel_ = nullptr;
};

}  // namespace

void verify_block_size(const Kernel& kernel) {
  const auto in_range = [](int count) { return count >= 1 && count <= kMaxThreads; };
  if (!std::all_of(kernel.threads.begin(), kernel.threads.end(), in_range) || !in_range(kernel.thread_count())) {
    throw CompileError(kernel.at, "a block has 1 to {} threads, not {} x {} x {}", kMaxThreads, kernel.threads[0],
                       kernel.threads[1], kernel.threads[2]);
  }
}

void verify_region(const Region& region, const Location& at) {
  const Buffer& buffer = region.buffer;
  verify_rank(buffer, region.origin.size(), at);
  for (int axis = 0; axis < buffer->rank(); ++axis) {
    verify_index(region.origin[axis], at);
    verify_index(region.extents[axis], at);
    if (buffer->scope == Scope::Global) continue;
    const int64_t size = as_int(buffer->shape[axis]).value_or(INT64_MAX);
    const int64_t start = as_int(region.origin[axis]).value_or(0);
    const int64_t extent = as_int(region.extents[axis]).value_or(0);
    if (start >= 0 && start <= size && extent <= size - start) continue;
    throw CompileError(at, "`{}` reaches outside `{}`, whose axis {} has {} elements", region, buffer->name, axis,
                       buffer->shape[axis])
        .note(buffer->declared_at, "`{}` is allocated here", buffer->name);
  }
}

void verify(const Function& function) {
  Verifier verifier(function, false);
  for (const Kernel& each : function.kernels) verifier.kernel(each, {each.block_index.begin(), each.block_index.end()});
}

void verify(const Function& function, const Kernel& kernel, const std::vector<Var>& indices) {
  Verifier(function, true).kernel(kernel, indices);
}

}  // namespace tileweave::ir
