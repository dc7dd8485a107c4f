#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/site.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/passes.h"

/// A body `head; middle; tail`, whose head ends with its first wgmma and whose tail starts with its last, becomes
///
///     head(0); middle(0);  for k from 1: { head(k); tail(k - 1); middle(k); }  tail(last)
///
/// so that the tensor cores have the tail's product to work on during the middle's scalar code.
namespace tileweave::nvidia {
namespace {

using analysis::Site;
using ir::Block;
using ir::Expr;
using ir::Stmt;

struct Parts {
  Block head, middle, tail;
};

/// Whether `stmt` has to stay after `earlier`.
bool follows(const Stmt& stmt, const Block& earlier, const CompilationUnit& unit) {
  const ir::Effects effects = effects_of(stmt);
  return std::any_of(earlier.begin(), earlier.end(), [&](const Stmt& other) {
    const std::vector<ir::Var> vars = bindings_of(other);
    const ir::Effects others = effects_of(other);
    return analysis::interfere(effects, others, unit.kernel) || (effects.opaque && others.opaque) ||
           std::any_of(vars.begin(), vars.end(), [&](const ir::Var& var) { return ir::uses({stmt}, var); });
  });
}

std::optional<Parts> cut(const Block& body, const CompilationUnit& unit) {
  auto head_end = std::find_if(body.begin(), body.end(), is_wgmma);
  if (head_end == body.end()) return std::nullopt;
  head_end = std::find_if_not(head_end + 1, body.end(), [](const Stmt& stmt) { return stmt.is<ir::ChannelRelease>(); });
  auto tail_begin = std::find_if(body.rbegin(), body.rend(), is_wgmma).base() - 1;
  while (tail_begin > head_end && (tail_begin - 1)->is<ir::ChannelAcquire>()) --tail_begin;
  if (tail_begin <= head_end) return std::nullopt;
  Parts parts{{body.begin(), head_end}, {head_end, tail_begin}};
  // Loops after the last gemm that do not depend on it are scalar work like the rest.
  for (const Stmt& stmt : Block(tail_begin, body.end())) {
    const bool is_free = stmt.is<layout::DistributedLoop>() && !follows(stmt, parts.tail, unit);
    (is_free ? parts.middle : parts.tail).push_back(stmt);
  }
  return parts;
}

bool can_rotate(const Parts& parts, const CompilationUnit& unit) {
  if (analysis::interfere(effects_of(parts.head), effects_of(parts.tail), unit.kernel)) return false;
  const auto feeds_tail = [&](const Stmt& stmt) {
    const std::vector<ir::Var> vars = bindings_of(stmt);
    return std::any_of(vars.begin(), vars.end(), [&](const ir::Var& var) { return uses(parts.tail, var); });
  };
  // The next head's loads may come after this tail's next load, which must not be waiting for this tail's slot.
  const auto holds_only_slot = [](const Stmt& stmt) {
    return stmt.is<ir::ChannelRelease>() && stmt.as<ir::ChannelRelease>()->channel->slots < 2;
  };
  return std::none_of(parts.head.begin(), parts.head.end(), feeds_tail) &&
         std::none_of(parts.middle.begin(), parts.middle.end(), feeds_tail) && !contains(parts.tail, holds_only_slot);
}

/// Moves what must wait for the tail's gemm, and all that depends on it, to the end.
Block waiting_last(const Block& middle, const Block& tail, const CompilationUnit& unit) {
  const ir::Effects in_flight = effects_of(tail);
  Block early;
  Block late;
  for (const Stmt& stmt : middle) {
    const bool waits = follows(stmt, late, unit) || analysis::interfere(effects_of(stmt), in_flight, unit.kernel);
    (waits ? late : early).push_back(stmt);
  }
  append(early, late);
  return early;
}

std::optional<Block> rotate(const Stmt& stmt, const Site& site, CompilationUnit& unit) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || loop->kind != ir::LoopKind::Pipelined || has_load(loop->extent)) return std::nullopt;
  const ir::Effects effects = effects_of(stmt);
  if (effects.jumps || effects.synchronizes || site.facts.proves(loop->extent <= 2)) return std::nullopt;
  const std::optional<Parts> parts = cut(loop->body, unit);
  if (!parts || !can_rotate(*parts, unit)) return std::nullopt;

  const Location& at = stmt.location();
  const Stmt& delayed = *std::find_if(parts->tail.begin(), parts->tail.end(), is_wgmma);
  unit.remarks.add(Remark::Kind::Schedule, delayed.location(), "runs one trip late, under that trip's scalar work");
  const auto at_iteration = [&](const Block& block, const Expr& iteration) {
    return substitute(block, {{loop->var, iteration}});
  };
  Block first = parts->head;
  append(first, parts->middle);
  Block result = with_fresh_bindings(at_iteration(first, 0));

  ir::For steady = *loop;
  steady.var = ir::make_var(loop->var->name + "_previous", loop->var->type);
  steady.extent = loop->extent - 1;
  steady.body = {{at, ir::Let{loop->var, Expr(steady.var) + 1}}};
  append(steady.body, parts->head);
  append(steady.body, at_iteration(parts->tail, steady.var));
  append(steady.body, waiting_last(parts->middle, parts->tail, unit));
  result.emplace_back(at, std::move(steady));
  append(result, with_fresh_bindings(at_iteration(parts->tail, loop->extent - 1)));
  return Block{{at, ir::If{loop->extent > 0, result}}};
}

}  // namespace

void overlap_gemms(CompilationUnit& unit, const Setup& setup) {
  if (!setup.strategy.overlap_gemms) return;
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit),
                             [&](const Stmt& stmt, const Site& site) { return rotate(stmt, site, unit); });
}

}  // namespace tileweave::nvidia
