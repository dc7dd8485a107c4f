#pragma once

#include <functional>

#include "analysis/site.h"

namespace tileweave::passes {

/// Cuts the loads of distributed loops in two: into spare registers, as the data is in memory, and from there. The
/// first half can then run ahead.
class Lander {
 public:
  /// Whether a load, whose indices are in terms of the variables of `user`, is worth that.
  using Test = std::function<bool(const ir::Expr& load, const ir::Stmt& user)>;

  /// It lands loads of at least `least` bytes, and `room` bytes in all, for each thread.
  Lander(analysis::CompilationUnit& unit, int64_t least, int64_t room, Test is_worthwhile)
      : unit_(unit), least_(least), room_(room), is_worthwhile_(std::move(is_worthwhile)) {}

  /// The loops that load, and then what is left of `stmt`.
  ir::Block land(const ir::Stmt& stmt, analysis::Site site);
  const std::set<ir::Buffer>& landings() const { return landings_; }

 private:
  ir::Expr landed(const ir::Expr& expr, const ir::Stmt& user, const analysis::Site& site, ir::Block& before);
  ir::Expr land_load(const ir::Expr& access, const ir::Stmt& user, ir::Block& before);

  analysis::CompilationUnit& unit_;
  int64_t least_, room_;
  Test is_worthwhile_;
  std::set<ir::Buffer> landings_;
};

}  // namespace tileweave::passes
