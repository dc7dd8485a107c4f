#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "arith/facts.h"
#include "ir/function.h"

namespace tileweave::explain {

/// A place where a count could not be worked out from the program's text, and what was counted instead.
struct Guess {
  Location at;
  std::string text;
};

/// How often one point of a kernel is reached in a launch. That is the number of integer points in a box, with an axis
/// for each block index, thread index and loop, that meet the conditions of the branches around it.
class Executions {
 public:
  struct Count {
    double times = 0;
    std::vector<Guess> guesses;
  };

  /// At the start of `kernel`, for each of its threads. `facts` has the values of the sizes that are known.
  Executions(const ir::Kernel& kernel, arith::Facts facts);

  void bind(const ir::Var& var, const ir::Expr& value) { facts_.bind_value(var, value); }
  std::optional<int64_t> constant(const ir::Expr& expr) const { return as_int(facts_.simplify(expr)); }

  /// Inside a loop.
  Executions for_each(const ir::Var& var, const ir::Expr& extent, const Location& at) const;
  /// Inside a branch.
  Executions where(const ir::Expr& condition, const Location& at) const;
  /// Inside a collective, which the active threads run once between them.
  Executions together() const;
  Executions guessing(Guess guess) const;

  Count count() const;

  /// A variable that runs from 0 up to `extent`.
  struct Axis {
    ir::Var var;
    int64_t extent = 0;
  };
  struct Condition {
    ir::Expr expr;  // Of axes alone.
    Location at;
  };

 private:
  bool depends_on_axes_alone(const ir::Expr& expr) const;

  arith::Facts facts_;
  std::vector<Axis> axes_, thread_axes_;
  std::vector<Condition> conditions_;
  std::vector<Guess> guesses_;
  std::optional<double> sharers_;  // The threads of a collective.
  /// Counted at first use, for all copies that have the same axes and conditions.
  std::shared_ptr<std::optional<Count>> points_;
};

}  // namespace tileweave::explain
