#include "runtime/turn_check.h"

#include <gtest/gtest.h>

#include "sim/simulator.h"

namespace tileweave::sim {
namespace {

class TurnCheckTest : public testing::Test {
 protected:
  /// Whether the device stops, and says why.
  bool stops(const std::function<void()>& steps) {
    try {
      steps();
    } catch (const SimulationError&) {
      EXPECT_THROW(runtime::LoadedModule::throw_failed_assertion(*device_), runtime::AssertionFailure);
      return true;
    }
    return false;
  }

  static void call(runtime::TurnCheck& rank, uint32_t name) {
    rank.enter(name, nullptr);
    rank.leave(name, nullptr);
  }

  std::shared_ptr<Simulator> device_ = make_simulator();
  uint64_t first_word_ = 0, second_word_ = 0, common_ = 0;
  runtime::TurnCheck first_{device_, &first_word_, &common_}, second_{device_, &second_word_, &common_};
};

TEST_F(TurnCheckTest, PassesRanksThatKeepOneOrderAtTheirOwnPace) {
  EXPECT_FALSE(stops([&] {
    for (runtime::TurnCheck* rank : {&first_, &second_}) {
      for (const uint32_t name : {2, 1, 0, 2}) call(*rank, name);
    }
  }));
}

TEST_F(TurnCheckTest, StopsCallsThatOverlap) {
  first_.enter(1, nullptr);
  EXPECT_TRUE(stops([&] { first_.enter(2, nullptr); }));
}

TEST_F(TurnCheckTest, StopsRanksThatEnterDifferentCalls) {
  first_.enter(2, nullptr);
  EXPECT_TRUE(stops([&] { second_.enter(1, nullptr); }));
}

TEST_F(TurnCheckTest, ACallThatThrowsEndsItsTurn) {
  EXPECT_THROW(first_.around(nullptr, [] { throw std::range_error("refused"); }), std::range_error);
  EXPECT_FALSE(stops([&] { call(first_, 0); }));
}

}  // namespace
}  // namespace tileweave::sim
