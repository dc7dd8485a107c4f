#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "frontend/linear.h"
#include "frontend/scale_rules.h"
#include "frontend/write_clock.h"
#include "frontend/written_schedule.h"
#include "ir/control.h"
#include "ir/function.h"

namespace tileweave::frontend {

using namespace ir;  // NOLINT(google-build-using-namespace): nearly every line here writes IR.

/// The iterations of a sequential loop, as Python's `range` counts them.
struct LoopRange {
  Expr start = 0;
  Expr stop;
  Expr step = 1;
};

struct LoopHints {
  LoopKind kind = LoopKind::Serial;
  int stages = 0;
  int unroll_factor = 0;
};

/// Writes a `Function` statement by statement, and applies the language's rules as it goes. It holds the structure:
/// parameters, kernels, scopes and names. The operations are functions of a builder, by family in frontend/ops/.
///
///     Builder b("scale");
///     const Buffer x = b.tensor("x", {n}, kFloat32);
///     b.kernel({ceil_div(n, 256)}, 128, [&](auto block) {
///       b.parallel({256}, [&](auto i) { store(b, x, {block[0] * 256 + i[0]}, ...); });
///     });
///     const Function scale = b.finish();
///
/// Each scope also has a `begin_...` form, for callers that cannot pass its body as a function; `end` closes it.
/// Whatever is given an empty name takes the first one that `let` or `name` offers it.
class Builder {
 public:
  static constexpr int kMaxNesting = 200;
  static constexpr int64_t kMaxStatements = 200000;
  static constexpr int64_t kMaxUnrolledIterations = 65536;

  using Indices = std::vector<Expr>;

  explicit Builder(std::string name, Location at = {});
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// The line that statements and errors are attributed to from now on.
  void set_location(Location at) { at_ = std::move(at); }
  const Location& location() const { return at_; }
  template <class... Args>
  CompileError error(FormatString<Args...> pattern, const Args&... args) const {
    return CompileError(at_, pattern, args...);
  }

  /// Append a parameter. Without strides, a tensor is contiguous.
  Buffer tensor(std::string name, const Indices& shape, DType dtype, const Indices& strides = {});
  Expr scalar(const Var& var);
  /// Makes a tensor of the parameter `pointer`, which nothing else may then use.
  Buffer match_tensor(const Expr& pointer, const Indices& shape, DType dtype, const Indices& strides = {});
  const std::vector<Parameter>& parameters() const { return function_.parameters; }
  /// The variables in the shapes and strides of the parameters, each once.
  std::vector<Var> sizes_of_parameters() const;
  /// Parameter `k` becomes the one that was `order[k]`.
  void reorder_parameters(const std::vector<int>& order);
  /// Storage of any scope, with undefined contents. In global memory it lasts for one call.
  Buffer allocate(Scope scope, const Indices& shape, DType dtype, std::string name = "");
  /// A mutable scalar of each thread: a local buffer of rank 0 that starts as `initial`, or as zero.
  Buffer variable(DType dtype, const Expr& initial = {}, std::string name = "");
  Buffer declare(BufferNode node);
  Var fresh(DType type, std::string provisional_name);
  void name(const Buffer& buffer, const std::string& name);

  /// The value that `value` has here. Outside a kernel that is `value` itself, which must not read memory.
  Expr let(const std::string& name, const Expr& value);
  /// Binds `var`, which nothing has bound yet.
  void define(const Var& var, const Expr& value);
  /// `value` itself, unless it reads memory that could change.
  Expr sample(const Expr& value);
  /// `value` in terms of parameters and dynamic sizes; an empty handle if it depends on more, or would grow large.
  Expr inlined_for_launch(const Expr& value) const;

  template <class T>
  void emit(T op) {
    emit(Stmt(at_, std::move(op)));
  }
  void emit(Stmt stmt);
  /// `condition` holds from here on. If the launcher can check that, it does.
  void assume(const Expr& condition);
  /// Fails the call, or failing that the kernel, unless `condition` holds.
  void require(const Expr& condition, const std::string& message);

  /// Returns the block indices. Without `threads`, a block has 128.
  Indices begin_kernel(const Indices& grid, const std::vector<int>& threads = {});
  /// A kernel whose grid and block take all their extents from `offer_extent`.
  void begin_shapeless_kernel();
  /// Gives `extent` to an axis of the block, or else of the grid, if the open kernel has left that axis out.
  void offer_extent(bool of_threads, int axis, const Expr& extent);
  /// The open kernel has a written schedule.
  void ignore_schedule(WrittenSchedule::Roles roles);
  /// Outside a kernel, decides whether the kernels inside are launched.
  void begin_if(const Expr& condition);
  void begin_else();
  Expr begin_loop(const LoopRange& range, const LoopHints& hints = {});
  Indices begin_parallel(const Indices& extents, int vector_width = 0);
  /// `test` is whatever `condition` needs to run before each iteration.
  void begin_while(const Expr& condition, Block test = {});
  /// What follows is in `scale`, whose rules have been checked.
  void begin_scale(OpenScale scale);
  /// Statements go to the block that `end_aside` returns, and not into the kernel.
  void begin_aside();
  Block end_aside();
  /// How many statements the innermost scope has so far. Nothing outside a kernel.
  std::optional<size_t> position() const;
  /// Makes the statements of the innermost scope, from `first` on, use `to` wherever they use `from`.
  void replace_since(size_t first, const Buffer& from, const Buffer& to);
  /// Names those statements for a written schedule.
  void name_since(size_t first, const std::string& name);
  void end();
  int depth() const { return static_cast<int>(scopes_.size()); }
  void end_to(int depth);

