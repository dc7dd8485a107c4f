#include "runtime/binding.h"

#include <bit>

#include "plans.h"

namespace tileweave::runtime {
namespace {

class BindingTest : public testing::Test {
 protected:
  void declare(std::vector<Parameter> parameters) { plan_ = artifact_of(std::move(parameters)).plan; }
  Binding bind(const std::vector<Argument>& arguments) const { return Binder(plan_, memory_).bind(arguments); }
  void refuses(const std::vector<Argument>& arguments, std::string_view words) const {
    expect_error<ArgumentError>([&] { bind(arguments); }, words);
  }

  plan::LaunchPlan plan_;
  Place::Kind memory_ = Place::Kind::Host;
};

TEST_F(BindingTest, SolvesSizesInAnyOrder) {
  declare({declared("both", kInt32, {combine(Op::Mul, kN, kM)}),
           declared("offsets", kInt32, {combine(Op::Add, kN, number(1))})});
  EXPECT_EQ(bind({tensor(kInt32, {12}), tensor(kInt32, {5})}).symbols, (std::vector<int64_t>{4, 3}));
  refuses({tensor(kInt32, {13}), tensor(kInt32, {5})},
          "`both` must have shape (n * m,), but has (13,): no size `m` gives 13");
  refuses({tensor(kInt32, {0}), tensor(kInt32, {0})}, "no size `n` gives 0");
}

TEST_F(BindingTest, AMismatchSaysWhereTheSizeCameFrom) {
  declare({declared("a", kInt32, {kN}), declared("b", kInt32, {number(2), kN})});
  refuses({tensor(kInt32, {3}), tensor(kInt32, {2, 4})},
          "f: `b` must have shape (2, n), but has (2, 4): dimension 1 must be 3, with n = 3 from `a`");
  refuses({tensor(kInt32, {3}), tensor(kInt32, {6})}, "`b` must have rank 2");
  refuses({tensor(kInt32, {int64_t{1} << 31}), tensor(kInt32, {2, 4})},
          "`n` would be 2147483648, which int32 cannot hold");
}

TEST_F(BindingTest, AScalarDefinesItsSymbolWhereverItStands) {
  declare({declared("a", kInt32, {kN}), {.name = "n", .kind = Parameter::Kind::Scalar, .dtype = kInt32, .symbol = 0}});
  refuses({tensor(kInt32, {3}), int64_t{4}}, "`a` must have shape (n,), but has (3,)");
  refuses({tensor(kInt32, {3}), 3.0}, "`n` must be a number that int32 can hold, but is the float 3");
  refuses({tensor(kInt32, {3}), int64_t{1} << 32}, "the integer 4294967296");
}

TEST_F(BindingTest, ScalarsArriveInTheirOwnFormat) {
  EXPECT_EQ(scalar_bits(kFloat16, 1.5), 0x3e00);
  EXPECT_EQ(scalar_bits(kFloat32, int64_t{2}), std::bit_cast<uint32_t>(2.0F));
  EXPECT_EQ(scalar_bits(kFloat64, 0.1), std::bit_cast<uint64_t>(0.1));
  EXPECT_EQ(scalar_bits(kInt8, int64_t{-128}), static_cast<uint64_t>(-128));
  for (const auto& [type, value] :
       std::vector<std::pair<DType, int64_t>>{{kInt8, 128}, {kUInt8, -1}, {kUInt8, 256}, {kBool, 2}}) {
    EXPECT_FALSE(scalar_bits(type, value)) << value;
  }
}

TEST_F(BindingTest, OnlyStridesThatCanMatterAreChecked) {
  declare({declared("a", kInt32, {kN, kM})});
  EXPECT_EQ(bind({tensor(kInt32, {1, 4}, {99, 1})}).parameters[0].bytes, 16);
  EXPECT_EQ(bind({tensor(kInt32, {0, 4}, {7, 7})}).parameters[0].bytes, 0);
  refuses({tensor(kInt32, {2, 4}, {8, 1})}, "but has (8, 1): stride 0 must be 4");
  refuses({tensor(kInt32, {2, 4}, {-4, 1})}, "no negative stride");
}

TEST_F(BindingTest, AStrideComesFromATensorWhereItMatters) {
  Parameter pitched = declared("a", kInt32, {number(1), number(4)});
  pitched.strides[0] = kM;
  declare({pitched, pitched});
  plan_.parameters[1].shape[0] = number(2);
  EXPECT_EQ(bind({tensor(kInt32, {1, 4}, {4, 1}), tensor(kInt32, {2, 4}, {10, 1})}).symbols[1], 10);
}

TEST_F(BindingTest, AStrideThatIsChosenForAnOutputMustFitItsType) {
  declare({declared("a", kInt32, {kN}), declared("out", kInt8, {number(2), kN, kN}, Parameter::Role::Output)});
  plan_.parameters[1].strides[0] = kM;
  plan_.results = {1};
  EXPECT_EQ(bind({tensor(kInt32, {3})}).symbols[1], 9);
  refuses({tensor(kInt32, {1 << 16})}, "the stride `m` of `out` would be 4294967296, which int32 cannot hold");
}

TEST_F(BindingTest, OnlyAnUntouchedTensorMayBeNone) {
  declare({declared("bias", kInt32, {kM})});
  refuses({NoneArgument{}}, "`bias` must be a tensor of int32 with shape (m,), but is None");
  plan_.parameters[0].read = false;
  EXPECT_EQ(bind({NoneArgument{}}).symbols[1], 0);
  plan_.launches[0].grid[0] = kM;
  EXPECT_EQ(bind({NoneArgument{}}).symbols[1], 0);
}

TEST_F(BindingTest, ATensorMayBeNoneInACallThatDoesNotNeedIt) {
  declare({declared("a", kInt32, {kN}), declared("bias", kInt32, {kM})});
  plan_.parameters[1].needed_if = combine(Op::Less, number(2), kN);
  EXPECT_EQ(bind({tensor(kInt32, {2}), NoneArgument{}}).left_out, std::vector{1});
  refuses({tensor(kInt32, {3}), NoneArgument{}}, "but is None, and this call may access it (n = 3)");
}

TEST_F(BindingTest, TensorsShareOneDeviceOfTheRightKind) {
  declare({declared("a", kInt32, {}), declared("b", kInt32, {})});
  memory_ = Place::Kind::Cuda;
  const auto on = [](int index) { return tensor(kInt32, {}, {}, {Place::Kind::Cuda, index}); };
  refuses({on(0), on(1)}, "`b` must be on device cuda:0, like `a`, but is on cuda:1");
  refuses({on(0), tensor(kInt32, {})}, "`b` must be on a cuda device, but is on cpu");
}

TEST_F(BindingTest, NarrowTypesAcceptTheirStandIns) {
  const auto takes = [](const char* declared, const char* actual) {
    return accepts(*parse_dtype(declared), *parse_dtype(actual));
  };
  EXPECT_TRUE(takes("float8_e4m3", "float8_e4m3fn") && takes("bool", "uint8") && takes("tfloat32", "float32"));
  EXPECT_FALSE(takes("float8_e4m3", "float8_e4m3fnuz") || takes("float8_e5m2", "float8_e5m2fnuz"));
  EXPECT_FALSE(takes("float8_e4m3fn", "float8_e4m3fnuz") || takes("int8", "bool") || takes("float16", "bfloat16"));
}

TEST_F(BindingTest, PackedTensorsCountInTheDeclaredElements) {
  declare({declared("w", {Scalar::Int4}, {kN, kM})});
  EXPECT_EQ(bind({tensor(kInt8, {3, 8})}).symbols, (std::vector<int64_t>{3, 16}));
  EXPECT_EQ(bind({tensor(kInt32, {3, 2})}).symbols, (std::vector<int64_t>{3, 16}));
  refuses({tensor(kInt8, {3, 8}, {16, 2})}, "its last stride must be 1");
  const Storage storage = Binder(plan_, memory_).storage(0, bind({tensor(kInt8, {3, 8})}));
  EXPECT_EQ(std::tuple(storage.dtype, storage.shape, storage.strides, storage.bytes),
            std::tuple(kInt8, std::vector<int64_t>{3, 8}, std::vector<int64_t>{8, 1}, 24));
}

TEST_F(BindingTest, ABrokenRequirementQuotesItsLine) {
  declare({declared("a", kInt32, {kN})});
  plan_.checks = {{combine(Op::Less, kN, number(4)), "too long", Location("k.py", 7, "assert n < 4", {})}};
  refuses({tensor(kInt32, {4})}, "(n = 4) break the requirement at k.py:7: too long\n    assert n < 4");
}

}  // namespace
}  // namespace tileweave::runtime
