#include <algorithm>

#include "analysis/variance.h"
#include "ir/control.h"
#include "ir/scalar.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/normalize/fragment_stores.h"
#include "passes/passes.h"
#include "support/math.h"

/// Each thread does a share of a collective, so all must reach it, as often as the others and with the same operands.
/// Whatever decides that is proved the same in all of them, or proved not to be, or left to the simulator.
namespace tileweave::passes {
namespace {

using ir::Jump;
using layout::RequireUniform;
using layout::ThreadRange;

/// The thread ranges of some collectives, each with the line of one that it runs.
using Teams = std::map<ThreadRange, Location>;

Teams teams_of(const Block& block, ThreadRange threads) {
  Teams teams;
  for (const Stmt& stmt : block) {
    if (stmt.is_collective()) {
      teams.emplace(threads, stmt.location());
      continue;
    }
    const auto* scope = stmt.as<layout::ThreadScope>();
    for_each_block(
        stmt, [&](const Block& nested) { teams.merge(teams_of(nested, scope != nullptr ? scope->threads : threads)); });
  }
  return teams;
}

Teams joined(Teams teams, const Teams& more) {
  teams.insert(more.begin(), more.end());
  return teams;
}

/// The collectives that a thread would miss by each kind of jump.
struct Missed {
  Teams by_break, by_continue, by_return;

  Missed and_also(const Teams& following) const {
    return {joined(following, by_break), joined(following, by_continue), joined(following, by_return)};
  }

  /// At the end of the body of a loop, which holds `repeated`.
  Missed in_loop(const Teams& repeated) const { return {repeated, {}, joined(repeated, by_return)}; }

  /// By the jumps that leave `stmt`.
  Teams by_jumps_of(const Stmt& stmt) const {
    if (const auto* jump = stmt.as<Jump>())
      return jump->kind == Jump::Kind::Break ? by_break : jump->kind == Jump::Kind::Continue ? by_continue : by_return;
    const Missed inner = analysis::is_loop(stmt) || stmt.is<ir::Parallel>() ? in_loop({}) : *this;
    Teams teams;
    for_each_block(stmt, [&](const Block& block) {
      for (const Stmt& nested : block) teams.merge(inner.by_jumps_of(nested));
    });
    return teams;
  }
};

/// The corner of the tile that the iterations of `loop` sweep through `indices`, axis by axis. Nothing unless each has
/// an element of its own: threads may well use their own values for anything else, such as partial sums.
std::vector<Expr> swept_corner(const Stmt& loop, const std::vector<Expr>& indices, const Site& site) {
  const ir::Parallel& parallel = *loop.as<ir::Parallel>();
  const std::set<ir::Var> inner = ir::bound_in({loop});
  const ir::Effects effects = effects_of(loop);
  const auto changes = [&](const Expr& part) {
    return (part->var && inner.contains(part->var)) || (part->buffer && effects.writes(part->buffer));
  };
  std::vector<Expr> corner;
  std::vector<Expr> steps;
  for (const Expr& index : indices) {
    Expr start = 0;
    for (const auto& [atom, coefficient] : site.facts.linear_form(index).terms) {
      if (!contains(atom, changes)) {
        start = start + cast(kInt64, atom) * coefficient;
      } else if (!has_load(atom)) {
        steps.push_back(atom);
      }
    }
    corner.push_back(start);
  }
  for (size_t axis = 0; axis < parallel.vars.size(); ++axis) {
    const auto follows = [&](const Expr& step) { return uses(step, parallel.vars[axis]); };
    if (!is_int(parallel.extents[axis], 1) && std::ranges::none_of(steps, follows)) return {};
  }
  return steps.empty() ? std::vector<Expr>() : corner;
}

class UniformityCheck {
 public:
  explicit UniformityCheck(const CompilationUnit& unit)
      : variance_(analysis::Variance::among_threads(unit)),
        own_copies_(FragmentStores(unit, variance_).of_own_values) {}

  /// `missed` is what lies beyond the end of `block`.
  Block run(const Block& block, Site site, const Missed& missed) {
    std::vector<Teams> following(block.size());
    for (size_t i = block.size(); i-- > 1;) following[i - 1] = joined(teams_of({block[i]}, site.threads), following[i]);
    Block result;
    for (size_t i = 0; i < block.size(); site.step_over(block[i++])) {
      const Stmt& stmt = block[i];
      if (stmt.is_collective()) {
        append(result, check_operands(stmt, site));
        result.push_back(stmt);
      } else if (has_collective(stmt) || analysis::escapes(stmt)) {
        append(result, with_control_checked(stmt, site, missed.and_also(following[i])));
      } else {
        result.push_back(stmt);
      }
    }
    return result;
  }

 private:
  Block with_control_checked(const Stmt& stmt, const Site& site, const Missed& missed) {
    const Teams own = teams_of({stmt}, site.threads);
    const Missed inner = analysis::is_loop(stmt) ? missed.in_loop(own) : missed;
    Stmt checked =
        map_blocks(stmt, site, [&](const Block& block, const Site& inside) { return run(block, inside, inner); });
    Block before;
    Block after;
    for (const auto& [threads, collective] : joined(own, missed.by_jumps_of(stmt))) {
      Block checks;
      for_each_expr(stmt, [&, &team = threads, &at = collective](const Expr& value) {
        append(checks, check(value, team, stmt, site, at));
      });
      if (!stmt.is<ir::While>() || checks.empty()) {
        append(before, checks);
        continue;
      }
      // Its condition is read before each iteration, so each thread tells what it has found.
      const RequireUniform& check = *checks.front().as<RequireUniform>();
      const auto found = [&](bool value) {
        return Stmt(stmt.location(), RequireUniform{check.sequence, check.threads, ir::bool_constant(value)});
      };
      checked = ir::map_blocks(checked, [&](Block body) {
        body.insert(body.begin(), found(true));
        return body;
      });
      after.push_back(found(false));
    }
    before.push_back(checked);
    append(before, after);
    return before;
  }

