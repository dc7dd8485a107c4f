#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/variance.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

/// Most tiles of a causal, windowed or ragged attention lie wholly within its mask. One test for the tile then does for
/// one at each element. A branch, rather than a loop of their own, keeps them in the same pipeline as the others.
namespace tileweave::passes {
namespace {

using ir::Op;

/// How much a value looks like one that masked elements get: a constant, and best of all one like -inf.
int masking(const Expr& value) {
  if (value->op == Op::Cast) return masking(value->args[0]);
  const bool is_constant = value->op == Op::IntConstant || value->op == Op::FloatConstant;
  return !is_constant ? 0 : value->int_value == 0 && value->float_value == 0 ? 1 : 2;
}

int masking(const Block& arm) {
  return arm.size() == 1 && arm[0].is<ir::Store>() ? masking(arm[0].as<ir::Store>()->value) : 0;
}

/// Rewrites one parallel loop for the tiles in which its masks hide nothing.
class MaskFolder {
 public:
  MaskFolder(const Stmt& loop, const Site& site, const analysis::Variance& variance)
      : variance_(variance),
        axes_(loop.as<ir::Parallel>()->vars),
        inner_vars_(ir::bound_in({loop})),
        folded_(fold({loop}, site)) {}

  const Block& folded() const { return folded_; }
  /// When that is right. Not set if the loop has no mask to fold.
  const Expr& is_idle() const { return is_idle_; }
  /// Whether the mask is one comparison of a row with a column, which then cuts through just the last few tiles.
  bool is_causal() const { return is_causal_; }

 private:
  Block fold(const Block& block, Site site) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const auto* let = stmt.as<ir::Let>()) values_.emplace(let->var, let->value);
      Stmt own = map_exprs(stmt, [&](const Expr& root) {
        return transform(root, [&](const Expr& expr) { return expr->op == Op::Select ? fold(expr, site) : expr; });
      });
      own = map_blocks(own, site, [&](const Block& nested, const Site& inner) { return fold(nested, inner); });
      append(result, own.is<ir::If>() ? fold(*own.as<ir::If>(), stmt.location(), site) : Block{own});
      site.step_over(stmt);
    }
    return result;
  }

  Expr fold(const Expr& choice, const Site& site) {
    const Expr &then = choice->args[1], &otherwise = choice->args[2];
    if (masking(then) == masking(otherwise)) return choice;
    return select(assuming(choice->args[0], masking(then) < masking(otherwise), site), then, otherwise);
  }

  Block fold(ir::If branch, const Location& at, const Site& site) {
    branch.condition = assuming(branch.condition, masking(branch.then) <= masking(branch.otherwise), site);
    if (const auto taken = as_int(branch.condition)) return *taken != 0 ? branch.then : branch.otherwise;
    return {{at, branch}};
  }

  /// What is left of `condition` in the tiles for which it is as near to `wanted` as one test can tell.
  Expr assuming(const Expr& condition, bool wanted, const Site& site) {
    switch (condition->op) {
      case Op::Variable: {
        const auto named = values_.find(condition->var);
        const bool is_open = named != values_.end() && !has_load(named->second);
        return is_open ? assuming(named->second, wanted, site) : condition;
      }
      case Op::Not: return logical_not(assuming(condition->args[0], !wanted, site));
      case Op::And:
      case Op::Or: {
        Expr first = assuming(condition->args[0], wanted, site);
        if (is_int(first, condition->op == Op::Or ? 1 : 0)) return first;
        return binary(condition->op, first, assuming(condition->args[1], wanted, site));
      }
      default: break;
    }
    const Expr test = everywhere(condition, wanted, site);
    if (!test || site.facts.proves(logical_not(test))) return condition;
    const Expr distance = site.facts.simplify(condition->args[1] - condition->args[0]);
    is_causal_ = !is_idle_ && std::ranges::all_of(axes_, [&](const ir::Var& axis) { return uses(distance, axis); });
    is_idle_ = is_idle_ ? logical_and(is_idle_, test) : test;
    return ir::bool_constant(wanted);
  }

  /// A test, the same in all threads, which implies that every element's `comparison` has the value `wanted`.
  Expr everywhere(const Expr& comparison, bool wanted, const Site& site) const {
    if ((comparison->op != Op::Less && comparison->op != Op::LessEqual) || comparison->args[0]->type != kInt32)
      return {};
    // It is `common + spread >= 0`, in 64 bits since a bound may be INT_MAX.
    const arith::LinearForm form = site.facts.linear_form(comparison->args[1] - comparison->args[0]);
    Expr common = ir::int_constant(kInt64, form.constant - (comparison->op == Op::Less ? 1 : 0));
    Expr spread = ir::int_constant(kInt64, 0);
    for (const auto& [atom, coefficient] : form.terms) {
      const bool is_inner = mentions(atom, [&](const ir::Var& var) { return inner_vars_.contains(var); });
      if (has_load(atom) || (!is_inner && variance_.varies(atom))) return {};
      Expr& side = is_inner ? spread : common;
      side = side + cast(kInt64, atom) * coefficient;
    }
    constexpr int64_t kLargestTile = 1 << 16;
    const arith::Interval bounds = site.facts.interval(spread);
    if (!bounds.within(-kLargestTile, kLargestTile)) return {};
    return wanted ? common + bounds.min >= 0 : common + bounds.max < 0;
  }

  const analysis::Variance& variance_;
  std::vector<ir::Var> axes_;
  std::set<ir::Var> inner_vars_;
  std::map<ir::Var, Expr> values_;
  Expr is_idle_;
  bool is_causal_ = false;
  Block folded_;
};

