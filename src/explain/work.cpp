#include "explain/work.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "analysis/site.h"
#include "ir/control.h"
#include "ir/reducer_ops.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/unfold.h"
#include "ir/visit.h"

namespace tileweave::explain {
namespace {

using ir::Expr;
using ir::Op;
using ir::Stmt;

constexpr double kGiga = 1e9, kTera = 1e12;

double bytes_of(DType type) { return type.bits() / 8.0; }

bool is_arithmetic(const Expr& expr) {
  constexpr std::array kOps{Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max, Op::Math};
  return expr->type.is_float() && std::ranges::find(kOps, expr->op) != kOps.end();
}

/// The condition of a branch that ends in a jump, and has no other side.
std::optional<Expr> condition_of_jump(const Stmt& stmt) {
  const auto* branch = stmt.as<ir::If>();
  if (branch == nullptr || !branch->otherwise.empty() || !ends_in_jump(branch->then)) return std::nullopt;
  return branch->condition;
}

/// Whether a jump in `body` may cancel later iterations of its loop.
bool ends_early(const ir::Block& body) {
  return std::ranges::any_of(body, [](const Stmt& stmt) {
    return analysis::escapes(stmt) && contains(ir::Block{stmt}, [](const Stmt& nested) {
             return nested.is<ir::Jump>() && nested.as<ir::Jump>()->kind != ir::Jump::Kind::Continue;
           });
  });
}

arith::Facts facts_of(const ir::Function& function, const std::map<std::string, int64_t>& sizes) {
  std::set<ir::Var> variables;
  const auto collect = [&](const Expr& part) {
    if (part->op == Op::Variable) variables.insert(part->var);
  };
  for (const auto& [tensor, scalar] : function.parameters) {
    if (tensor) {
      for (const Expr& extent : tensor->shape) walk(extent, collect);
    } else if (scalar->type.is_int()) {
      variables.insert(scalar);
    }
  }
  arith::Facts facts;
  for (const auto& [name, value] : sizes) {
    bool found = false;
    for (const ir::Var& var : variables) {
      if (var->name != name) continue;
      if (!holds(var->type, arith::Interval{value, value}))
        throw CompileError(function.at, "`{}` is {}, which cannot hold {}", name, var->type, value);
      facts.bind_value(var, ir::int_constant(var->type, value));
      found = true;
    }
    if (!found) throw CompileError(function.at, "`{}` has no size or integer parameter `{}`", function.name, name);
  }
  return facts;
}

class WorkCounter {
 public:
  WorkCounter(const target::Target& target, arith::Facts sizes) : target_(target), sizes_(std::move(sizes)) {}

  void add(const ir::Kernel& kernel) { add(kernel.body, Executions(kernel, sizes_)); }

  Work finish() && {
    for (const auto& [tensor, traffic] : traffic_) {
      const std::optional<int64_t> elements = as_int(sizes_.simplify(element_count(tensor->shape)));
      for (const double bytes : {traffic.read, traffic.written}) {
        work_.requested_bytes += bytes;
        // Tensors made from an address may be many, under one name.
        const bool is_bounded = elements && !tensor->pointer;
        work_.memory_bytes +=
            is_bounded ? std::min(bytes, static_cast<double>(*elements) * bytes_of(tensor->dtype)) : bytes;
      }
    }
    work_.memory_seconds = work_.memory_bytes / (target_.peaks.memory_gb_per_second * kGiga);
    return std::move(work_);
  }

 private:
  struct Traffic {
    double read = 0, written = 0;
  };

  void add(const ir::Block& block, Executions here) {
    for (const Stmt& stmt : block) {
      add(stmt, stmt.is_collective() ? here.together() : here);
      if (const auto* let = stmt.as<ir::Let>()) {
        here.bind(let->var, let->value);
      } else if (const std::optional<Expr> condition = condition_of_jump(stmt)) {
        here = here.where(logical_not(*condition), stmt.location());
      } else if (analysis::escapes(stmt)) {
        here = here.guessing({stmt.location(), "what follows a jump is taken to run"});
      }
    }
  }

