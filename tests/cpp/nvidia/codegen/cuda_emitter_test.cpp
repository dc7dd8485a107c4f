#include "nvidia/codegen/cuda_emitter.h"

#include <gtest/gtest.h>

#include "ir/control.h"
#include "ir/math_function.h"
#include "ir/thread_ops.h"
#include "nvidia/codegen/nvrtc.h"

// What results cannot show: that the text compiles, and to which instructions. Values are checked by running kernels.
namespace tileweave::codegen {
namespace {

using ir::Buffer;
using ir::Expr;
using ir::Op;

int count(const std::string& text, std::string_view part) {
  int found = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++found;
  return found;
}

/// Those that have values.
std::vector<DType> all_scalars() {
  std::vector<DType> types;
  for (int i = 0; i < static_cast<int>(Scalar::Handle); ++i) types.push_back({static_cast<Scalar>(i)});
  std::erase_if(types, [](DType type) { return type.is_opaque(); });
  return types;
}

class Emitter : public testing::Test {
 protected:
  Buffer tensor(const std::string& name, DType dtype, bool written = true) {
    Buffer buffer = ir::make_buffer({.name = name, .dtype = dtype, .shape = {1 << 20}});
    kernel.tensors.push_back({buffer, written});
    return buffer;
  }
  Buffer shared(const std::string& name, DType dtype) {
    Buffer buffer = ir::make_on_chip_buffer(name, dtype, ir::Scope::Shared, {1024}, {});
    kernel.shared.push_back({buffer, 8192 * static_cast<int64_t>(kernel.shared.size())});
    return buffer;
  }
  static Buffer local(const std::string& name, DType dtype, int64_t size) {
    return ir::make_on_chip_buffer(name, dtype, ir::Scope::Local, {size}, {});
  }
  template <class T>
  void add(T op) {
    kernel.body.emplace_back(Location("k.py", static_cast<int>(kernel.body.size()) + 1, "", {}), std::move(op));
  }
  /// Compiling the value is the test, so it need not be kept.
  void mention(const Expr& value) { add(ir::Let{ir::make_var("x", value->type), value}); }

  std::string compile(int capability = 90) {
    source = emit_cuda({kernel}, {.compute_capability = capability, .line_file = "table"});
    return compile_cuda({.source = source.annotated_text, .arch = format("sm_{}", capability)}).ptx;
  }