/// The fragment that a parallel loop writes, if it writes one and nothing else.
Buffer only_result_of(const Stmt& loop) {
  const ir::Effects effects = effects_of(loop);
  Buffer result;
  for (const ir::Access& access : effects.accesses) {
    if (!access.writes()) continue;
    if (access.region.buffer->scope != Scope::Fragment || (result && result != access.region.buffer)) return {};
    result = access.region.buffer;
  }
  return effects.opaque || effects.synchronizes || effects.jumps ? Buffer() : result;
}

bool changes_nothing(const Block& block) {
  return !contains(block, [](const Stmt& stmt) {
    const auto* store = stmt.as<ir::Store>();
    return store != nullptr ? !equal(store->value, load(store->buffer, store->indices))
                            : !stmt.is<ir::Let>() && !stmt.is<ir::Parallel>();
  });
}

/// `loop`, adding to what it would overwrite.
Stmt adding(const Stmt& loop) {
  const auto add = [](const Stmt& stmt) -> std::optional<Block> {
    const auto* store = stmt.as<ir::Store>();
    if (store == nullptr) return std::nullopt;
    return Block{{stmt.location(),
                  ir::Store{store->buffer, store->indices, load(store->buffer, store->indices) + store->value}}};
  };
  return ir::rewrite({loop}, add).front();
}

/// Whether no path through `block` has two stores.
bool stores_once(const Block& block) {
  const auto stores = [](const Stmt& stmt) { return ir::contains({stmt}, &Stmt::is<ir::Store>); };
  bool once = std::ranges::count_if(block, stores) <= 1;
  for (const Stmt& stmt : block)
    for_each_block(stmt, [&](const Block& nested) { once = once && !analysis::is_loop(stmt) && stores_once(nested); });
  return once;
}

class MaskSkipper {
 public:
  MaskSkipper(CompilationUnit& unit, const Setup& setup)
      : unit_(unit),
        variance_(analysis::Variance::among_threads(unit)),
        sums_elsewhere_(setup.strategy.tensor_columns > 0),
        team_(setup.target.tuning.threads_of_one_gemm) {}