  void add(const Stmt& stmt, const Executions& here) {
    const Location& at = stmt.location();
    if (stmt.is<ir::Wait>() || stmt.is<ir::BlocksBarrier>()) return;
    for_each_expr(stmt, [&](const Expr& expr) { add(expr, here, at); });

    if (const auto* branch = stmt.as<ir::If>()) {
      add(branch->then, here.where(branch->condition, at));
      add(branch->otherwise, here.where(logical_not(branch->condition), at));
    } else if (const auto* loop = stmt.as<ir::For>()) {
      const Executions inside = here.for_each(loop->var, loop->extent, at);
      add(loop->body, ends_early(loop->body) ? inside.guessing({at, "the loop is taken to run to its end"}) : inside);
    } else if (const auto* parallel = stmt.as<ir::Parallel>()) {
      Executions inside = here;
      for (size_t i = 0; i < parallel->vars.size(); ++i)
        inside = inside.for_each(parallel->vars[i], parallel->extents[i], at);
      add(parallel->body, inside);
    } else if (const auto* open_loop = stmt.as<ir::While>()) {
      add(open_loop->body, here.guessing({at, "a `while` loop is taken to run once"}));
    } else if (const auto* unfold = stmt.as<ir::Unfold>()) {
      add_traffic(unfold->image, ir::Access::Kind::Read, here.together(), bytes_of(unfold->image->dtype),
                  unfold->dst.extents, at);
    } else {
      add_operations(stmt, here);
      add_accesses(stmt, here);
      for_each_block(stmt, [&](const ir::Block& nested) { add(nested, here); });
    }
  }

  void add(const Expr& expr, const Executions& here, const Location& at) {
    const auto is_global_load = [](const Expr& part) {
      return part->op == Op::Load && part->buffer->scope == ir::Scope::Global;
    };
    if (is_global_load(expr)) add_traffic(expr->buffer, ir::Access::Kind::Read, here, bytes_of(expr->type));
    if (is_arithmetic(expr)) add_scalar_flops(expr->type, times(here));
    for (size_t i = 0; i < expr->args.size(); ++i) {
      // An operand that loads nothing costs as much whether or not it is chosen.
      const std::optional<bool> when = contains(expr->args[i], is_global_load) ? evaluated_when(expr, i) : std::nullopt;
      add(expr->args[i], when ? here.where(*when ? expr->args[0] : logical_not(expr->args[0]), at) : here, at);
    }
  }

  void add_operations(const Stmt& stmt, const Executions& here) {
    if (const auto* gemm = stmt.as<ir::Gemm>()) {
      add_product_flops(gemm->a.buffer->dtype,
                        static_cast<double>(2 * gemm->m() * gemm->n() * gemm->k()) * times(here));
    } else if (const auto* reduce = stmt.as<ir::Reduce>()) {
      add_scalar_flops(reduce->dst->dtype, elements(here, reduce->src->shape, stmt.location()));
    } else if (const auto* step = stmt.as<ir::ReducerStep>(); step && step->kind == ir::ReducerStep::Kind::Update) {
      add_scalar_flops(step->reducer->dtype, times(here));
    }
  }

  /// All but the loads in its expressions.
  void add_accesses(const Stmt& stmt, const Executions& here) {
    using enum ir::Access::Kind;
    const Location& at = stmt.location();
    if (const auto* store = stmt.as<ir::Store>()) {
      add_traffic(store->buffer, Write, here, bytes_of(store->value->type));
    } else if (const auto* atomic = stmt.as<ir::Atomic>()) {
      const ir::Access::Kind kind = !atomic->value ? Read : atomic->kind == ir::Atomic::Kind::Store ? Write : Update;
      add_traffic(atomic->buffer, kind, here, bytes_of(atomic->type()));
    } else if (const auto* transfer = stmt.as<ir::Transfer>()) {
      for (const auto& [address, kind] : {std::pair(transfer->from, Read), std::pair(transfer->to, Write)}) {
        if (address->op == Op::AddressOf) {
          add_traffic(address->buffer, kind, here, 1.0 / transfer->threads, {transfer->bytes}, at);
        } else {
          note({at, "what is copied through a computed address is not counted"});
        }
      }
    } else if (stmt.is<ir::ExternCall>()) {
      note({at, "what extern code does is not counted"});
    } else {
      ir::Effects effects;
      stmt.declare_effects(effects);
      for (const ir::Access& access : effects.accesses) {
        const ir::Region& region = access.region;
        if (access.begins)
          add_traffic(region.buffer, access.kind, here, bytes_of(region.buffer->dtype), region.extents, at);
      }
    }
  }

