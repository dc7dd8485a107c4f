#pragma once

#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// Gives every access one index into its storage, and a guard where it may leave a tensor. Simplifies all expressions.
class Addresser {
 public:
  explicit Addresser(Context& context) : context_(context) {}

  Block flatten(const Block& block, Site site);
  /// The one-dimensional buffer that stands for `buffer`.
  const Buffer& flat(const Buffer& buffer);
  /// Those of the buffers met so far.
  const std::map<Buffer, Buffer>& flat_buffers() const { return flat_; }

 private:
  Block flatten(const Stmt& original, const Site& site);
  Expr flatten(const Expr& root, const Site& site);
  Block flatten_atomic(const Stmt& stmt, const Site& site);
  Expr offset(const Buffer& buffer, const std::vector<Expr>& indices, const Site& site) const;
  Expr guard(const Buffer& buffer, const std::vector<Expr>& indices, DType type, const Site& site) const;

  Context& context_;
  std::map<Buffer, Buffer> flat_;
};

}  // namespace tileweave::lower