  Block skip_in(Block block, Site site) {
    for (size_t position = 0; position < block.size(); ++position) {
      const Stmt stmt = block[position];
      if (!stmt.is_collective()) {
        block[position] = map_blocks(stmt, site, [&](const Block& nested, const Site& inner) {
          return contains(nested, &Stmt::is<ir::Gemm>) ? skip_in(nested, inner) : nested;
        });
      } else if (stmt.is<ir::Parallel>() && site.loop_depth > 0 && skip(block, position, site)) {
        unit_.remarks.add(Remark::Kind::Schedule, stmt.location(),
                          "the mask is skipped in the tiles of which it hides nothing");
      }
      site.step_over(stmt);
    }
    return block;
  }

 private:
  /// A loop that has other work too keeps its mask, since a branch would keep that work from overlapping the next.
  bool skip(Block& block, size_t position, const Site& site) {
    const Stmt loop = block[position];
    const Buffer result = only_result_of(loop);
    // A test for each row costs no more than the branch would.
    if (!result || loop.as<ir::Parallel>()->vars.size() < 2) return false;
    const MaskFolder masks(loop, site, variance_);
    if (!masks.is_idle()) return false;
    const Expr is_idle = site.facts.simplify(masks.is_idle());
    const Stmt plain = masks.folded().front();
    const Location& at = loop.location();
    if (is_int(is_idle, 1) || changes_nothing({plain})) {
      block[position] = is_int(is_idle, 1) ? plain : Stmt(at, ir::If{logical_not(is_idle), {loop}});
      return true;
    }
    const std::vector<size_t> gemms = gemms_after(block, position, result);
    if (gemms.empty() || !analysis::only_clears(plain, result, site)) return false;
    ir::Gemm first = *block[gemms.front()].as<ir::Gemm>();
    const Stmt masked(at, ir::If{logical_not(is_idle), {loop}});
    // After the gemm a mask costs an addition, but no longer holds the gemm up. Other threads' gemms then cover it.
    const bool goes_after = sums_elsewhere_ || (masks.is_causal() && site.threads.count > team_);
    if (goes_after && first.completion == ir::Gemm::Completion::InOrder && can_add_later(loop, result)) {
      block[position] = ir::with_fresh_bindings({plain}).front();
      block.insert(block.begin() + static_cast<ptrdiff_t>(gemms.back()) + 1, adding(masked));
    } else {
      first.clear = is_idle;
      block[position] = masked;
      block[gemms.front()] = {block[gemms.front()].location(), first};
    }
    return true;
  }

  static bool can_add_later(const Stmt& loop, const Buffer& sum) {
    return sum->dtype == kFloat32 && analysis::overwrites(loop, sum) && stores_once({loop}) &&
           std::ranges::none_of(effects_of(loop).accesses, &ir::Access::reads);
  }

  /// The positions of the gemms that add to what `block[start]` has put in `sum`, before anything else touches it.
  static std::vector<size_t> gemms_after(const Block& block, size_t start, const Buffer& sum) {
    std::vector<size_t> positions;
    for (size_t next = start + 1; next < block.size() && !analysis::escapes(block[next]); ++next) {
      if (!effects_of(block[next]).touches(sum)) continue;
      const auto* gemm = block[next].as<ir::Gemm>();
      if (gemm == nullptr || gemm->c.buffer != sum || !gemm->c.is_whole() || !is_int(gemm->clear, 0)) break;
      ir::Gemm clearing = *gemm;
      clearing.clear = ir::bool_constant(true);
      if (effects_of(Stmt(block[next].location(), clearing)).reads(sum) ||
          (!positions.empty() && gemm->completion != ir::Gemm::Completion::InOrder)) {
        break;
      }
      positions.push_back(next);
    }
    return positions;
  }

  CompilationUnit& unit_;
  analysis::Variance variance_;
  bool sums_elsewhere_;  // Gemms that sum in tensor memory cannot start from what the threads hold.
  int team_;
};

}  // namespace

void skip_idle_masks(CompilationUnit& unit, const Setup& setup) {
  if (!contains(unit.kernel.body, &Stmt::is<ir::Gemm>)) return;
  unit.kernel.body = MaskSkipper(unit, setup).skip_in(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::passes
