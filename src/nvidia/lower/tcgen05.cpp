#include "nvidia/lower/tcgen05.h"

#include <algorithm>
#include <bit>

#include "ir/control.h"
#include "ir/tensor_memory_ops.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/shared_operand.h"

namespace tileweave::lower {
namespace {

using layout::kWarpSize;

constexpr const char* kAllocate = R"(template <int kColumns>
TW_INLINE void allocate_tensor_memory_{}(unsigned slot) {{
  asm volatile("tcgen05.alloc.cta_group::{}.sync.aligned.shared::cta.b32 [%0], %1; "
               "tcgen05.relinquish_alloc_permit.cta_group::{}.sync.aligned;" ::"r"(slot), "n"(kColumns) : "memory");
}})";

constexpr const char* kFree = R"(template <int kColumns>
TW_INLINE void free_tensor_memory_{}(unsigned address) {{
  asm volatile("tcgen05.dealloc.cta_group::{}.sync.aligned.b32 %0, %1;" ::"r"(address), "n"(kColumns) : "memory");
}})";

constexpr const char* kLoad = R"(TW_INLINE void {}(void* values, unsigned address) {{
  unsigned* v = (unsigned*)values;
  asm volatile("tcgen05.ld.sync.aligned.{}.b32 {{{}}}, [%{}]{};" : {} : "r"(address) : "memory");
}})";

constexpr const char* kStore = R"(TW_INLINE void {}(const void* values, unsigned address) {{
  const unsigned* v = (const unsigned*)values;
  asm volatile("tcgen05.st.sync.aligned.{}.b32 [%{}]{}, {{{}}};" :: {}, "r"(address) : "memory");
}})";

constexpr const char* kMultiply =
    R"(TW_INLINE void {}(unsigned d, {} a, unsigned long long b, unsigned form, bool accumulate{}) {{
  asm volatile("{{ .reg .pred p; setp.ne.u32 p, %4, 0; tcgen05.mma{}.cta_group::{}.kind::{} [%0], {}, %2, %3, {}p; }}"
               ::"r"(d), "{}"(a), "l"(b), "r"(form), "r"((unsigned)accumulate){} : "memory");
}})";

/// The descriptor says that rows of 16 bytes follow one another, without a swizzle.
constexpr const char* kCopyFactors = R"(TW_INLINE void copy_factors_{}(unsigned to, unsigned from) {{
  asm volatile("tcgen05.cp.cta_group::{}.32x128b.warpx4 [%0], %1;"
               ::"r"(to), "l"(0x4008ull << 32 | (from & 0x3ffff) >> 4) : "memory");
}})";

constexpr const char* kCommit = R"(TW_INLINE void {}(unsigned barrier) {{
  asm volatile("tcgen05.commit.cta_group::{}.mbarrier::arrive::one.shared::cluster{}.b64 [%0]{};"
               ::"r"(barrier), "h"((unsigned short)3) : "memory");
}})";

const ir::TensorMemoryAllocation* allocation_of(const ir::Kernel& kernel) {
  const auto found = std::ranges::find_if(kernel.body, &Stmt::is<ir::TensorMemoryAllocation>);
  return found == kernel.body.end() ? nullptr : found->as<ir::TensorMemoryAllocation>();
}

/// The same thread issues a range's gemms, copies and commits, since a commit covers only its own thread's.
Block by_first_thread(Block body, const Location& at, const Site& site) {
  return {{at, ir::If{equals(site.thread, site.threads.begin), std::move(body)}}};
}

Block lower_move(const ir::TensorMemoryMove& op, const Location& at, const Context& context) {
  const int per_cell = 32 / op.values->dtype.bits(), width = op.packs ? 2 : 1;
  const char* packing = !op.packs ? "" : op.stores ? ".unpack::16b" : ".pack::16b";
  Block block{tensor_fence(at, true)};
  for (int run = 0; run < std::ssize(op.starts); ++run) {
    for (int cell = 0, count = 0; cell < op.cells; cell += count) {
      count = std::min(most_cells_moved(context), static_cast<int>(std::bit_floor<unsigned>(op.cells - cell)));
      const std::string shape = format("{}.x{}{}", op.halves ? "16x32bx2" : "32x32b", count, packing);
      const std::string gap = op.halves ? format(", {}", op.cells * width) : "";
      const std::string name = format("{}_{}_{}{}", op.stores ? "store" : "load", op.packs ? "pairs" : "cells", count,
                                      op.halves ? format("_of_{}", op.cells) : "");
      const std::string registers = operand_list(0, count),
                        bindings = operand_bindings(op.stores ? "r" : "=r", "v", count);
      block.push_back(invoke(
          at, name,
          op.stores ? format(kStore, name, shape, count, gap, registers, bindings)
                    : format(kLoad, name, shape, registers, count, gap, bindings),
          {address_of(op.values, {(run * op.cells + cell) * per_cell}), op.address + (op.starts[run] + cell * width)}));
    }
  }
  block.push_back(await_cells(at, op.stores));
  block.push_back(tensor_fence(at, false));
  return block;
}

