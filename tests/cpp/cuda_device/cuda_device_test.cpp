#include "runtime/cuda_device.h"

#include "../runtime/plans.h"
#include "dist/cuda_calls.h"
#include "fake_driver.h"
#include "runtime/cuda_driver.h"
#include "runtime/heap.h"

namespace tileweave::runtime {
namespace {

class CudaDeviceTest : public testing::Test {
 protected:
  CudaDeviceTest() { driver_ = {}; }

  void call(int device = 0, int64_t rows = 8) {
    if (!launcher_) launcher_.emplace(std::make_shared<plan::Artifact>(artifact_), cuda_platform());
    const Argument argument = tensor(kFloat16, {rows, 64}, {}, {Place::Kind::Cuda, device});
    launcher_->call({&argument, 1}, environment_);
  }

  FakeDriver& driver_ = fake_driver();
  plan::Artifact artifact_ = artifact_of({declared("a", kFloat16, {kN, number(64)})});
  plan::Launch& launch_ = artifact_.plan.launches[0];
  TestEnvironment environment_;
  std::optional<Launcher> launcher_;
  CUstream stream_ = reinterpret_cast<CUstream>(0x50);
};

TEST_F(CudaDeviceTest, DescribesTheGpu) {
  const GpuInfo gpu = find_gpu().value();
  EXPECT_EQ(gpu.name, "Fake H100");
  EXPECT_EQ(std::tuple(gpu.major, gpu.minor, gpu.multiprocessors), std::tuple(9, 0, 132));
  EXPECT_FALSE(find_gpu(2));
}

TEST_F(CudaDeviceTest, TakesAHostMappedTensorOnlyIfAllOfItIsPinned) {
  artifact_.plan.parameters = {declared("host", kInt32, {kN}), declared("gpu", kInt32, {})};
  artifact_.plan.parameters[0].host_mapped = true;
  Launcher launcher(std::make_shared<plan::Artifact>(artifact_), cuda_platform());
  const auto call_with = [&](int64_t size, Place place) {
    const std::vector<Argument> arguments{tensor(kInt32, {size}, {}, place),
                                          tensor(kInt32, {}, {}, {Place::Kind::Cuda, 1})};
    launcher.call(arguments, environment_);
  };
  driver_.pinned_begin = 0x1000;
  driver_.pinned_end = 0x1020;
  call_with(8, {});
  EXPECT_EQ(driver_.launches.at(0).device, 1);
  expect_error<ArgumentError>([&] { call_with(9, {}); }, "`host` is host-mapped, so its memory must be pinned");
  expect_error<ArgumentError>([&] { call_with(8, {Place::Kind::Cuda, 1}); }, "it must be on the cpu device");
  EXPECT_EQ(driver_.launches.size(), 1);
}

TEST_F(CudaDeviceTest, PassesTheLaunchAsTheDriverExpectsIt) {
  launch_ = {.grid = {number(32), kN, number(3)},
             .block = {128, 2, 1},
             .cluster = {8, 2, 1},
             .shared_bytes = 100000,
             .cooperative = true,
             .programmatic = true};
  environment_.current = stream_;
  call();
  auto [config, attributes, kernel, device, persisting_l2] = driver_.launches.at(0);
  EXPECT_EQ(kernel, "entry");
  EXPECT_EQ(std::tuple(config.gridDimX, config.gridDimY, config.gridDimZ), std::tuple(32, 8, 3));
  EXPECT_EQ(std::tuple(config.blockDimX, config.blockDimY, config.blockDimZ), std::tuple(128, 2, 1));
  EXPECT_EQ(std::tuple(config.sharedMemBytes, config.hStream), std::tuple(100000, stream_));
  const auto cluster = attributes.at(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim;
  EXPECT_EQ(std::tuple(cluster.x, cluster.y, cluster.z), std::tuple(8, 2, 1));
  EXPECT_EQ(attributes.at(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative, 1);
  EXPECT_EQ(attributes.at(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed,
            1);
  EXPECT_EQ(driver_.function_attributes.at(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES), 232448 - 48);
  EXPECT_EQ(driver_.function_attributes.at(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED), 1);
}

TEST_F(CudaDeviceTest, RunsOnTheTensorsDeviceAndRestoresTheCurrentOne) {
  driver_.contexts = {0};
  for (const int device : {1, 0, 1}) {
    call(device);
    EXPECT_EQ(driver_.launches.back().device, device);
    EXPECT_EQ(driver_.contexts, std::vector{0});
  }
  EXPECT_EQ(driver_.modules, 2);
  launcher_.reset();
  EXPECT_EQ(driver_.modules, 0);
}

TEST_F(CudaDeviceTest, EncodesTensorMapsInTheDriversTerms) {
  const std::vector<std::pair<DType, CUtensorMapDataType>> types{
      {kUInt8, CU_TENSOR_MAP_DATA_TYPE_UINT8},     {kUInt16, CU_TENSOR_MAP_DATA_TYPE_UINT16},
      {kUInt32, CU_TENSOR_MAP_DATA_TYPE_UINT32},   {kUInt64, CU_TENSOR_MAP_DATA_TYPE_UINT64},
      {kInt32, CU_TENSOR_MAP_DATA_TYPE_INT32},     {kInt64, CU_TENSOR_MAP_DATA_TYPE_INT64},
      {kFloat16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16}, {kBFloat16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16},
      {kFloat32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32}, {kFloat64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64}};
  const std::vector<std::pair<int, CUtensorMapSwizzle>> swizzles{{0, CU_TENSOR_MAP_SWIZZLE_NONE},
                                                                 {32, CU_TENSOR_MAP_SWIZZLE_32B},
                                                                 {64, CU_TENSOR_MAP_SWIZZLE_64B},
                                                                 {128, CU_TENSOR_MAP_SWIZZLE_128B}};
  for (size_t i = 0; i < types.size(); ++i) {
    artifact_.plan.tensor_maps.push_back(
        {0, types[i].first, {number(64), kN}, {number(128)}, {16, 4}, swizzles[i % 4].first});
  }
  call();
  for (size_t i = 0; i < types.size(); ++i) {
    const FakeDriver::Map& map = driver_.maps.at(i);
    EXPECT_EQ(std::pair(map.type, map.swizzle), std::pair(types[i].second, swizzles[i % 4].second));
    EXPECT_EQ(map.dims, (std::vector<uint64_t>{64, 8}));
    EXPECT_EQ(map.strides, std::vector<uint64_t>{128});
    EXPECT_EQ(map.box, (std::vector<uint64_t>{16, 4}));
  }
}

TEST_F(CudaDeviceTest, PtxThatMaySpillHalvesIsOptimizedLess) {
  artifact_.image.arch = "sm_80";
  const auto level_of = [&](const char* ptx, int local_bytes) {
    launcher_.reset();
    artifact_.image.ptx = ptx;
    driver_.local_bytes = local_bytes;
    call();
    return driver_.optimization_level;
  };
  EXPECT_EQ(level_of(".reg .b16 %rs<3>;", 0), 4);
  EXPECT_EQ(level_of(".reg .b32 %r<3>;", 8), 4);
  EXPECT_EQ(level_of(".reg .b16 %rs<3>;", 8), 1);
}

TEST_F(CudaDeviceTest, OlderCodeRunsThroughItsPtx) {
  call();
  launcher_.reset();
  artifact_.image.arch = "sm_80";
  call();
  EXPECT_EQ(driver_.loaded_code, (std::vector<std::string>{"cubin", "ptx"}));
  launcher_.reset();
  artifact_.image.arch = "sm_100";
  expect_error<cuda::DriverError>([&] { call(); }, "compiled for sm_100 cannot run on Fake H100");
}

TEST_F(CudaDeviceTest, CodeForOneArchitectureRunsOnNoOther) {
  EXPECT_EQ(runnable_form("sm_90a", {.major = 10}), CodeForm::Neither);
  EXPECT_EQ(runnable_form("sm_90", {.major = 10}), CodeForm::Ptx);
  EXPECT_EQ(runnable_form("sm_80", {.major = 8, .minor = 9}), CodeForm::Cubin);
  EXPECT_EQ(runnable_form("sm_89", {.major = 8, .minor = 6}), CodeForm::Neither);
}

TEST_F(CudaDeviceTest, BlackwellDoesNotProbePastASmallTensor) {
  const auto probes = [](int major, uint64_t rows, uint64_t stride) {
    EncodedTensorMap map{};
    map.opaque[1] = uint64_t{1} << 21;
    const TensorMapSpec spec{.dtype = kFloat32, .rank = 2, .dims = {256, rows}, .byte_strides = {stride}};
    stop_reads_past_small_tensor(spec, {.major = major}, map);
    return map.opaque[1] != 0;
  };
  EXPECT_TRUE(probes(10, 128, 1024));
  EXPECT_FALSE(probes(10, 127, 1024));
  EXPECT_FALSE(probes(12, 64, 4096));
  EXPECT_FALSE(probes(10, 128, 16));
  EXPECT_TRUE(probes(9, 1, 1024));
}

TEST_F(CudaDeviceTest, AnL2WindowLastsForOneLaunch) {
  launch_.l2_windows = {{0, 0.5F}};
  driver_.persisting_l2 = 100;
  call(0, 1 << 20);
  const CUaccessPolicyWindow window =
      driver_.launches.at(0).attributes.at(CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW).accessPolicyWindow;
  EXPECT_EQ(std::tuple(window.base_ptr, window.num_bytes, window.hitRatio),
            std::tuple(reinterpret_cast<void*>(0x1000), 4 << 20, 0.5F));
  EXPECT_EQ(std::pair(window.hitProp, window.missProp),
            std::pair(CU_ACCESS_PROPERTY_PERSISTING, CU_ACCESS_PROPERTY_STREAMING));
  EXPECT_EQ(driver_.launches[0].persisting_l2, 1 << 20);
  EXPECT_EQ(driver_.persisting_l2, 100);
}

TEST_F(CudaDeviceTest, AFirstCallMayBeCapturedAndItsModuleThenStays) {
  artifact_.plan.assertions = {{"never"}};
  launch_.l2_windows = {{0, 1.0F}};
  launch_.arguments = {{plan::KernelArgument::Kind::GridBarrier}};
  environment_.current = driver_.capturing = stream_;
  call();
  launcher_.reset();
  EXPECT_EQ(driver_.launches.size(), 1);
  EXPECT_EQ(driver_.modules, 1);
  EXPECT_EQ(driver_.capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

TEST_F(CudaDeviceTest, BlocksThatWaitForEachOtherMustFitTheRanksShareOfTheGpu) {
  launch_.resident_together = true;
  launch_.block = {1024, 1, 1};
  launch_.grid[0] = number(17);
  call();
  this_rank().multiprocessors = 8;
  expect_error<cuda::DriverError>([&] { call(); }, "17 blocks that wait for each other cannot be resident; 8 mul");
  this_rank() = {};
  EXPECT_EQ(driver_.launches.size(), 1);
}

TEST_F(CudaDeviceTest, OneStreamWaitsForAnotherThroughAnEvent) {
  order_streams(1, stream_, nullptr);
  EXPECT_EQ(driver_.waits, (decltype(driver_.waits){{stream_, nullptr}}));
  EXPECT_EQ(std::tuple(driver_.events, driver_.contexts.size()), std::tuple(0, 0));
}

TEST_F(CudaDeviceTest, AMarkOrdersStreamsButNeverDirectlyAcrossTheEdgeOfACapture) {
  auto* const other = reinterpret_cast<CUstream>(0x60);
  std::unique_ptr<StreamMark> mark = make_gpu_mark(1);
  const auto take_turn = [&](CUstream stream, bool is_captured) {
    driver_.capturing = is_captured ? stream : nullptr;
    mark->hold_back(stream);
    mark->set(stream);
  };
  take_turn(nullptr, false);
  take_turn(stream_, false);
  take_turn(other, true);
  take_turn(stream_, true);
  ++driver_.capture_id;
  take_turn(other, true);
  take_turn(nullptr, false);
  EXPECT_EQ(driver_.waits, (decltype(driver_.waits){{nullptr, stream_}, {other, stream_}, {stream_, nullptr}}));
  mark.reset();
  EXPECT_EQ(std::tuple(driver_.events, driver_.contexts.size()), std::tuple(0, 0));
}

TEST_F(CudaDeviceTest, EveryGraphWaitsForTheEventOfUncapturedWorkAndRecordsIt) {
  const std::unique_ptr<StreamMark> mark = make_gpu_mark(1);
  driver_.capturing = stream_;
  for (int graph = 0; graph < 2; ++graph, ++driver_.capture_id) {
    mark->hold_back(stream_);
    mark->set(stream_);
  }
  driver_.capturing = nullptr;
  mark->hold_back(stream_);
  auto* const event = driver_.last_awaited;
  EXPECT_EQ(driver_.event_nodes,
            (decltype(driver_.event_nodes){{"wait", event}, {"record", event}, {"wait", event}, {"record", event}}));
}

TEST_F(CudaDeviceTest, TheGraphOfAPartitionHasNoEventNodes) {
  const std::unique_ptr<StreamMark> mark = make_gpu_mark(1, false);
  driver_.capturing = stream_;
  mark->hold_back(stream_);
  mark->set(stream_);
  driver_.capturing = nullptr;
  EXPECT_TRUE(driver_.event_nodes.empty());
}

TEST_F(CudaDeviceTest, AFailedLaunchNamesTheKernelAndLeavesNothingBehind) {
  artifact_.plan.assertions = {{"never"}};
  launch_.arguments = {{plan::KernelArgument::Kind::GridBarrier}};
  driver_.launch_result = CUDA_ERROR_INVALID_VALUE;
  expect_error<cuda::DriverError>([&] { call(); }, "launching `entry` on 1 x 1 x 1 blocks: the fake refused");
  launcher_.reset();
  EXPECT_EQ(std::tuple(driver_.modules, driver_.allocations, driver_.contexts.size()), std::tuple(0, 0, 0));
}

TEST_F(CudaDeviceTest, AStreamWaitFlushesRemoteWritesWhereTheGpuCan) {
  uint64_t flag = 0;
  for (const bool can_flush : {false, true}) {
    fake_driver().can_flush = can_flush;
    dist::cuda::use_flag(true, 0, &flag, sizeof flag, 1, nullptr);
  }
  const std::vector<unsigned> expected{CU_STREAM_WAIT_VALUE_EQ, CU_STREAM_WAIT_VALUE_EQ | CU_STREAM_WAIT_VALUE_FLUSH};
  EXPECT_EQ(fake_driver().flag_wait_modes, expected);
}

}  // namespace
}  // namespace tileweave::runtime