  void kernel(const Indices& grid, int threads, const std::function<void(const Indices&)>& body);
  void branch(const Expr& condition, const std::function<void()>& then);
  void loop(const Expr& extent, const LoopHints& hints, const std::function<void(const Expr&)>& body);
  void parallel(const Indices& extents, const std::function<void(const Indices&)>& body);

  /// A value that has been computed aside, with the statements that it needs.
  struct Arm {
    Block statements;
    Expr value;
  };
  /// Runs only the arm that `condition` picks, and gives its value if both have one.
  Expr choose(const Expr& condition, Arm then, Arm otherwise);

  bool in_kernel() const { return kernel_.has_value(); }
  bool is_at_top_of_kernel() const { return in_kernel() && scopes_.back().kind == OpenScope::Kind::Kernel; }
  bool in_parallel() const;
  /// Whether threads may differ in any of `values`, or in whether they get here.
  bool may_differ_among_threads(const Indices& values) const;
  /// The open kernel. `user` names what needs one.
  Kernel& current_kernel(std::string_view user);
  /// Where hints go: to the open kernel, or else to all later ones.
  Kernel& hints() { return kernel_ ? *kernel_ : hints_; }
  Expr flat_thread_index() { return current_kernel("the thread index").flat_thread_index(); }
  const LinearFacts& facts() const { return facts_; }
  WriteClock& writes() { return writes_; }

  /// Outermost first.
  const std::vector<OpenScale>& scales() const { return scales_; }
  ScaleRules& scale_rules() { return scale_rules_; }
  /// The threads that no branch on the thread index keeps from getting here, in order.
  std::vector<int> active_threads() const;
  /// Where a branch or loop within the innermost scale depends on its unit, if any does.
  std::optional<Location> control_by_unit() const;
  /// `T.Kernel(device=)`.
  void set_ranks(int ranks);
  /// What the open kernel was given for that, or 0.
  int ranks() const { return kernel_ranks_; }
  /// Ends the launch of the open kernel, lets `launch` add kernels of its own, and starts the same grid again. Each
  /// starts with the values that do not depend on an earlier launch. Only directly in a device scale.
  void between_launches(const std::function<void()>& launch);
  /// The parameter `tensor` becomes the part that each of `ranks` ranks passes, cut along `axis`.
  Buffer cut_parameter(const Buffer& tensor, int axis);

  /// Closes every open scope, and verifies the function.
  Function finish();

 private:
  struct OpenScope {
    enum class Kind : uint8_t { Kernel, Then, Else, Loop, Parallel, Aside, Scale };
    Kind kind;
    Location at;
    /// The statements that stand for the scope, given its body.
    std::function<Block(const Location&, Block)> close;
    Expr condition;
    Expr repetitions;                 // What decides how often a loop runs.
    int64_t unrolled_iterations = 1;  // Of this loop and those around it.
    Block body;
  };

  OpenScope& open(OpenScope::Kind kind, std::function<Block(const Location&, Block)> close);
  OpenScope pop();
  Block close_kernel(Block body);
  Indices sizes(const Indices& values, std::string_view role) const;
  /// `value`, if it can be computed here.
  Expr readable(const Expr& value) const;
  Expr launch_condition() const;
  bool add_requirement(const Expr& condition, const std::string& message);

  void note_owner(const Buffer& buffer);
  void settle_cut_parameters();

  struct CutParameter {
    Buffer part;
    int axis = 0;
    Location at;
  };

  Function function_;
  Location at_;
  std::optional<Kernel> kernel_;
  Kernel hints_;
  Block preamble_;  // Assumptions and checks from outside any kernel, which start all later ones.
  std::vector<OpenScope> scopes_;
  std::vector<OpenScale> scales_;
  ScaleRules scale_rules_;
  std::map<Buffer, CutParameter> cut_parameters_;  // By the tensor as it was declared.
  int kernel_ranks_ = 0;
  bool has_launched_ = false;  // The open kernel continues one that a device collective has ended.
  LinearFacts facts_;
  WriteClock writes_;
  std::set<uint64_t> unnamed_;  // Serials.
  /// For each variable of the open kernel, its value in launch-time terms, or an empty handle if it has none.
  std::map<Var, Expr> kernel_values_;
  bool may_have_returned_ = false;
  bool is_shapeless_ = false;
  WrittenSchedule written_schedule_;
  int64_t statements_ = 0;
};

}  // namespace tileweave::frontend