/// Within its kind of instruction.
int code_of(DType type) {
  switch (type.scalar) {
    case Scalar::BFloat16:
    case Scalar::Int8:
    case Scalar::Float8E5M2: return 1;
    case Scalar::Float32:
    case Scalar::TFloat32: return 2;
    case Scalar::Float6E2M3Unpacked: return 3;
    case Scalar::Float6E3M2Unpacked: return 4;
    case Scalar::Float4E2M1Unpacked: return 5;
    default: return 0;
  }
}

/// The instruction descriptor, but for the bytes of the block scales.
int form_of(const ir::TensorMemoryGemm& op) {
  const int result = !op.factor_addresses.empty() ? 1 << 23 : op.half_result ? 0 : op.a_type.is_int() ? 2 << 4 : 1 << 4;
  return result | code_of(op.a_type) << 7 | code_of(op.b.buffer->dtype) << 10 | (op.transpose_a ? 1 << 15 : 0) |
         (op.transpose_b ? 0 : 1 << 16) | op.step_n / 8 << 17 | op.step_m * (op.paired ? 2 : 1) / 16 << 24;
}

Stmt multiply(const ir::TensorMemoryGemm& op, std::vector<Expr> args, const Location& at) {
  const bool scaled = !op.factor_addresses.empty(), from_cells = static_cast<bool>(op.a_address);
  const int group = op.paired ? 2 : 1, bits = op.a_type.bits();
  const char* kind = scaled               ? "mxf8f6f4"
                     : op.a_type.is_int() ? "i8"
                     : bits == 8          ? "f8f6f4"
                     : bits == 16         ? "f16"
                                          : "tf32";
  const bool is_stationary = op.folds > 1 && !op.paired;
  const std::string name = format("tcgen05_{}{}_{}{}", is_stationary ? "ws_" : "", kind, from_cells ? "t" : "s", group);
  const auto if_scaled = [&](const char* text) { return std::string(scaled ? text : ""); };
  return invoke(at, name,
                format(kMultiply, name, from_cells ? "unsigned" : "unsigned long long",
                       if_scaled(", unsigned a_factors, unsigned b_factors"), is_stationary ? ".ws" : "", group,
                       kind + if_scaled(".block_scale"), from_cells ? "[%1]" : "%1", if_scaled("[%5], [%6], "),
                       from_cells ? "r" : "l", if_scaled(R"(, "r"(a_factors), "r"(b_factors))")),
                std::move(args));
}

Block lower_factor_copy(const ir::FactorCopy& op, const Location& at, const Site& site) {
  const int group = op.paired ? 2 : 1;
  Block block{tensor_fence(at, true)};
  append(block, unrolled(at, "chunk", op.src.extents.back()->int_value / ir::kFactorChunkWords, [&](const Expr& chunk) {
           std::vector<Expr> first = op.src.origin;
           first.back() = first.back() + chunk * ir::kFactorChunkWords;
           return Block{invoke(at, format("copy_factors_{}", group), format(kCopyFactors, group, group),
                               {op.address + chunk * ir::kFactorChunkColumns, shared_address(op.src.buffer, first)})};
         }));
  return by_first_thread(std::move(block), at, site);
}

Block lower_commit(const ir::GemmCommit& op, const Location& at, const Site& site, const Context& context) {
  const ir::TensorMemoryAllocation* allocation = allocation_of(context.unit.kernel);
  TW_INVARIANT(allocation != nullptr);
  const Block commit{commit_gemms(shared_address_of(op.barrier), allocation->paired, op.paired, at)};
  if (!op.each_warp) return by_first_thread(commit, at, site);
  const Expr is_first = logical_or(equals(site.thread, site.threads.begin), equals(Expr(site.thread) % kWarpSize, 0));
  return {{at, ir::If{is_first, commit}}};
}

}  // namespace

Stmt tensor_fence(const Location& at, bool after) {
  const std::string side = after ? "after" : "before";
  return plain_instruction(at, "tensor_fence_" + side, format("tcgen05.fence::{}_thread_sync", side));
}

