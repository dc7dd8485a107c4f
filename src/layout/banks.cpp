#include "layout/banks.h"

#include <algorithm>
#include <vector>

#include "support/math.h"

namespace tileweave::layout {

BankPasses count_bank_passes(const Lanes& addresses, LaneMask active, int bytes) {
  constexpr int kBanks = 32;
  constexpr int kWordBytes = 4;
  const int words_each = std::clamp(bytes / kWordBytes, 1, kBanks);
  const int group = kBanks / words_each;
  BankPasses total;
  std::vector<int64_t> words;
  for (int first = 0; first < kWarpSize; first += group) {
    words.clear();
    for (int lane = first; lane < std::min(first + group, kWarpSize); ++lane) {
      if ((active >> lane & 1) == 0) continue;
      for (int word = 0; word < words_each; ++word) words.push_back(floor_div(addresses[lane], kWordBytes) + word);
    }
    if (words.empty()) continue;
    std::sort(words.begin(), words.end());
    words.erase(std::unique(words.begin(), words.end()), words.end());
    std::array<int, kBanks> in_bank{};
    for (const int64_t word : words) ++in_bank[floor_mod(word, kBanks)];
    const int ways = std::ranges::max(in_bank);
    total = {total.passes + ways, total.least + 1, std::max(total.ways, ways)};
  }
  return total;
}

}  // namespace tileweave::layout
