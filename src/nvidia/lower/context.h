#pragma once

#include "analysis/site.h"
#include "nvidia/lower/lower.h"

namespace tileweave::lower {

using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Region;
using ir::Scope;
using ir::Stmt;

/// What the lowerings of one kernel share.
class Context {
 public:
  Context(analysis::CompilationUnit& compilation_unit, target::Target architecture);

  analysis::CompilationUnit& unit;
  const target::Target target;
  /// The warp's index in the block, in a form that the assembler knows to be the same in all lanes.
  const ir::Var warp = ir::make_var("warp");
  /// Set once the kernel needs them.
  ir::Var grid_barrier;
  bool starts_early = false;

  /// The array in which each thread keeps its part of `fragment`.
  const ir::Buffer& registers_of(const ir::Buffer& fragment);
  const ir::Var& tensor_map(const ir::Buffer& tensor, const ir::Buffer& tile, const std::vector<int64_t>& box,
                            const std::optional<ir::FixedWindow>& window = {});
  const std::vector<TensorMap>& tensor_maps() const { return tensor_maps_; }
  /// Whether `buffer` is a tensor that the launcher has checked, and that nobody writes while the kernel runs.
  bool is_constant_tensor(const ir::Buffer& buffer) const;

  /// A hardware barrier for these threads alone, which the user's code does not name.
  int barrier_for(layout::ThreadRange threads, const Location& at);

 private:
  int take_barrier(const Location& at);

  ir::Effects effects_;  // Of the kernel.
  std::map<ir::Buffer, ir::Buffer> registers_;
  std::vector<TensorMap> tensor_maps_;
  std::map<layout::ThreadRange, int> barriers_;
  std::vector<int> free_barriers_;
};

/// A kernel's body without the wait for its predecessor at its start, which orders nothing within it.
ir::Block after_launch(const ir::Block& body);

/// A call of the device function that `definition` defines.
ir::Stmt invoke(const Location& at, std::string name, std::string definition, std::vector<ir::Expr> args = {},
                std::vector<int64_t> template_args = {}, ir::Var result = {});

/// The `Invoke` in `call`, with how it uses shared memory.
ir::Stmt with_access(const ir::Stmt& call, ir::LaneAccess access);

/// `body(var)` in an unrolled loop, or just `body(0)` if there is one iteration.
ir::Block unrolled(const Location& at, const std::string& name, int64_t iterations,
                   const std::function<ir::Block(const ir::Expr&)>& body);

/// The text `%first, %first + 1, ...` of `count` operands in inline PTX.
std::string operand_list(int64_t first, int64_t count);
/// The text `"constraint"(array[0]), ...` that binds them.
std::string operand_bindings(std::string_view constraint, std::string_view array, int64_t count);

}  // namespace tileweave::lower
