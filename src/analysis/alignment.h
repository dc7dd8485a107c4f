#pragma once

#include <map>
#include <set>

#include "arith/facts.h"
#include "ir/fields.h"
#include "support/remarks.h"

namespace tileweave::analysis {

/// Leaves room in an int32 for the tiles that hang over the end of an axis.
inline constexpr int64_t kLongestOrdinaryAxis = (int64_t{1} << 31) - (int64_t{1} << 24);

/// Answers whether tensors are aligned, and how large they are. What it cannot prove it may assume, and then notes for
/// the launcher to check.
class Alignment {
 public:
  Alignment() = default;
  /// `launch_values` are the variables that the launcher knows. `parameters` come from the caller, whereas
  /// `allocated` tensors come from the launcher and are always aligned.
  Alignment(bool may_assume, std::set<ir::Var> launch_values, std::set<ir::Buffer> parameters,
            std::set<ir::Buffer> allocated);

  /// Whether each row of `tensor` is contiguous and starts at a multiple of `bytes`.
  bool rows_are_aligned(const ir::Buffer& tensor, int64_t bytes, const arith::Facts& facts, const Refusal& refuse = {});
  /// The same for code that has no slower form: it assumes even in the general variant, which then refuses the call.
  bool demand_aligned_rows(const ir::Buffer& tensor, int64_t bytes, const arith::Facts& facts);
  /// Whether each row is also a multiple of `bytes` long.
  bool rows_are_whole(const ir::Buffer& tensor, int64_t bytes, const arith::Facts& facts, const Refusal& refuse = {});
  /// Whether `condition` holds, if only by assumption.
  bool holds(const ir::Expr& condition, const arith::Facts& facts);
  /// Has the launcher check `condition`, which it knows, in every variant.
  void demand(const ir::Expr& condition);

  bool is_known_at_launch(const ir::Expr& expr) const;
  bool is_launch_tensor(const ir::Buffer& tensor) const;

  const std::map<ir::Buffer, int64_t>& assumed_bases() const { return bases_; }
  const std::vector<ir::Expr>& assumed_conditions() const { return conditions_; }
  bool may_assume() const { return may_assume_; }
  /// What has been assumed, in the text form.
  void spell_assumptions(ir::Syntax& s) {
    s.item_lines("@assumed_base ", bases_);
    s.item_line("@assumed_conditions ", conditions_, !conditions_.empty());
  }

 private:
  bool may_assume_ = false;
  std::set<ir::Var> launch_values_;
  std::set<ir::Buffer> parameters_, allocated_;
  std::map<ir::Buffer, int64_t> bases_;
  std::vector<ir::Expr> conditions_;
};

}  // namespace tileweave::analysis
