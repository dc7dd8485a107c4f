#include <cstdlib>
#include <cstring>
#include <utility>

#include "plans.h"

namespace tileweave::runtime {
namespace {

using Kind = plan::KernelArgument::Kind;

struct RecordingDevice : Device {
  struct RecordingModule : Module {
    RecordingModule(RecordingDevice& owner, std::string code) : device(owner), ptx(std::move(code)) {}
    void launch(const LaunchRequest& request) override {
      device.launched.push_back(ptx);
      device.grids.push_back(request.grid);
      device.on_launch(request);
    }
    RecordingDevice& device;
    std::string ptx;
  };

  int multiprocessor_count() const override { return 5; }
  std::unique_ptr<Module> load(const plan::ModuleImage& image) override {
    return std::make_unique<RecordingModule>(*this, image.ptx);
  }
  void encode(const TensorMapSpec& spec, EncodedTensorMap& /*map*/) override { maps.push_back(spec); }
  void* allocate(size_t bytes) override {
    ++allocations;
    return std::memset(std::malloc(bytes), 0xff, bytes);
  }
  void release(void* memory) override {
    --allocations;
    std::free(memory);
  }
  void fill(void* memory, uint8_t byte, size_t bytes, Stream /*stream*/) override { std::memset(memory, byte, bytes); }
  void copy(void* to, const void* from, size_t bytes, Stream /*stream*/) override { std::memcpy(to, from, bytes); }
  void synchronize(Stream /*stream*/) override { ADD_FAILURE() << "a call must not wait"; }
  void mark_uninitialized(const MemorySpan& span) override { uninitialized.emplace_back(span.name); }

  std::function<void(const LaunchRequest&)> on_launch = [](const LaunchRequest&) {};
  std::vector<std::string> launched, uninitialized;
  std::vector<std::array<uint32_t, 3>> grids;
  std::vector<TensorMapSpec> maps;
  int allocations = 0;
};

template <class T>
T argument(const LaunchRequest& request, size_t index) {
  T value;
  std::memcpy(&value, request.arguments[index], sizeof value);
  return value;
}

class LauncherTest : public testing::Test {
 protected:
  void call(const std::vector<Argument>& arguments) {
    if (!launcher_) {
      launcher_.emplace(std::make_shared<plan::Artifact>(artifact_),
                        Platform{.memory = memory_, .device = [&](int) { return device_; }}, source_);
    }
    launcher_->call(arguments, environment_);
  }