  const ir::Var tx = ir::make_var("tx");
  ir::ThreadKernel kernel{.name = "main", .threads = 128, .thread_index = {tx}};
  CudaSource source;
};

TEST_F(Emitter, VectorsMoveInOneInstructionAndLocalArraysStayInRegisters) {
  const Buffer in = tensor("in", kFloat32, false), out = tensor("out", kFloat16), tile = shared("tile", kFloat16);
  const Buffer wide = local("wide", kFloat32, 16), halves = local("halves", kFloat16, 16);
  const ir::Var i = ir::make_var("i");
  const auto loop = [&](int extent, ir::Store store) {
    add(ir::For{i, extent, {ir::Stmt({}, std::move(store))}, ir::LoopKind::Unrolled});
  };
  loop(2, {wide, {Expr(i) * 8}, load(in, {Expr(tx) * 16 + Expr(i) * 8}, 8)});
  loop(16, {wide, {i}, load(wide, {i}) * ir::constant(kFloat32, 0.5)});
  loop(8, {halves, {Expr(i) * 2}, cast(kFloat16.with_lanes(2), load(wide, {Expr(i) * 2}, 2))});
  loop(2, {tile, {Expr(tx) * 16 + Expr(i) * 8}, load(halves, {Expr(i) * 8}, 8)});
  add(ir::SyncThreads{0, 128});
  const Expr zeros = ir::constant(kFloat16.with_lanes(8), 0);
  add(ir::Store{out, {Expr(tx) * 8}, select(Expr(tx) < 100, load(tile, {Expr(tx) * 8}, 8), zeros)});
  const std::string ptx = compile();
  EXPECT_EQ(count(ptx, "ld.global.v4"), 4) << ptx;
  EXPECT_EQ(count(ptx, "cvt.rn.f16x2.f32"), 8);
  EXPECT_EQ(count(ptx, "st.shared.v4"), 2);
  EXPECT_EQ(count(ptx, "ld.shared.v4"), 1);
  EXPECT_EQ(count(ptx, "st.global.v4"), 1);
  EXPECT_EQ(count(ptx, ".local") + count(ptx, "prmt") + count(ptx, ".u16"), 0) << source.text << ptx;
}

TEST_F(Emitter, EveryConversionCompiles) {
  for (const DType from : all_scalars()) {
    const Buffer in = tensor("in", from);
    for (const DType to : all_scalars()) {
      for (const int lanes : {1, 4}) mention(cast(to.with_lanes(lanes), load(in, {0}, lanes)));
    }
  }
  const Buffer wide = tensor("wide", kFloat32), random = tensor("random", kUInt32);
  for (const DType to : all_scalars()) {
    const Buffer out = tensor("out", to);
    for (int mode = 0; mode <= static_cast<int>(ir::CastMode::Unsaturated); ++mode) {
      std::vector args{load(wide, {tx})};
      if (mode == static_cast<int>(ir::CastMode::Stochastic)) args.push_back(load(random, {tx}));
      add(ir::Store{out, {mode}, Expr({.op = Op::Cast, .type = to, .args = args, .int_value = mode})});
    }
  }
  for (const int capability : {80, 90}) EXPECT_EQ(count(compile(capability), "satfinite") > 0, capability == 90);
}

TEST_F(Emitter, EveryOperationCompilesForEveryType) {
  for (const DType type : all_scalars()) {
    const Buffer data = tensor("data", type);
    for (const int lanes : {1, 4}) {
      const Expr a = load(data, {0}, lanes), b = load(data, {4}, lanes);
      for (const Op op : {Op::Add, Op::Mul, Op::Max, type.is_float() ? Op::Div : Op::FloorMod}) {
        add(ir::Store{data, {0}, binary(op, a, b)});
      }
      mention(select(a < b, a, ir::constant(a->type, 1)));
      for (int i = 0; i <= static_cast<int>(ir::MathFunction::IeeeReciprocal); ++i) {
        const auto function = static_cast<ir::MathFunction>(i);
        if (counts_bits(function) == type.is_float() || (lanes > 1 && type != kFloat16)) continue;
        const bool is_single = function == ir::MathFunction::FastReciprocal || function == ir::MathFunction::IeeeRsqrt;
        if (is_single && type == kFloat64) continue;
        if (function == ir::MathFunction::FindNthSet && type != kUInt32) continue;
        std::vector<Expr> args(operand_count(function), a);
        if (takes_rounding(function)) args.emplace_back(2);
        mention(math(function, args));
      }
    }
  }
  for (const int capability : {80, 90}) EXPECT_EQ(count(compile(capability), "add.rn.bf16x2") > 0, capability == 90);
}

TEST_F(Emitter, AtomicsCompileForAllTypesAndOrders) {
  using Kind = ir::Atomic::Kind;
  int variant = 0;
  for (const DType type : {kInt32, kUInt64, kFloat16, kBFloat16, kFloat32, kFloat64}) {
    for (const Buffer& buffer : {tensor("g", type), shared("s", type)}) {
      for (const Kind kind : {Kind::Add, Kind::Max, Kind::Min}) {
        for (const int lanes : {1, 2, 4, 8}) {
          if (lanes > 1 && (kind != Kind::Add || !type.is_float())) continue;
          const Expr value = load(buffer, {8}, lanes);
          add(ir::Atomic{kind, buffer, {0}, value});
          add(ir::Atomic{kind, buffer, {0}, value, ir::make_var("old", value->type), ir::MemoryOrder(variant++ % 5)});
        }
      }
      const ir::Var seen = ir::make_var("seen", type);
      add(ir::Atomic{Kind::Load, buffer, {0}, {}, seen, ir::MemoryOrder::Sequential});
      add(ir::Atomic{Kind::Store, buffer, {1}, seen, {}, ir::MemoryOrder::Release});
    }
  }
  for (const int capability : {80, 90}) {
    EXPECT_EQ(count(compile(capability), "red.relaxed.gpu.global.add.v4.f32") > 0, capability == 90);
  }
}

TEST_F(Emitter, NamesAndMessagesCannotBreakTheText) {
  kernel.name = "2 fast\"";
  kernel.prelude = {"#define WIDTH 4", "#include <stdint.h>"};
  const Buffer out = tensor("float", kFloat32);
  for (const char* name :
       {"expf", "threadIdx", "tw", "__x", "_", "π", "x", "x", "x_1", "NULL", "WIDTH", "INT8_MAX", "a b;"}) {
    const ir::Var var = ir::make_var(name, kFloat32);
    add(ir::Let{var, math(ir::MathFunction::Exp, {load(out, {tx})})});
    add(ir::Store{out, {tx}, var});
  }
  add(ir::Print{{"100%s \"\\\n π", "?\?/"}, {load(out, {0}, 2)}});
  add(ir::Assert{Expr(tx) < 5, "*/ \" \n #error"});
  EXPECT_EQ(count(compile(), ".entry v2_fast_kernel("), 1);
  EXPECT_EQ(count(source.text, R"(printf("100%%s \"\\\n \317\200(%g, %g)?\?/\n")"), 1);
  ASSERT_EQ(source.assertions.size(), 1U);
  EXPECT_EQ(source.assertions[0].at.line(), 28);
}

TEST_F(Emitter, OnlyExternCodeBringsInVendorHeaders) {
  const Buffer data = tensor("data", kFloat16);
  add(ir::WarpExchange{ir::WarpExchange::Kind::ShuffleXor, ir::int_constant(kUInt32, -1), load(data, {0}, 4), 1, 32,
                       ir::make_var("other", kFloat16.with_lanes(4))});
  EXPECT_EQ(count(compile(), "shfl.sync.bfly"), 2);
  EXPECT_EQ(count(source.text, "#include"), 0);

  kernel.prelude = {
      "#include <cstdint>\nTL_DEVICE half_t twice(const half* p, half_t x, uint32_t i) { return p[i] + x; }"};
  const ir::Var twice = ir::make_var("twice", kFloat16);
  add(ir::ExternCall{"twice", {address_of(data, {0}), load(data, {1}), tx}, twice});
  add(ir::Store{data, {tx}, twice});
  EXPECT_EQ(count(compile(), "add.f16"), 1);
  EXPECT_EQ(count(source.text, "cuda_bf16.h"), 0);
}

TEST_F(Emitter, InstructionsOfAHelperLeadBackToTheirStatement) {
  const auto touch = std::make_shared<ir::DeviceFunction>(ir::DeviceFunction{
      "touch",
      R"(template <int N> TW_INLINE void touch(unsigned at) { asm volatile("st.shared.u32 [%0], %1;" :: "r"(at), "n"(N)); })"});
  add(ir::Invoke{touch, {shared_address(shared("tile", kFloat32), {tx})}, {7}});
  EXPECT_GE(count(compile(), "inlined_at"), 1);
  EXPECT_EQ(count(source.text, "#line"), 0);
  EXPECT_EQ(source.statements.back().shared_buffers, std::vector<std::string>{"tile"});
  EXPECT_EQ(count(source.annotated_text, format("#line {} \"table\"\n  tw::touch<7>(", source.statements.size())), 1);
}

}  // namespace
}  // namespace tileweave::codegen
