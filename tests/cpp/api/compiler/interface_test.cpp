#include <gtest/gtest.h>
#include <tileweave/tileweave.h>

#include <algorithm>
#include <cmath>
#include <numeric>

// The public interface, used as a program outside the project would.
namespace {

using enum tw::DType;
using tw::Buffer;
using tw::Builder;
using tw::Expr;
using Values = std::vector<double>;

static_assert(!std::is_constructible_v<tw::Tensor, std::nullptr_t>, "a handle is never empty");

const tw::Device& device() {
  static const tw::Device simulator = tw::simulator();
  return simulator;
}

tw::Tensor tensor(tw::DType dtype, std::vector<int64_t> shape, const Values& values) {
  tw::Tensor made(device(), dtype, std::move(shape));
  made.write(values);
  return made;
}

Values counting(int count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::vector<tw::Tensor> run(Builder& b, const std::vector<tw::Argument>& arguments) {
  return tw::Kernel(tw::compile(b.finish()), device())(arguments);
}

/// `work` throws a `Kind` that has `words`, at `line` of this file.
template <class Kind>
void expect_error(const std::string& words, int line, const std::function<void()>& work) {
  try {
    work();
    ADD_FAILURE() << "no error says " << words;
  } catch (const Kind& error) {
    const std::string text = error.what();
    EXPECT_NE(text.find(words), std::string::npos) << text;
    EXPECT_TRUE(text.starts_with(error.file() + ":" + std::to_string(line) + ": ")) << text;
    EXPECT_EQ(error.file(), __FILE__);
    EXPECT_EQ(error.line(), line);
  }
}

#define EXPECT_ERROR(Kind, words, ...) expect_error<tw::Kind>(words, __LINE__, [&] { __VA_ARGS__; })

void in_kernel(const std::function<void(Builder&, const Buffer&)>& body) {
  Builder b("mistaken");
  const Buffer x = b.tensor("x", {8, 8}, Float32);
  b.kernel({1}, 32, [&](const Expr&) { body(b, x); });
  b.finish();
}

#define EXPECT_REFUSED(words, ...)  \
  EXPECT_ERROR(CompileError, words, \
               in_kernel([&]([[maybe_unused]] Builder& b, [[maybe_unused]] Buffer x) { __VA_ARGS__; }))

TEST(Expressions, IntegerOperatorsMeanWhatTheyDoInCpp) {
  const auto all = [](const auto& p, const auto& q, auto result) {
    return decltype(result){p + q,  p - q, p * q,  p / q, p % q,  p & q,   p | q,   p ^ q, q << q, p >> q, p == q,
                            p != q, p > q, p >= q, p < q, p <= q, p && !q, !p || q, -p,    ~p,     1 - p};
  };
  const std::vector<int> expected = all(-7, 2, std::vector<int>());
  Builder b("operators");
  const Expr p = b.scalar("p", Int32), q = b.scalar("q", Int32);
  const Buffer out = b.output("out", {expected.size() + 6}, Int32);
  b.kernel({1}, 1, [&](const Expr&) {
    std::vector<Expr> results = all(p, q, std::vector<Expr>());
    results.insert(results.end(),
                   {floor_div(p, q), floor_mod(p, q), ceil_div(-p, q), min(p, q), max(p, q), select(p < 0, 5, 6)});
    for (size_t i = 0; i < results.size(); ++i) out[i] = results[i];
  });
  Values values(expected.begin(), expected.end());
  values.insert(values.end(), {-4, 1, 4, -7, 2, 5});
  EXPECT_EQ(run(b, {-7, 2})[0].read(), values);
}

TEST(Expressions, MathFunctionsMatchTheStandardLibrary) {
  const double v = 2.5;
  Builder b("math");
  const Expr x = b.scalar("x", Float32);
  const std::vector<std::pair<Expr, double>> cases{{abs(-x), v},
                                                   {exp(x), std::exp(v)},
                                                   {exp2(x), std::exp2(v)},
                                                   {log(x), std::log(v)},
                                                   {log2(x), std::log2(v)},
                                                   {sqrt(x), std::sqrt(v)},
                                                   {rsqrt(x), 1 / std::sqrt(v)},
                                                   {sin(x), std::sin(v)},
                                                   {cos(x), std::cos(v)},
                                                   {tanh(x), std::tanh(v)},
                                                   {erf(x), std::erf(v)},
                                                   {sigmoid(x), 1 / (1 + std::exp(-v))},
                                                   {floor(x), 2},
                                                   {ceil(x), 3},
                                                   {round(x), 3},
                                                   {pow(x, 1.5), std::pow(v, 1.5)},
                                                   {cast(Int32, x), 2},
                                                   {x / 2, 1.25},
                                                   {isnan(x * 0 * infinity(Float32)), 1},
                                                   {bit_cast(Int32, x) >> 21, 0x201}};
  const Buffer out = b.output("out", {cases.size()}, Float32);
  b.kernel({1}, 1, [&](const Expr&) {
    for (size_t i = 0; i < cases.size(); ++i) out[i] = cases[i].first;
  });
  const Values results = run(b, {v})[0].read();
  for (size_t i = 0; i < cases.size(); ++i) EXPECT_NEAR(results[i], cases[i].second, 1e-5) << "case " << i;
}

TEST(Expressions, LiteralsKeepTheirDigits) {
  EXPECT_EQ(Expr(size_t{3}).dtype(), Int32);
  EXPECT_EQ(Expr(int64_t{1} << 40).dtype(), Int64);
  EXPECT_EQ(Expr(~uint64_t{0}).dtype(), UInt64);
  EXPECT_EQ(Expr(true).dtype(), Bool);
  Builder b("digits");
  const Buffer x = b.tensor("x", {3}, Float64);
  b.kernel({1}, 1, [&](const Expr&) {
    x[0] = 0.1;
    x[1] *= 0.1;
    b.atomic_add(x[2], 0.1);
  });
  const tw::Tensor values = tensor(Float64, {3}, {0, 1, 0});
  run(b, {values});
  EXPECT_EQ(values.read(), Values(3, 0.1));
}

TEST(Statements, AValueThatWasReadOutlivesAStore) {
  Builder b("swap");
  const Buffer x = b.tensor("x", {2}, Int32);
  b.kernel({1}, 1, [&](const Expr&) {
    const Expr next = x[0] + 1;
    x[0] = x[1];
    x[1] = next;
  });
  const tw::Tensor values = tensor(Int32, {2}, {10, 20});
  run(b, {values});
  EXPECT_EQ(values.read(), (Values{20, 11}));
}

TEST(Statements, LoopsAndBranchesRunOnTheDevice) {
  Builder b("collatz");
  const Buffer steps = b.output("steps", {8, 2}, Int32);
  b.kernel({1}, 8, [&](const Expr&) {
    const Expr me = b.thread_index();
    const tw::Region n = b.variable("n", Int32, me + 1), count = b.variable("count", Int32, 0);
    b.while_loop([&] { return n != 1; },
                 [&] {
                   b.when(
                       n % 2 == 0, [&] { n /= 2; }, [&] { n = 3 * n + 1; });
                   count += 1;
                 });
    const Buffer kept = b.local("kept", {2}, Int32);
    b.unrolled(2, [&](const Expr& i) { kept[i] = count; });
    n = count;
    b.serial(100, [&](const Expr& i) {
      b.when(i == 3, [&] { b.break_loop(); });
      n -= 1;
    });
    kept[1] = n;
    b.copy(kept, steps[{me, tw::kAll}]);
  });
  EXPECT_EQ(run(b, {})[0].read(), (Values{0, -3, 1, -2, 7, 4, 2, -1, 5, 2, 8, 5, 16, 13, 3, 0}));
}

TEST(Tiles, ReductionsScansAndAtomicsCoverRaggedRows) {
  Builder b("statistics");
  const Expr rows = b.size("rows");
  const Buffer x = b.tensor("x", {rows, 32}, Float32);
  const Buffer totals = b.tensor("totals", {32}, Float32), tally = b.tensor("tally", {3}, Int32);
  const Buffer out = b.output("out", {rows, 32}, Float32);
  b.kernel({ceil_div(rows, 4)}, 64, [&](const Expr& block) {
    const Buffer tile = b.fragment("tile", {4, 32}, Float32), columns = b.fragment("columns", {32}, Float32);
    const Buffer low = b.fragment("low", {4}, Float32), high = b.fragment("high", {4}, Float32);
    b.copy(x[{block * 4, 0}], tile);
    b.reduce_sum(tile, columns, {.dim = 0});
    b.atomic_add(totals, columns);
    b.reduce_min(tile, low);
    b.fill(high, 100);
    b.reduce_max(tile, high, {.clear = false});
    b.cumsum(tile, tile, 1);
    b.parallel({4, 32}, [&](const Expr& i, const Expr& j) { tile[{i, j}] += high[i] - low[i]; });
    b.copy(tile, out[{tw::Slice{block * 4, block * 4 + 4}, tw::kAll}]);
    b.atomic_max(tally[1], b.fetch_add(tally[0], 1));
    b.atomic_min(tally[2], -block);
  });
  const tw::Tensor sums = tensor(Float32, {32}, Values(32)), counts = tensor(Int32, {3}, Values(3));
  const Values result = run(b, {tensor(Float32, {6, 32}, counting(192)), sums, counts})[0].read();
  for (int i = 0; i < 192; ++i) {
    const int first = i - i % 32;
    EXPECT_EQ(result[i], (first + i) * (i - first + 1) / 2 + std::max(first + 31, 100) - first);
  }
  EXPECT_EQ(sums.read()[5], 6 * 5 + 32 * 15);
  EXPECT_EQ(counts.read(), (Values{128, 127, -1}));
}

TEST(Tiles, KernelsPassTransposedProductsThroughScratch) {
  Builder b("gram");
  const Buffer x = b.tensor("x", {16 * 32}, Float16), middle = b.scratch("middle", {32, 16}, Float16);
  const Buffer out = b.output("out", {16, 16}, Float32);
  b.kernel({1}, 32, [&](const Expr&) {
    const Buffer rows = b.shared("rows", {16, 32}, Float16), columns = b.shared("columns", {32, 16}, Float16);
    b.copy(b.reshape(x, {16, 32}), rows);
    b.sync_threads();
    b.transpose(rows, columns);
    b.copy(columns, middle);
  });
  b.kernel({1, 1}, 32, [&](const Expr&, const Expr&) {
    b.use_swizzle(2);
    const Buffer left = b.shared("left", middle.shape(), middle.dtype()), right = b.shared("right", {16, 32}, Float16);
    const Buffer acc = b.fragment("acc", {16, 16}, Float32);
    b.copy(middle, left);
    b.copy(b.reshape(x, {16, 32}), right);
    b.gemm(left, right, acc, {.transpose_a = true, .transpose_b = true, .clear = true});
    b.copy(acc, out);
  });
  const Values in = counting(512), result = run(b, {tensor(Float16, {512}, in)})[0].read();
  for (int i = 0; i < 256; ++i) {
    EXPECT_EQ(result[i], std::inner_product(&in[i / 16 * 32], &in[i / 16 * 32] + 32, &in[i % 16 * 32], 0.0));
  }
}

TEST(Mistakes, AreRefusedAtTheirLine) {
  EXPECT_REFUSED("`x` has 2 axes, but 1 subscripts", x[3]);
  EXPECT_REFUSED("needs integers", x[{0, 0}] % 2);
  EXPECT_REFUSED("divides by zero", 1 + b.thread_index() / 0);
  EXPECT_REFUSED("an index must be an integer", x[{0, 0.5}]);
  EXPECT_REFUSED("only an element", x[{0, tw::kAll}] = 1);
  EXPECT_REFUSED("only an element", x[{0, 0}] = x[{0, tw::kAll}]);
  EXPECT_REFUSED("only an element", exp(x[{0, tw::kAll}]));
  EXPECT_REFUSED("known at launch", b.shared("tile", {b.thread_index()}, Float32));
  EXPECT_REFUSED("no type number 99", b.shared("tile", {4}, static_cast<tw::DType>(99)));
  EXPECT_REFUSED("T.gemm", b.gemm(x, x, x));
  EXPECT_REFUSED("cannot be nested", b.kernel({1}, 32, [](Expr) {}));
  EXPECT_REFUSED("cannot be finished inside", b.finish());
  EXPECT_REFUSED("empty function", b.serial(4, nullptr));
  EXPECT_REFUSED("break", b.break_loop());
  EXPECT_REFUSED("another builder", b.fill(Builder("other").tensor("y", {4}, Float32), 0));
  EXPECT_REFUSED("`i`", Expr kept = 0; b.serial(4, [&](Expr i) { kept = i; }); x[{0, 0}] = kept);
}

TEST(Mistakes, ABuilderThatHasFailedOrFinishedSaysSo) {
  Builder failed("failed"), finished("finished");
  EXPECT_THROW(failed.kernel({1}, 32, [](const Expr&) { throw std::range_error("mine"); }), std::range_error);
  EXPECT_ERROR(CompileError, "has failed", failed.finish());
  const Buffer x = finished.tensor("x", {4}, Int32);
  finished.kernel({1}, 32, [](const Expr&) {});
  const tw::Function function = finished.finish();
  EXPECT_NE(function.text().find("finished"), std::string::npos);
  EXPECT_ERROR(CompileError, "has finished", x[0] = 1);
  EXPECT_ERROR(CompileError, "`sm_10` is not supported", tw::compile(function, {.arch = "sm_10"}));
}

TEST(Mistakes, TheSimulatorNamesTheLineOfARace) {
  Builder b("racy");
  const Buffer x = b.tensor("x", {1}, Int32);
  const int line = __LINE__ + 1;
  b.kernel({2}, 1, [&](const Expr& block) { x[0] = block + 1; });
  const tw::Artifact artifact = tw::compile(b.finish());
  const tw::Tensor cell = tensor(Int32, {1}, {0});
  EXPECT_ERROR(DeviceError, "_test.cpp:" + std::to_string(line), tw::Kernel(artifact, device())({cell}));
  EXPECT_NO_THROW(tw::Kernel(artifact, tw::simulator({.check_races = false}))({cell}));
  EXPECT_ERROR(ArgumentError, "1 to 1024 multiprocessors", tw::simulator({.multiprocessors = 0}));
  EXPECT_ERROR(ArgumentError, "1 to 1024 multiprocessors", tw::simulator({.multiprocessors = 1 << 30}));
}

const tw::Artifact& doubler() {
  static const tw::Artifact artifact = [] {
    Builder b("doubler");
    const Expr pitch = b.size("pitch");
    const Buffer x = b.tensor("x", {2, 128}, Float32, {pitch, 1}), y = b.output("y", {2, 128}, Float32);
    b.require(pitch >= 128, "rows must not overlap");
    b.kernel({1}, 32, [&](const Expr&) {
      b.require(x[{0, 0}] >= 0, "the first element is negative");
      b.parallel({2, 128}, [&](const Expr& i, const Expr& j) { y[{i, j}] = 2 * x[{i, j}]; });
    });
    return tw::compile(b.finish());
  }();
  return artifact;
}

TEST(Calls, ALoadedArtifactTakesBorrowedMemoryThatIsNotAligned) {
  const tw::Kernel kernel(tw::Artifact::from_bytes(doubler().to_bytes()), device());
  std::vector<float> memory(300);
  std::iota(memory.begin(), memory.end(), 0.0F);
  const tw::Tensor x = tw::Tensor::borrow(device(), &memory[1], Float32, {2, 128}, {131, 1});
  const tw::Tensor y(device(), Float32, {2, 128});
  EXPECT_TRUE(kernel({x, y}).empty());
  EXPECT_EQ(y.read()[128], 2 * 132);
  EXPECT_EQ(kernel({x})[0].read(), y.read());
  EXPECT_ERROR(ArgumentError, "only a row-major tensor", x.read());
}

TEST(Calls, AnInputMayBePassedAsTheOutputToo) {
  const tw::Tensor x = tensor(Float32, {2, 128}, Values(256, 3));
  tw::Kernel(doubler(), tw::simulator({.check_races = false}))({x, x});
  EXPECT_EQ(x.read(), Values(256, 6));
}

TEST(Calls, ArgumentsThatDoNotFitAreRefusedAtTheCall) {
  const tw::Kernel kernel(doubler(), device());
  const tw::Tensor x = tensor(Float32, {2, 128}, Values(256, -1));
  const tw::Tensor overlapping = tw::Tensor::borrow(device(), x.data(), Float32, {2, 128}, {4, 1});
  EXPECT_ERROR(ArgumentError, "takes 1 argument (x), but got 0", kernel({}));
  EXPECT_ERROR(ArgumentError, "`x` must be a tensor", kernel({nullptr}));
  EXPECT_ERROR(ArgumentError, "is the integer 3", kernel({size_t{3}}));
  EXPECT_ERROR(ArgumentError, "is the integer 18446744073709551615", kernel({~uint64_t{0}}));
  EXPECT_ERROR(ArgumentError, "must have dtype float32", kernel({tw::Tensor(device(), Int32, {2, 128})}));
  EXPECT_ERROR(ArgumentError, "rows must not overlap", kernel({overlapping}));
  EXPECT_ERROR(DeviceError, "the first element is negative", kernel({x}));
}

TEST(Artifacts, DamageIsRefused) {
  std::string bytes = doubler().to_bytes();
  EXPECT_ERROR(ArtifactError, "truncated", tw::Artifact::from_bytes(bytes.substr(0, bytes.size() - 1)));
  EXPECT_ERROR(ArtifactError, "truncated", tw::Artifact::from_bytes(bytes.substr(0, 100)));
  bytes.back() ^= 1;
  EXPECT_ERROR(ArtifactError, "checksum", tw::Artifact::from_bytes(bytes));
  EXPECT_ERROR(ArtifactError, "not a tileweave artifact", tw::Artifact::from_bytes(""));
  EXPECT_ERROR(ArtifactError, "No such file", tw::Artifact::load(testing::TempDir() + "absent/kernel"));
  EXPECT_ERROR(ArtifactError, "directory", tw::Artifact::load(testing::TempDir()));
  EXPECT_ERROR(ArtifactError, "cannot write", doubler().save(testing::TempDir() + "absent/kernel"));
}

TEST(Tensors, HoldWhatTheirTypeCan) {
  EXPECT_EQ(tensor(Int8, {2}, {-128, 127}).read(), (Values{-128, 127}));
  EXPECT_EQ(tensor(UInt64, {1}, {0x1p63}).read(), Values{0x1p63});
  EXPECT_EQ(tensor(BFloat16, {1}, {257}).read(), Values{256});
  EXPECT_EQ(tensor(Float8E4M3FN, {}, {1000}).read(), Values{448});
  EXPECT_TRUE(tensor(Bool, {0, 3}, {}).read().empty());
  EXPECT_ERROR(ArgumentError, "int8 cannot hold 128", tw::Tensor(device(), Int8, {}).write(Values{128}));
  EXPECT_ERROR(ArgumentError, "cannot hold", tw::Tensor(device(), Int32, {}).write(Values{NAN}));
  EXPECT_ERROR(ArgumentError, "has 2 elements, but 1", tw::Tensor(device(), Int8, {2}).write(Values{1}));
  EXPECT_ERROR(ArgumentError, "has 2 bytes", tw::Tensor(device(), Int8, {2}).read_bytes({}));
  EXPECT_ERROR(ArgumentError, "no tensor can have the shape", tw::Tensor(device(), Int8, {-1}));
  EXPECT_ERROR(ArgumentError, "no tensor can have the shape", tw::Tensor(device(), Int8, {1L << 40, 1L << 40}));
  EXPECT_ERROR(ArgumentError, "at null", tw::Tensor::borrow(device(), nullptr, Int8, {1}));
  EXPECT_ERROR(DeviceError, "CUDA", tw::gpu(tw::gpu_count()));
}

}  // namespace
