#include "nvidia/lower/matrix_instructions.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <string>

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/matrix_moves.h"
#include "support/math.h"

namespace tileweave::lower {
namespace {

constexpr const char* kMultiply = R"(TW_INLINE void {}(void* result, const void* left, const void* right{}) {{
  {}* d = ({}*)result;
  const {}* a = (const {}*)left;
  const {}* b = (const {}*)right;
  asm volatile("mma{}.sync.aligned.{} {{{}}}, {{{}}}, {{{}}}, {{{}}}{};"
      : {}
      : {}, {}{});
}})";

constexpr const char* kPin = R"(// Keeps the compiler from moving accesses to these registers across this point.
TW_INLINE void {}(void* registers) {{
  {}* r = ({}*)registers;
  asm volatile("" : {} :: "memory");
}})";

const char* word_type(DType type) { return type == kFloat64 ? "double" : type == kFloat32 ? "float" : "unsigned"; }
std::string constraint(DType type) { return type == kFloat64 ? "d" : type == kFloat32 ? "f" : "r"; }

std::string_view type_name(DType type) {
  if (type.bits() == 4) return type.is_signed_int() ? "s4" : "u4";
  return nvidia::operand_type_name(type);
}

/// A local array that holds `values`.
Buffer array_of(const std::string& name, const std::vector<Expr>& values, const Location& at, Block& block) {
  Buffer array = ir::make_on_chip_buffer(name, values.front()->type, Scope::Local, {std::ssize(values)}, at);
  for (int64_t i = 0; i < std::ssize(values); ++i) block.emplace_back(at, ir::Store{array, {i}, values[i]});
  return array;
}

void bind_results(const std::vector<ir::Var>& results, const Buffer& array, const Location& at, Block& block) {
  for (int64_t i = 0; i < std::ssize(results); ++i) block.emplace_back(at, ir::Let{results[i], load(array, {i})});
}

Block lower_warp_mma(const ir::WarpMma& op, const Location& at, const target::Target& target) {
  const ir::MmaForm& form = op.form;
  if ((form.a.is_float8() && !target.has.fp8_mma) || (form.a == kFloat64 && form.m == 16 && target.capability < 90))
    throw CompileError(at, "{} has no m{}n{}k{} for {}", target.arch, form.m, form.n, form.k, form.a);
  Block block;
  const Buffer sums = array_of("sums", op.c, at, block);
  std::vector args{address_of(sums, {0}), address_of(array_of("left", op.a, at, block), {0}),
                   address_of(array_of("right", op.b, at, block), {0})};
  if (op.metadata) args.push_back(op.metadata);
  block.push_back(multiply_in_warp(form, std::move(args), at));
  bind_results(op.results, sums, at, block);
  return block;
}

Block lower_matrix_load(const ir::LoadMatrices& op, const Location& at) {
  const int64_t count = std::ssize(op.results);
  const Buffer words = ir::make_on_chip_buffer("matrices", kUInt32, Scope::Local, {count}, at);
  Block block{load_matrices(at, count, op.transposes, address_of(words, {0}), shared_address_of(op.row))};
  bind_results(op.results, words, at, block);
  return block;
}

Block lower_register_move(const ir::RegisterMove& op, const Location& at, Context& context) {
  const Buffer& registers = context.registers_of(op.fragment);
  return unrolled(at, "r", op.values->shape[0]->int_value, [&](const Expr& r) {
    return Block{{at, op.to_fragment ? ir::Store{registers, {op.first + r}, load(op.values, {r})}
                                     : ir::Store{op.values, {r}, load(registers, {op.first + r})}}};
  });
}

