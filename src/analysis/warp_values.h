#pragma once

#include <map>

#include "ir/buffer.h"
#include "layout/banks.h"

namespace tileweave::analysis {

/// An integer in each lane of one warp.
struct WarpValue {
  enum class Trust : uint8_t {
    Exact,
    Sample,   // It takes something that all lanes share, such as a block's index, at one of its possible values.
    Unknown,  // How the lanes differ depends on data.
  };

  layout::Lanes lanes{};
  Trust trust = Trust::Exact;

  static WarpValue uniform(int64_t value, Trust trust);
  /// `first` in lane 0, and one more in each lane after it.
  static WarpValue counting_from(int64_t first);
  bool is_uniform() const;
};

/// Works out expressions for one warp, to see the pattern of its addresses. It serves estimates, never proofs.
/// A variable that is not bound is the same in all lanes, and sampled at zero.
class WarpValues {
 public:
  void bind(const ir::Var& var, const WarpValue& value) { variables_[var] = value; }
  /// Follows a thread's own buffers: the value of one that has a single element, and otherwise whether lanes agree.
  void store(const ir::Buffer& buffer, const WarpValue& value, layout::LaneMask active);

  WarpValue evaluate(const ir::Expr& expr) const;
  /// The lanes in which `condition` can have this `outcome`.
  layout::LaneMask may_be(const ir::Expr& condition, bool outcome) const;

 private:
  std::map<ir::Var, WarpValue> variables_;
  std::map<ir::Buffer, WarpValue> locals_;
};

}  // namespace tileweave::analysis
