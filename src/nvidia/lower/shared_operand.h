#pragma once

#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// The descriptors of a shared operand of wgmma or tcgen05, from `first_line` on. A line is a row of A or a column of
/// B.
class SharedOperand {
 public:
  SharedOperand(Region region, bool k_is_last, Expr first_line, const Context& context);

  Stmt define(const Location& at) const;
  Expr descriptor(const Expr& line, const Expr& depth) const;

 private:
  std::vector<Expr> corner(const Expr& line, const Expr& depth) const;

  Region region_;
  layout::MemoryLayout layout_;
  bool k_is_last_;
  bool is_for_tcgen05_;
  Expr first_line_;
  ir::Var base_;
};

}  // namespace tileweave::lower
