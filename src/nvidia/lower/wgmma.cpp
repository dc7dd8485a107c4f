#include <algorithm>

#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/matrix_instructions.h"
#include "nvidia/lower/operations.h"
#include "nvidia/lower/shared_operand.h"

namespace tileweave::lower {
namespace {

using nvidia::GemmTiling;

constexpr const char* kWait = R"(template <int kPending>
TW_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
})";

constexpr const char* kMultiply = R"(TW_INLINE void {}(void* result, {}, unsigned long long b, bool accumulate{}) {{
  {}* d = ({}*)result;
  asm volatile(
      "{{ .reg .pred p; setp.ne.u32 p, %{}, 0; wgmma.mma_async{}.sync.aligned.{} {{"
      "{}}}, {}, %{}{}, p{}; }}"
      : {}
      : {}, "l"(b), "r"((unsigned)accumulate){}
      : "memory");
}})";

const char* word_type(DType type) { return type == kFloat32 ? "float" : "unsigned"; }
const char* word_constraint(DType type) { return type == kFloat32 ? "+f" : "+r"; }

Stmt multiply(const nvidia::TensorGemm& op, std::vector<Expr> args, const Location& at) {
  const ir::Gemm& gemm = op.gemm;
  const DType input = gemm.a.buffer->dtype;
  const DType result = gemm.c.buffer->dtype;
  const bool from_registers = gemm.a.buffer->scope == Scope::Fragment;
  const std::string shape =
      format("m64n{}k{}.{}.{}.{}", op.tiling.step_n, op.tiling.step_k, nvidia::accumulator_type_name(result),
             nvidia::operand_type_name(input), nvidia::operand_type_name(gemm.b.buffer->dtype));
  // After the predicate come the signs of the operands, and then whether each shared one has K as its slow axis.
  std::string flags = input.is_float() ? ", 1, 1" : "";
  if (input.bits() == 16 && !from_registers) flags += gemm.transpose_a ? ", 1" : ", 0";
  if (input.bits() == 16) flags += gemm.transpose_b ? ", 0" : ", 1";

  std::string name = format("wgmma_{}_{}{}", shape,
                            from_registers     ? "r"
                            : gemm.transpose_a ? "t"
                                               : "n",
                            gemm.transpose_b ? "t" : "n");
  std::replace(name.begin(), name.end(), '.', '_');
  const int64_t words = result.bytes(op.tiling.step_n / 2) / 4;
  const int64_t b_operand = words + (from_registers ? 4 : 1);
  const auto if_sparse = [&](const std::string& text) { return gemm.is_sparse() ? text : ""; };
  const std::string definition = format(
      kMultiply, name, from_registers ? "const unsigned* a" : "unsigned long long a", if_sparse(", unsigned metadata"),
      word_type(result), word_type(result), b_operand + 1, if_sparse(".sp"), shape, operand_list(0, words),
      from_registers ? format("{{{}}}", operand_list(words, 4)) : operand_list(words, 1), b_operand,
      if_sparse(format(", %{}, 0", b_operand + 2)), flags, operand_bindings(word_constraint(result), "d", words),
      from_registers ? operand_bindings("r", "a", 4) : "\"l\"(a)", if_sparse(", \"r\"(metadata)"));
  return invoke(at, name, definition, std::move(args));
}

}  // namespace

Buffer pack_into_words(const Buffer& registers, const Location& at, Block& block) {
  const int per_word = 32 / registers->dtype.bits();
  const int64_t words = constants_of(registers->shape)[0] / per_word;
  Buffer packed = ir::make_on_chip_buffer(registers->name + "_words", kUInt32, Scope::Local, {words}, at);
  append(block, unrolled(at, "word", words, [&](const Expr& word) {
           return Block{
               {at, ir::Store{packed, {word}, reinterpret(kUInt32, load(registers, {word * per_word}, per_word))}}};
         }));
  return packed;
}

Block lower_wgmma(const nvidia::TensorGemm& op, const Location& at, const Site& site, Context& context) {
  const ir::Gemm& gemm = op.gemm;
  const GemmTiling& tiling = op.tiling;
  const Expr team =
      (Expr(context.warp) - site.threads.begin / layout::kWarpSize) / (layout::kWarpgroupSize / layout::kWarpSize);
  const Buffer& result = context.registers_of(gemm.c.buffer);
  Block block;

  std::optional<SharedOperand> a;
  Buffer a_words;
  if (gemm.a.buffer->scope == Scope::Fragment) {
    a_words = pack_into_words(context.registers_of(gemm.a.buffer), at, block);
    // The assembler serialises wgmmas whose inputs change after the fence.
    block.push_back(pin_registers(a_words, at));
  } else {
    block.push_back(
        a.emplace(gemm.a, !gemm.transpose_a, team % tiling.teams_m * tiling.team_rows(), context).define(at));
  }
  const SharedOperand b(gemm.b, gemm.transpose_b, team / tiling.teams_m % tiling.teams_n * tiling.team_columns(),
                        context);
  const Buffer metadata = gemm.is_sparse() ? context.registers_of(gemm.metadata.buffer) : Buffer();
  if (metadata) block.push_back(pin_registers(metadata, at));
  // Pinning a cleared accumulator reads it, which ptxas minds only while another product runs. Discarding it instead
  // lets the old and new values take registers side by side.
  const bool overlaps = contains(context.unit.kernel.body, [](const Stmt& stmt) {
    return stmt.is<nvidia::WgmmaWait>() && stmt.as<nvidia::WgmmaWait>()->pending > 0;
  });
  append(block, {b.define(at), pin_registers(result, at, overlaps && is_int(gemm.clear, 1)),
                 plain_instruction(at, "wgmma_fence", "wgmma.fence.sync.aligned")});

  const int64_t k_steps = tiling.k / tiling.step_k;
  const auto step = [&](const Expr& m, const Expr& n, const Expr& k) {
    const Expr first = address_of(result, {(m * tiling.team_columns() + n * tiling.step_n) / 2});
    const Expr left =
        a ? a->descriptor(m * tiling.step_m, k * tiling.a_step()) : address_of(a_words, {(m * k_steps + k) * 4});
    const Expr accumulate = logical_or(logical_not(gemm.clear), k > 0);
    std::vector<Expr> args{first, left, b.descriptor(n * tiling.step_n, k * tiling.step_k), accumulate};
    if (metadata) args.push_back(load(metadata, {m * k_steps + k}));
    return Block{multiply(op, std::move(args), at)};
  };
  append(block, unrolled(at, "k_step", k_steps, [&](const Expr& k) {
           return unrolled(at, "m_step", tiling.team_rows() / tiling.step_m, [&](const Expr& m) {
             return unrolled(at, "n_step", tiling.team_columns() / tiling.step_n,
                             [&](const Expr& n) { return step(m, n, k); });
           });
         }));
  block.push_back(plain_instruction(at, "wgmma_commit", "wgmma.commit_group.sync.aligned"));
  return block;
}

Block lower_wgmma_wait(const nvidia::WgmmaWait& wait, const Location& at, Context& context) {
  Block block{invoke(at, "wgmma_wait", kWait, {}, {wait.pending})};
  for (const Buffer& accumulator : wait.accumulators)
    block.push_back(pin_registers(context.registers_of(accumulator), at));
  return block;
}

}  // namespace tileweave::lower