  std::shared_ptr<RecordingDevice> device_ = std::make_shared<RecordingDevice>();
  plan::Artifact artifact_ = artifact_of({declared("a", kFloat32, {kN})});
  plan::LaunchPlan& plan_ = artifact_.plan;
  Launcher::VariantSource source_;
  Place::Kind memory_ = Place::Kind::Host;
  TestEnvironment environment_;
  std::optional<Launcher> launcher_;
};

TEST_F(LauncherTest, ProvidesResultsScratchAndAZeroedBarrier) {
  plan_.parameters.push_back(declared("out", kFloat16, {kN, number(3)}, Parameter::Role::Output));
  plan_.parameters.push_back(declared("work", kInt32, {kN}, Parameter::Role::Scratch));
  plan_.results = {1};
  plan_.launches[0].arguments = {{Kind::Parameter, 1}, {Kind::Symbol, 0}, {Kind::GridBarrier}};
  device_->on_launch = [](const LaunchRequest& request) {
    EXPECT_EQ(argument<uintptr_t>(request, 0), 0x8000);
    EXPECT_EQ(argument<int32_t>(request, 1), 7);
    EXPECT_EQ(*argument<uint32_t*>(request, 2), 0);
    EXPECT_EQ(std::pair(request.memory[2].name, request.memory[2].bytes),
              std::pair(std::string_view("work"), size_t{28}));
  };
  call({tensor(kFloat32, {7})});
  EXPECT_EQ(environment_.results.at(0).shape, (std::vector<int64_t>{7, 3}));
  EXPECT_EQ(device_->launched.size(), 1);
  EXPECT_EQ(device_->allocations, 0);
  expect_error<ArgumentCountError>([&] { call({}); }, "f takes 1 argument (a), but got 0");
}

TEST_F(LauncherTest, AnOutputCountsAsUninitialisedUnlessItSpansOtherData) {
  plan_.parameters.push_back(declared("out", kFloat32, {kN}, Parameter::Role::Output));
  plan_.parameters[1].strides[0] = kM;
  plan_.results = {1};
  const auto is_marked = [&](int64_t stride, uintptr_t address) {
    device_->uninitialized.clear();
    call({tensor(kFloat32, {4}, {}, {}, 0x1000), tensor(kFloat32, {4}, {stride}, {}, address)});
    return device_->uninitialized == std::vector<std::string>{"out"};
  };
  EXPECT_TRUE(is_marked(1, 0x1010));
  EXPECT_TRUE(is_marked(1, 0xff0));
  EXPECT_FALSE(is_marked(2, 0x2000));
  EXPECT_FALSE(is_marked(1, 0x100c));
  EXPECT_FALSE(is_marked(1, 0xff4));
}

TEST_F(LauncherTest, AnEmptyGridIsSkipped) {
  plan_.launches.push_back({.grid = {kN, number(1), number(1)}});
  call({tensor(kFloat32, {0})});
  EXPECT_EQ(device_->launched.size(), 1);
}

TEST_F(LauncherTest, ABadGridIsRefusedBeforeAnyLaunch) {
  plan_.launches.push_back({.grid = {number(1), kN, number(1)}, .cluster = {1, 2, 1}});
  expect_error<ArgumentError>([&] { call({tensor(kFloat32, {65536})}); },
                              "65536 blocks along y (n = 65536), but the limit is 65535");
  expect_error<ArgumentError>([&] { call({tensor(kFloat32, {3})}); }, "no multiple of the cluster's 2");
  EXPECT_TRUE(device_->launched.empty());
}

TEST_F(LauncherTest, AResidentGridIsCutToWholeClusters) {
  plan_.launches[0] = {.grid = {kN, number(1), number(1)}, .cluster = {2, 1, 1}, .resident_blocks_per_sm = 3};
  call({tensor(kFloat32, {100})});
  call({tensor(kFloat32, {4})});
  EXPECT_EQ(std::pair(device_->grids.at(0)[0], device_->grids.at(1)[0]), std::pair(14U, 4U));
}

TEST_F(LauncherTest, TheGeneralVariantIsMadeOnceAndOnlyWhenNeeded) {
  int made = 0;
  source_ = [&, general = artifact_](const plan::Variant& wanted) mutable {
    ++made;
    EXPECT_EQ(wanted, plan::Variant{.general = true});
    general.image.ptx = "general";
    return std::make_shared<plan::Artifact>(general);
  };
  plan_.assumptions = {{{0, 16}}, {combine(Op::Less, kN, number(100))}};
  call({tensor(kFloat32, {8})});
  EXPECT_EQ(made, 0);
  call({tensor(kFloat32, {8}, {}, {}, 0x1004)});
  call({tensor(kFloat32, {100})});
  call({tensor(kFloat32, {8})});
  EXPECT_EQ(made, 1);
  EXPECT_EQ(device_->launched, (std::vector<std::string>{"ptx", "general", "general", "ptx"}));
}

TEST_F(LauncherTest, OverlappingTensorsRunTheVariantThatLetsJustThemAlias) {
  plan_.parameters = {declared("a", kFloat32, {kN}), declared("b", kFloat32, {kN}), declared("c", kFloat32, {kN})};
  source_ = [aliasing = artifact_](const plan::Variant& wanted) mutable {
    aliasing.image.ptx = join(std::vector(wanted.may_alias.begin(), wanted.may_alias.end()));
    return std::make_shared<plan::Artifact>(aliasing);
  };
  plan_.assumptions.disjoint = {{0, 2}, {1, 2}};
  const auto at = [](uintptr_t address) { return tensor(kFloat32, {4}, {}, {}, address); };
  call({at(0x100), at(0x100), at(0x110)});
  call({at(0x100), at(0x200), at(0x10c)});
  call({at(0x100), at(0x200), at(0x1f4)});
  call({at(0x100), at(0x100), at(0x100)});
  EXPECT_EQ(device_->launched, (std::vector<std::string>{"ptx", "0", "1", "0, 1"}));
}

TEST_F(LauncherTest, OverlapIsRefusedWhereNoVariantAllowsIt) {
  plan_.parameters.push_back(declared("b", kFloat32, {kN}));
  plan_.assumptions.disjoint = {{0, 1}};
  expect_error<ArgumentError>([&] { call({tensor(kFloat32, {4}), tensor(kFloat32, {4})}); }, "`a` overlaps `b`");
  EXPECT_TRUE(device_->launched.empty());
}

TEST_F(LauncherTest, AnEmptyTensorStillGetsAValidMap) {
  plan_.tensor_maps = {{0, kFloat32, {kN, number(4)}, {kN}, {4, 4}}};
  device_->on_launch = [&](const LaunchRequest&) { EXPECT_EQ(*static_cast<float*>(device_->maps.at(0).base), 0); };
  call({tensor(kFloat32, {0})});
  const TensorMapSpec& map = device_->maps.at(0);
  EXPECT_EQ(std::tuple(map.dims[0], map.dims[1], map.byte_strides[0]), std::tuple(1, 1, 16));
}

TEST_F(LauncherTest, ATrapIsToldAsTheAssertionThatCausedIt) {
  plan_.assertions = {{"first"}, {"too big", Location("k.py", 9, "T.device_assert(x < 3)", {})}};
  plan_.launches[0].arguments = {{Kind::ErrorRecord}};
  for (const Place::Kind memory : {Place::Kind::Host, Place::Kind::Cuda}) {
    memory_ = memory;
    launcher_.reset();
    const auto launch = [&] { call({tensor(kFloat32, {1}, {}, {memory})}); };
    device_->on_launch = [](const LaunchRequest& request) {
      *argument<plan::ErrorRecord*>(request, 0) = {2, {1, 0, 0}, {31, 0, 0}};
      throw std::runtime_error("trap");
    };
    expect_error<AssertionFailure>(launch, "k.py:9: assertion failed in block (1, 0, 0), thread (31, 0, 0): too big");
    device_->on_launch = [](const LaunchRequest&) { throw std::runtime_error("something else"); };
    expect_error<std::runtime_error>(launch, "something else");
  }
}

TEST_F(LauncherTest, ASimulatedCallStartsWithACleanErrorRecord) {
  plan_.assertions = {{"first"}};
  plan_.launches[0].arguments = {{Kind::ErrorRecord}};
  device_->on_launch = [](const LaunchRequest& request) {
    EXPECT_EQ(std::exchange(argument<plan::ErrorRecord*>(request, 0)->assertion, ~0U), 0);
    throw std::runtime_error("stopped while the record was being written");
  };
  for (int i = 0; i < 2; ++i) expect_error<std::runtime_error>([&] { call({tensor(kFloat32, {1})}); }, "stopped");
}

}  // namespace
}  // namespace tileweave::runtime
