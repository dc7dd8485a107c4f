#pragma once

#include "ir/stmt.h"
#include "layout/layout_text.h"

/// Statements that say which threads do the work.
namespace tileweave::layout {

/// Only `threads` run `body`, and its collectives involve just them.
struct ThreadScope {
  static constexpr std::string_view kName = "thread_scope";
  ThreadRange threads;
  ir::Block body;

  void fields(ir::Fields& f) {
    f.data("threads", threads);
    f.block("body", body);
  }
};

/// All of `threads` must find the same `value` here, which the compiler could not prove. The simulator checks it.
struct RequireUniform {
  static constexpr std::string_view kName = "require_uniform";
  int sequence = 0;  // The statements that share this number are compared as one sequence of values.
  ThreadRange threads;
  ir::Expr value;

  void fields(ir::Fields& f) {
    f.data("sequence", sequence);
    f.data("threads", threads);
    f.expr("value", value);
  }
};

/// Each warp runs `body` at its own pace, and may take other branches than the rest. None needs what another does.
struct EachWarp {
  static constexpr std::string_view kName = "each_warp";
  static constexpr bool kCollective = true;
  ir::Block body;

  void fields(ir::Fields& f) { f.block("body", body); }
};

/// Each thread runs `body` once for every element of `layout` that it holds, replicas included.
/// Every fragment that `body` indexes has that element in the same thread.
struct DistributedLoop {
  static constexpr std::string_view kName = "distributed_loop";
  static constexpr bool kCollective = true;
  std::vector<ir::Var> vars;
  RegisterLayout layout;
  ir::Block body;

  void fields(ir::Fields& f) {
    f.bindings("vars", vars);
    f.data("layout", layout);
    f.block("body", body);
  }
  void verify(const Location& at) const {
    if (vars.size() != layout.shape().size()) throw CompileError(at, "the loop needs a variable for each axis");
  }
};

}  // namespace tileweave::layout
