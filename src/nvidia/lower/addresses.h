#pragma once

#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// Gives every access one index into its storage, and a guard where it may leave a tensor. Simplifies all expressions.
class Addresser {
 public:
  explicit Addresser(Context& context) : context_(context) {}

  ir::Block flatten(const ir::Block& block, analysis::Site site);
  /// The one-dimensional buffer that stands for `buffer`.
  const ir::Buffer& flat(const ir::Buffer& buffer);
  /// Those of the buffers met so far.
  const std::map<ir::Buffer, ir::Buffer>& flat_buffers() const { return flat_; }

 private:
  ir::Block flatten(const ir::Stmt& original, const analysis::Site& site);
  ir::Expr flatten(const ir::Expr& root, const analysis::Site& site);
  ir::Block flatten_atomic(const ir::Stmt& stmt, const analysis::Site& site);
  ir::Expr offset(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, const analysis::Site& site) const;
  ir::Expr guard(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, DType type,
                 const analysis::Site& site) const;

  Context& context_;
  std::map<ir::Buffer, ir::Buffer> flat_;
};

}  // namespace tileweave::lower