  /// An access to a tile of `extents`, each of whose elements has `element_bytes`.
  void add_traffic(const ir::Buffer& buffer, ir::Access::Kind kind, const Executions& here, double element_bytes,
                   const std::vector<Expr>& extents = {}, const Location& at = {}) {
    if (buffer->scope != ir::Scope::Global || is_rank_table(buffer)) return;
    const double bytes = element_bytes * elements(here, extents, at);
    Traffic& traffic = traffic_[peer_family(buffer) ? buffer : storage_of(buffer)];
    if (kind != ir::Access::Kind::Write) traffic.read += bytes;
    if (kind != ir::Access::Kind::Read) traffic.written += bytes;
  }

  void add_product_flops(DType operand, double flops) {
    work_.product_flops += flops;
    work_.product_seconds += flops / product_flops_per_second(target_, operand);
  }

  void add_scalar_flops(DType type, double values) {
    if (!type.is_float()) return;
    const target::Peaks& peaks = target_.peaks;
    // Narrow floats are computed in pairs.
    const double tflops = type.scalar == Scalar::Float64 ? peaks.float64_tflops
                                                         : peaks.float32_tflops * (type.scalar_bits() < 32 ? 2 : 1);
    work_.scalar_flops += values * type.lanes;
    work_.scalar_seconds += values * type.lanes / (tflops * kTera);
  }

  /// Of a tile, over all executions.
  double elements(Executions here, const std::vector<Expr>& extents, const Location& at) {
    double fixed = 1;
    for (const Expr& extent : extents) {
      if (const std::optional<int64_t> size = here.constant(extent)) {
        fixed *= static_cast<double>(std::max<int64_t>(*size, 0));
      } else {
        here = here.for_each(ir::make_var("element", extent->type), extent, at);
      }
    }
    return fixed * times(here);
  }

  double times(const Executions& here) {
    const Executions::Count count = here.count();
    for (const Guess& guess : count.guesses) note(guess);
    return count.times;
  }

  void note(const Guess& guess) {
    const auto same = [&](const Guess& other) { return other.at == guess.at && other.text == guess.text; };
    if (std::ranges::none_of(work_.guesses, same)) work_.guesses.push_back(guess);
  }

  const target::Target& target_;
  arith::Facts sizes_;
  std::map<ir::Buffer, Traffic> traffic_;
  Work work_;
};

}  // namespace

double Work::seconds() const { return std::max({product_seconds, scalar_seconds, memory_seconds}); }

std::string_view Work::bound_by() const {
  if (memory_seconds >= std::max(product_seconds, scalar_seconds)) return "memory";
  return product_seconds >= scalar_seconds ? "tensor cores" : "arithmetic";
}

double product_flops_per_second(const target::Target& target, DType operand) {
  const target::Peaks& peaks = target.peaks;
  const int bits = operand.scalar_bits();
  if (bits == 64) return peaks.float64_tflops * kTera;
  if (operand.is_int() && bits > 8) return peaks.float32_tflops * kTera;
  if (bits == 32) return peaks.float16_tflops / 2 * kTera;
  if (operand.scalar == Scalar::Float4E2M1 && target.has.scaled_mma) return peaks.float16_tflops * 4 * kTera;
  const bool is_doubled = bits <= 8 && (operand.is_int() || target.has.fp8_mma);
  return peaks.float16_tflops * (is_doubled ? 2 : 1) * kTera;
}

Work count_work(const ir::Function& function, const target::Target& target,
                const std::map<std::string, int64_t>& sizes) {
  WorkCounter counter(target, facts_of(function, sizes));
  for (const ir::Kernel& kernel : function.kernels) counter.add(kernel);
  return std::move(counter).finish();
}

}  // namespace tileweave::explain
