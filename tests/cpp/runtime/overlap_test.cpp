#include "runtime/overlap.h"

#include <algorithm>
#include <random>
#include <set>

#include "plans.h"

namespace tileweave::runtime {
namespace {

std::set<uintptr_t> bytes_of(const TensorView& view) {
  const int64_t size = view.dtype->bytes();
  std::set<uintptr_t> bytes;
  for (int64_t i = 0; i < view.shape[0]; ++i) {
    for (int64_t j = 0; j < view.shape[1]; ++j) {
      const uintptr_t first =
          reinterpret_cast<uintptr_t>(view.data) + (i * view.strides[0] + j * view.strides[1]) * size;
      for (int64_t byte = 0; byte < size; ++byte) bytes.insert(first + byte);
    }
  }
  return bytes;
}

TEST(OverlapTest, ASharedByteIsNeverMissed) {
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int64_t>(random() % end); };
  const auto any_view = [&] {
    return tensor(below(2) == 0 ? kInt8 : kFloat16, {1 + below(4), 1 + below(4)}, {below(13), below(4)}, {},
                  0x1000 + below(40));
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const TensorView a = any_view();
    const TensorView b = any_view();
    const std::set<uintptr_t> in_a = bytes_of(a);
    if (std::ranges::none_of(bytes_of(b), [&](uintptr_t byte) { return in_a.contains(byte); })) continue;
    ASSERT_TRUE(may_overlap(a, b)) << trial;
  }
}

TEST(OverlapTest, InterleavedViewsAreApart) {
  const auto heads = [](int first) { return tensor(kFloat16, {2, 5, 4, 8}, {480, 96, 8, 1}, {}, 0x1000 + 2 * first); };
  EXPECT_FALSE(may_overlap(heads(0), heads(32)));
  EXPECT_FALSE(may_overlap(heads(64), heads(0)));
  EXPECT_TRUE(may_overlap(heads(0), heads(31)));
  EXPECT_TRUE(may_overlap(heads(0), heads(65)));

  const auto every_other = [](int first) { return tensor(kFloat32, {100}, {2}, {}, 0x1000 + 4 * first); };
  EXPECT_FALSE(may_overlap(every_other(0), every_other(1)));
  EXPECT_TRUE(may_overlap(every_other(0), every_other(2)));
}

}  // namespace
}  // namespace tileweave::runtime
