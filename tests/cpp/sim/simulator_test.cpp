#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "launching.h"

namespace tileweave::sim {
namespace {

TEST(Simulator, SpeaksOfTheUsersLinesAndBuffers) {
  plan::ModuleImage image = compiled(R"(
    static __device__ __forceinline__ void put(unsigned* to, unsigned value) { *(volatile unsigned*)to = value; }
    __device__ __noinline__ void clear(unsigned* to) { *to = 0; }
    extern "C" __global__ void kernel(unsigned* data) {
      extern __shared__ unsigned arena[];
#line 1 "tileweave-locations"
      if (threadIdx.x == 0) put(arena + 5, 7);
#line 2 "tileweave-locations"
      if (threadIdx.x == 32) clear(arena + 5);
    })");
  image.kernels[0].shared_buffers = {{"early", 0, 32}, {"late", 16, 16}};
  const Location call("model.py", 30, "fill(early)", {});
  image.source_table = {{Location("macros.py", 4, "x[5] = 7", call), {"early"}},
                        {Location("model.py", 31, "late[1] = 0", {}), {"late"}}};
  std::vector<uint32_t> data(1);
  const std::string report = report_of([&] {
    launch_on(*make_simulator(), image, data, {.block = {64, 1, 1}, .shared_bytes = 32});
  });
  for (const char* words :
       {"`early` at byte 20", "`late` at byte 4", "thread 32 of block 0 at model.py:31\n    late[1] = 0",
        "thread 0 of block 0 at macros.py:4\n    x[5] = 7\n  called from model.py:30"}) {
    EXPECT_NE(report.find(words), std::string::npos) << report;
  }
}

TEST(Simulator, ReachesMemoryThroughStoredAddressesOnlyWhileItIsExposed) {
  const auto image = compiled(R"(extern "C" __global__ void kernel(unsigned** table) { *table[0] = 9; })");
  const auto simulator = make_simulator();
  uint32_t target = 0;
  const auto address = reinterpret_cast<uintptr_t>(&target);
  std::vector<uint32_t> table{static_cast<uint32_t>(address), static_cast<uint32_t>(address >> 32)};
  const auto launch = [&] { launch_on(*simulator, image, table, {}); };

  EXPECT_TRUE(report_of(launch).starts_with("out of bounds"));
  simulator->expose({"target", &target, sizeof target});
  launch();
  EXPECT_EQ(target, 9U);
  simulator->withdraw(&target);
  EXPECT_TRUE(report_of(launch).starts_with("out of bounds"));
}

TEST(Simulator, WithdrawingItsOwnAllocationDoesNotFreeIt) {
  const auto image = compiled(R"(extern "C" __global__ void kernel(unsigned** table) { *table[0] = 9; })");
  const auto simulator = make_simulator();
  auto* target = static_cast<uint32_t*>(simulator->allocate(4));
  const auto address = reinterpret_cast<uintptr_t>(target);
  std::vector<uint32_t> table{static_cast<uint32_t>(address), static_cast<uint32_t>(address >> 32)};
  simulator->expose({"target", target, 4});
  simulator->withdraw(target);
  launch_on(*simulator, image, table, {});
  EXPECT_EQ(*target, 9U);
  simulator->release(target);
  EXPECT_TRUE(report_of([&] { launch_on(*simulator, image, table, {}); }).starts_with("out of bounds"));
}

TEST(Simulator, WarningsThatNobodyAskedForGoToStandardError) {
  const auto image = compiled(R"(extern "C" __global__ void kernel(unsigned* data) {
    data[threadIdx.x] = threadIdx.x + 1;
    data[32 + threadIdx.x] = data[threadIdx.x ^ 1];
  })");
  std::vector<uint32_t> data(64);
  testing::internal::CaptureStderr();
  launch_on(*make_simulator(), image, data, {.block = {32, 1, 1}});
  EXPECT_TRUE(testing::internal::GetCapturedStderr().starts_with("tileweave: warning: possible race within a warp"));
}

TEST(Simulator, ATrapKeepsWhatItsThreadWrote) {
  const auto image = compiled(R"(extern "C" __global__ void kernel(unsigned* data) {
    if (blockIdx.x == 5) { data[0] += 1; __trap(); }
  })");
  std::vector<uint32_t> data{41};
  EXPECT_THROW(launch_on(*make_simulator({.host_threads = 3}), image, data, {.grid = {8, 1, 1}}), SimulationError);
  EXPECT_EQ(data[0], 42U);
}

TEST(Simulator, RefusesACooperativeGridThatCannotBeResident) {
  const auto image = compiled(R"(extern "C" __global__ void kernel(unsigned*) {})");
  std::vector<uint32_t> data(1);
  const auto launch = [&](uint32_t blocks) {
    const runtime::LaunchRequest request{.grid = {blocks, 1, 1}, .block = {1024, 1, 1}, .cooperative = true};
    return report_of([&] { launch_on(*make_simulator({.multiprocessors = 2}), image, data, request); });
  };
  EXPECT_EQ(launch(4), "");
  EXPECT_NE(launch(5).find("5 blocks cannot be resident"), std::string::npos);
}

struct Outcome {
  std::vector<uint32_t> data;
  std::string report, printed;

  bool operator==(const Outcome&) const = default;
};

Outcome outcome_of(const plan::ModuleImage& image, bool check_races, int host_threads) {
  Outcome outcome{std::vector<uint32_t>(4096)};
  std::iota(outcome.data.begin(), outcome.data.end(), 0);
  const auto simulator = make_simulator({.seed = 7,
                                         .check_races = check_races,
                                         .print = [&](const std::string& text) { outcome.printed += text; },
                                         .host_threads = host_threads});
  outcome.report = report_of([&] {
    launch_on(*simulator, image, outcome.data, {.grid = {64, 1, 1}, .block = {64, 1, 1}});
  });
  return outcome;
}

TEST(Simulator, TheNumberOfHostThreadsChangesNoResultAndNoReport) {
  // The loop makes each block take long enough for every thread to get some.
  const std::string start = R"(extern "C" __global__ void kernel(unsigned* data) {
    const unsigned i = blockIdx.x * 64 + threadIdx.x;
    unsigned x = data[i];
    for (int step = 0; step < 2000; ++step) x = x * x + step;
    data[i] += x;)";
  const std::pair<const char*, const char*> endings[] = {
      {R"(if (threadIdx.x == 0) printf("%u ", blockIdx.x); })", ""},
      {"if (i == 64 * 40) data[64 * 9] += 1; }", "race on `data` at byte 2304"},
      {"if (blockIdx.x % 20 == 3) data[i + 4096] = 1; }", "out of bounds"},
  };
  for (const auto& [ending, report] : endings) {
    const auto image = compiled(start + ending);
    const Outcome checked = outcome_of(image, true, 1);
    EXPECT_EQ(checked.report.substr(0, *report != 0 ? std::string_view(report).size() : 1), report);
    EXPECT_TRUE(outcome_of(image, true, 4) == checked) << ending;
    EXPECT_TRUE(outcome_of(image, false, 4) == outcome_of(image, false, 1)) << ending;
  }
}

TEST(Simulator, FreshMemoryHoldsPoison) {
  const auto simulator = make_simulator();
  auto* memory = static_cast<uint8_t*>(simulator->allocate(8));
  EXPECT_EQ(std::count(memory, memory + 8, 0xff), 8);
  simulator->release(memory);
  uint32_t output = 0;
  simulator->mark_uninitialized({"output", &output, sizeof output});
  EXPECT_EQ(output, 0xffffffff);
}

}  // namespace
}  // namespace tileweave::sim