Stmt await_cells(const Location& at, bool stored) {
  return stored ? plain_instruction(at, "await_stored_cells", "tcgen05.wait::st.sync.aligned")
                : plain_instruction(at, "await_loaded_cells", "tcgen05.wait::ld.sync.aligned");
}

Block allocate_or_free(const ir::TensorMemoryAllocation& op, const Location& at) {
  const int group = op.paired ? 2 : 1;
  if (op.address) {
    return {tensor_fence(at, true), invoke(at, format("free_tensor_memory_{}", group), format(kFree, group, group),
                                           {op.address}, {op.columns})};
  }
  return {invoke(at, format("allocate_tensor_memory_{}", group), format(kAllocate, group, group, group),
                 {shared_address(op.slot, {0})}, {op.columns})};
}

Block issue_gemm(const ir::TensorMemoryGemm& op, const Location& at, const Context& context) {
  const int depth = nvidia::kInstructionDepthBytes * 8 / op.a_type.bits();
  Block block{tensor_fence(at, true)};
  std::optional<SharedOperand> a;
  if (!op.a_address) block.push_back(a.emplace(op.a, !op.transpose_a, 0, context).define(at));
  const SharedOperand b(op.b, op.transpose_b, 0, context);
  block.push_back(b.define(at));
  const auto step = [&](const Expr& m, const Expr& n, const Expr& k) {
    std::vector<Expr> args{op.c_address + m * op.c_stride + n * (op.step_n / op.folds),
                           a ? a->descriptor(m * op.step_m, k * depth)
                             : op.a_address + m * op.a_stride + k * (nvidia::kInstructionDepthBytes / 4),
                           b.descriptor(n * op.step_n, k * depth), form_of(op),
                           logical_or(logical_not(op.clear), k > 0)};
    if (!op.factor_addresses.empty()) {
      const auto byte = [&](int granularity) { return (op.steps.first + k * depth) / granularity % 4; };
      args[3] = args[3] + byte(op.steps.a_granularity) * (1 << 29) + byte(op.steps.b_granularity) * (1 << 4);
      args.insert(args.end(), {op.factor_addresses[0] + m * ir::kFactorChunkColumns, op.factor_addresses[1]});
    }
    return Block{multiply(op, std::move(args), at)};
  };
  append(block, unrolled(at, "m_step", op.m / op.step_m, [&](const Expr& m) {
           return unrolled(at, "n_step", op.n / op.step_n, [&](const Expr& n) {
             return unrolled(at, "k_step", op.k / depth, [&](const Expr& k) { return step(m, n, k); });
           });
         }));
  return block;
}

Stmt commit_gemms(const Expr& barrier, bool are_paired, bool in_both_blocks, const Location& at) {
  const int group = are_paired ? 2 : 1;
  const std::string name = in_both_blocks ? "commit_to_pair" : format("commit_gemms_{}", group);
  return invoke(at, name,
                format(kCommit, name, group, in_both_blocks ? ".multicast::cluster" : "", in_both_blocks ? ", %1" : ""),
                {barrier});
}

std::optional<Block> lower_tensor_memory_op(const Stmt& stmt, const Site& site, Context& context) {
  const Location& at = stmt.location();
  if (const auto* op = stmt.as<ir::TensorMemoryAllocation>())
    return Block{{at, ir::If{equals(context.warp, 0), allocate_or_free(*op, at)}}};
  if (const auto* op = stmt.as<ir::TensorMemoryMove>()) return lower_move(*op, at, context);
  if (const auto* op = stmt.as<ir::TensorMemoryGemm>()) return by_first_thread(issue_gemm(*op, at, context), at, site);
  if (const auto* op = stmt.as<ir::FactorCopy>()) return lower_factor_copy(*op, at, site);
  if (const auto* op = stmt.as<ir::GemmCommit>()) return lower_commit(*op, at, site, context);
  if (const auto* op = stmt.as<ir::TensorMemoryFence>()) return Block{tensor_fence(at, op->after)};
  return std::nullopt;
}

int most_cells_moved(const Context& context) {
  // More would crowd out the sums that they are added to. And ptxas refuses a move that leaves too few of the
  // registers that a thread is launched with.
  constexpr int kMost = 32, kBesideTheCells = 24;
  return static_cast<int>(
      std::bit_floor<unsigned>(std::clamp(context.unit.registers.at_launch - kBesideTheCells, 4, kMost)));
}

bool is_common_to_pair(const Buffer& barriers, const ir::Kernel& kernel) {
  const ir::TensorMemoryAllocation* allocation = allocation_of(kernel);
  return allocation != nullptr && std::ranges::count(allocation->common_barriers, barriers) > 0;
}

}  // namespace tileweave::lower
