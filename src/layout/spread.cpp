#include "layout/spread.h"

#include <algorithm>
#include <limits>

#include "support/math.h"

namespace tileweave::layout {
namespace {

/// Shares the threads among the axes by exhaustive search; a block has few divisors and a tile few axes.
class ThreadSplit {
 public:
  /// `extents` starts with the contiguous axis, counted in vectors of `width`.
  ThreadSplit(std::vector<int64_t> extents, int64_t width, const SpreadHints& hints, int64_t threads)
      : extents_(std::move(extents)),
        width_(width),
        short_run_(hints.short_run),
        fills_rows_(hints.fills_rows),
        trial_(extents_.size()) {
    search(0, threads, 1);
  }

  const std::vector<int64_t>& best() const { return best_; }

 private:
  void search(size_t axis, int64_t threads, double cost) {
    if (axis == extents_.size()) {
      if (cost < best_cost_) {
        best_cost_ = cost;
        best_ = trial_;
      }
      return;
    }
    for (const int64_t share : shares(axis, threads)) {
      trial_[axis] = share;
      const auto iterations = static_cast<double>(ceil_div(extents_[axis], share));
      search(axis + 1, threads / share, cost * iterations * (axis == 0 ? scatter_penalty(share) : 1));
    }
  }

  /// The divisors of `threads` worth trying, preferred first. On a tie a row stays within a warp, where reducing it
  /// needs no shared memory.
  std::vector<int64_t> shares(size_t axis, int64_t threads) const {
    std::vector<int64_t> divisors;
    for (int64_t share = 1; share <= threads; ++share) {
      if (threads % share != 0) continue;
      divisors.push_back(share);
      if (share >= extents_[axis]) break;
    }
    std::reverse(divisors.begin(), divisors.end());
    const int64_t most = short_run_ > 0 ? std::min<int64_t>(short_run_ / width_, kWarpSize) : kWarpSize;
    if (axis == 0 && !fills_rows_)
      std::stable_partition(divisors.begin(), divisors.end(), [&](int64_t n) { return n <= most; });
    return divisors;
  }

  /// Short contiguous runs waste most of each memory transaction.
  double scatter_penalty(int64_t share) const {
    constexpr int64_t kFullRun = 64;
    return 1 + 4 / static_cast<double>(
                       std::min({share * width_, extents_[0] * width_, short_run_ > 0 ? short_run_ : kFullRun}));
  }

  std::vector<int64_t> extents_;
  int64_t width_, short_run_;
  bool fills_rows_;
  std::vector<int64_t> trial_, best_;
  double best_cost_ = std::numeric_limits<double>::infinity();
};

}  // namespace

RegisterLayout spread(const std::vector<int64_t>& shape, ThreadRange threads, const SpreadHints& hints) {
  if (shape.empty()) return RegisterLayout::replicated(shape, threads);
  std::vector<int> order{hints.contiguous_axis};
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (axis != hints.contiguous_axis) order.push_back(axis);
  }
  int64_t width = hints.vector_width;
  while (width > 1 && (shape[order[0]] % width != 0 || product(shape) < width * threads.count)) width /= 2;

  std::vector<int64_t> extents;
  extents.reserve(order.size());
  for (const int axis : order) extents.push_back(std::max<int64_t>(shape[axis], 1));
  extents[0] /= width;
  const std::vector<int64_t> shares = ThreadSplit(extents, width, hints, threads.count).best();

  Digits digits;
  for (size_t i = 0; i < order.size(); ++i) digits.push_back({shares[i], order[i], i == 0 ? width : 1});
  const int64_t spare = threads.count / product(shares);
  if (hints.may_replicate) {
    digits.push_back({.extent = spare});
  } else {
    digits.back().extent *= spare;
  }
  return RegisterLayout::completing(shape, threads, digits).value();
}

}  // namespace tileweave::layout
