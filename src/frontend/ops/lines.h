#pragma once

#include "frontend/ops/access.h"

/// What the operations that work along one axis of a tile have in common.
namespace tileweave::frontend {

/// An operand of such an operation, seen in the shape that the operation gives it.
class Lines {
 public:
  /// `operation` is its name for users. The operand has its own shape, which must be constant.
  Lines(Builder& b, const Operand& operand, std::string_view operation);
  /// The operand must have this shape, apart from axes of extent 1.
  Lines(Builder& b, const Operand& operand, std::string_view operation, const std::vector<Expr>& shape);

  const std::vector<Expr>& shape() const { return shape_; }
  DType dtype() const { return region_.buffer->dtype; }
  const Region& region() const { return region_; }

  Expr read(const std::vector<Expr>& at) const { return load(region_.buffer, indices(at)); }
  void write(Builder& b, const std::vector<Expr>& at, const Expr& value) const;

 private:
  std::vector<Expr> indices(const std::vector<Expr>& at) const;

  Region region_;
  std::vector<Expr> shape_;
};

/// `values`, with `value` in place of the one at `axis`.
std::vector<Expr> replaced(std::vector<Expr> values, int axis, const Expr& value);

}  // namespace tileweave::frontend
