#include "layout/owned_elements.h"

#include <algorithm>

namespace tileweave::layout {
namespace {

using ir::Expr;

/// `values[x]` as a sum of scaled digits of `x`, or an empty handle if it is none. `values[0]` is zero.
Expr fit_digits(const std::vector<int64_t>& values, const Expr& x) {
  const int64_t count = std::ssize(values);
  Expr sum = 0;
  for (int64_t stride = 1; stride < count;) {
    int64_t radix = 2;
    while (stride * radix < count && values[stride * radix] == values[stride] * radix) ++radix;
    for (int64_t i = stride; i < std::min(stride * radix, count); ++i) {
      if (values[i] != values[i % stride] + i / stride * values[stride]) return {};
    }
    sum = sum + x / stride % radix * values[stride];
    stride *= radix;
  }
  return sum;
}

}  // namespace

Expr owned_element(const std::vector<int64_t>& owners, int64_t threads, const Expr& thread, const Expr& step) {
  std::vector<std::vector<int64_t>> owned(threads);
  for (int64_t i = 0; i < std::ssize(owners); ++i) owned[owners[i]].push_back(i);
  if (owned[0].empty() || owned[0][0] != 0) return {};
  std::vector<int64_t> firsts;
  for (const std::vector<int64_t>& each : owned) {
    const auto is_shifted = [&](int64_t own, int64_t of_first) { return own == of_first + each[0]; };
    if (!std::equal(each.begin(), each.end(), owned[0].begin(), owned[0].end(), is_shifted)) return {};
    firsts.push_back(each[0]);
  }
  const Expr first = fit_digits(firsts, thread);
  const Expr offset = fit_digits(owned[0], step);
  return first && offset ? first + offset : Expr();
}

}  // namespace tileweave::layout