/// Extern code may start a wgmma on any registers whose address it gets.
Block pin_lent_registers(const Location& at, Context& context) {
  std::set<Buffer> lent;
  ir::walk(context.unit.kernel.body, [&](const Stmt& stmt) {
    if (!stmt.is<ir::ExternCall>()) return;
    for (const ir::Access& access : effects_of(stmt).accesses) {
      if (access.writes()) lent.insert(storage_of(access.region.buffer));
    }
  });
  Block pins;
  for (const Buffer& buffer : lent) {
    if (buffer->scope != Scope::Fragment && buffer->scope != Scope::Local) continue;
    const Buffer& array = buffer->scope == Scope::Fragment ? context.registers_of(buffer) : buffer;
    const int64_t bytes = array->dtype.bytes(product(constants_of(array->shape)));
    if (bytes > 0 && bytes % 4 == 0) pins.push_back(pin_registers(array, at));
  }
  return pins;
}

Block lower_warpgroup_op(const ir::WarpgroupOp& op, const Location& at, Context& context) {
  using enum ir::WarpgroupOp::Kind;
  if (!context.target.has.wgmma) throw CompileError(at, "{} has no wgmma to order or to wait for", context.target.arch);
  if (op.kind == Commit) return {plain_instruction(at, "wgmma_commit", "wgmma.commit_group.sync.aligned")};
  Block block = pin_lent_registers(at, context);
  if (op.kind == Fence) {
    block.push_back(plain_instruction(at, "wgmma_fence", "wgmma.fence.sync.aligned"));
  } else {
    block.insert(block.begin(), lower_wgmma_wait({.pending = op.pending}, at, context).front());
  }
  return block;
}

}  // namespace

Stmt multiply_in_warp(const ir::MmaForm& form, std::vector<Expr> args, const Location& at) {
  const std::string_view sum = nvidia::accumulator_type_name(form.c);
  const std::string shape = format("m{}n{}k{}.row.col{}.{}.{}.{}.{}", form.m, form.n, form.k,
                                   form.saturates ? ".satfinite" : "", sum, type_name(form.a), type_name(form.b), sum);
  const auto if_sparse = [&](const std::string& text) { return form.sparse ? text : ""; };
  std::string name = format("mma_{}{}", if_sparse(format("sp{}_", form.selector)), shape);
  std::ranges::replace(name, '.', '_');
  const int a = form.a_words();
  const int b = form.b_words();
  const int c = form.c_words();
  const char* result = word_type(form.result_word());
  const char* operand = word_type(form.operand_word());
  const std::string given = constraint(form.operand_word());
  const std::string definition =
      format(kMultiply, name, if_sparse(", unsigned metadata"), result, result, operand, operand, operand, operand,
             if_sparse(".sp::ordered_metadata"), shape, operand_list(0, c), operand_list(c, a), operand_list(c + a, b),
             operand_list(0, c), if_sparse(format(", %{}, {}", c + a + b, form.selector)),
             operand_bindings("+" + constraint(form.result_word()), "d", c), operand_bindings(given, "a", a),
             operand_bindings(given, "b", b), if_sparse(", \"r\"(metadata)"));
  return invoke(at, name, definition, std::move(args));
}

Stmt pin_registers(const Buffer& registers, const Location& at, bool discards) {
  const DType word = registers->dtype == kFloat32 ? kFloat32 : kUInt32;
  const int64_t words = registers->dtype.bytes(product(constants_of(registers->shape))) / 4;
  const std::string name = format("{}_{}_{}", discards ? "discard" : "pin", words, word_type(word));
  return invoke(at, name,
                format(kPin, name, word_type(word), word_type(word),
                       operand_bindings((discards ? "=" : "+") + constraint(word), "r", words)),
                {address_of(registers, std::vector<Expr>(registers->rank(), 0))});
}

std::optional<Block> lower_matrix_op(const Stmt& stmt, Context& context) {
  const Location& at = stmt.location();
  if (const auto* op = stmt.as<ir::WarpMma>()) return lower_warp_mma(*op, at, context.target);
  if (const auto* op = stmt.as<ir::LoadMatrices>()) return lower_matrix_load(*op, at);
  if (const auto* op = stmt.as<ir::RegisterMove>()) return lower_register_move(*op, at, context);
  if (const auto* op = stmt.as<ir::WarpgroupOp>()) return lower_warpgroup_op(*op, at, context);
  return std::nullopt;
}

}  // namespace tileweave::lower