  Block check_operands(const Stmt& stmt, const Site& site) {
    Block checks;
    std::vector<Expr> seen;
    const auto require = [&](const Expr& value) {
      if (!variance_.varies(value) || std::ranges::any_of(seen, [&](const Expr& other) { return equal(other, value); }))
        return;
      seen.push_back(value);
      append(checks, check(value, site.threads, stmt, site, stmt.location()));
    };
    for_each_expr(stmt, require);
    for (const Buffer& buffer : ir::buffers_of({without_blocks(stmt)}))
      std::ranges::for_each(description_of(buffer), require);
    if (stmt.is<ir::Parallel>()) {
      std::ranges::for_each(corners_in(stmt, site), require);
    } else {
      // One thread works for all, with its own operands.
      for_each_block(stmt, [&](const Block& block) {
        for (const Stmt& nested : block) {
          if (bindings_of(nested).empty() && !mentions_inner(nested, stmt)) for_each_expr(nested, require);
        }
      });
    }
    for (const Buffer& fragment : own_copies_) {
      if (site.threads.count > 1 && effects_of(stmt).reads(fragment))
        checks.push_back(copies_agree(fragment, stmt, site));
    }
    return checks;
  }

  static bool mentions_inner(const Stmt& nested, const Stmt& outer) {
    const std::set<ir::Var> inner = ir::bound_in({outer});
    return ir::mentions({nested}, [&](const ir::Var& var) { return inner.contains(var); });
  }

  std::vector<Expr> corners_in(const Stmt& loop, const Site& site) const {
    const std::set<ir::Var> inner = ir::bound_in({loop});
    const auto is_threads_own = [&](const Expr& part) {
      if (part->var) return !inner.contains(part->var) && variance_.varies(part);
      return part->buffer && variance_.varies(part->buffer);
    };
    const auto has_own_value = [&](const Stmt& stmt) {
      bool found = false;
      for_each_expr(stmt, [&](const Expr& expr) { found = found || contains(expr, is_threads_own); });
      return found;
    };
    const Block& body = loop.as<ir::Parallel>()->body;
    if (contains(body, ir::is_return)) {
      throw CompileError(loop.location(), "T.thread_return() inside this T.Parallel would skip other iterations too")
          .help("put the rest of the body under an `if`");
    }
    if (!contains(body, has_own_value)) return {};
    std::vector<Expr> corners;
    walk(body, site.inside(loop), [&](const Stmt& stmt, const Site& here) {
      for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
        const Buffer& buffer = access.region.buffer;
        const std::vector<Expr> corner = swept_corner(loop, access.region.origin, here);
        if (buffer->scope == Scope::Local || corner.empty()) continue;
        corners.insert(corners.end(), corner.begin(), corner.end());
        if (!mentions(buffer, [&](const ir::Var& var) { return inner.contains(var); }))
          std::ranges::copy(description_of(buffer), std::back_inserter(corners));
      }
    });
    return corners;
  }

  Stmt copies_agree(const Buffer& fragment, const Stmt& reader, const Site& site) {
    const ir::Var element = ir::make_var("element");
    const Expr value = load(fragment, ir::scalar::unflatten(element, fragment->shape));
    const Stmt check(reader.location(), RequireUniform{++sequences_, site.threads, value});
    return {reader.location(), ir::For{element, product(constants_of(fragment->shape)), {check}}};
  }

  /// What makes sure that the threads of `team` that get to `stmt` agree on `value`.
  Block check(const Expr& value, ThreadRange team, const Stmt& stmt, const Site& site, const Location& collective) {
    if (!variance_.varies(value)) return {};
    const arith::Interval present = site.facts.interval(site.thread);
    const int first = std::max(team.begin, static_cast<int>(present.min));
    const ThreadRange threads{first, std::min(team.end(), static_cast<int>(present.max) + 1) - first};
    if (threads.count <= 1) return {};

    const arith::Facts facts = site.narrowed_to(threads).facts;
    const Expr simple = facts.simplify(value);
    if (!variance_.varies(simple)) return {};
    const auto in_thread = [&](int thread) { return facts.simplify(substitute(simple, {{site.thread, thread}})); };
    const Expr in_first = in_thread(first);
    int other = first + 1;
    while (other < threads.end() && equal(in_thread(other), in_first)) ++other;
    if (other == threads.end() && !variance_.varies(in_first)) return {};
    if (has_load(simple) || variance_.varies(in_first))
      return {{stmt.location(), RequireUniform{++sequences_, threads, value}}};

    CompileError error(stmt.location(), "{} {} together, but `{}` is {} in thread {} and {} in thread {}", team,
                       stmt.is_collective() ? "run this tile operation" : "must take this path", value, in_first, first,
                       in_thread(other), other);
    if (!stmt.is_collective()) error.note(collective, "they share this tile operation");
    throw error.help("give each group of threads a branch of its own, such as `if tx < 32:`, or use T.serial loops");
  }

  analysis::Variance variance_;
  std::set<Buffer> own_copies_;
  int sequences_ = 0;
};

}  // namespace

void check_uniformity(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = UniformityCheck(unit).run(unit.kernel.body, Site::at_start(unit), {});
}

}  // namespace tileweave::passes
