#include "nvidia/lower/vectorize.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "nvidia/lower/half_pairs.h"
#include "nvidia/lower/lane_condition.h"
#include "nvidia/lower/runs.h"

namespace tileweave::lower {
namespace {

using ir::Op;

constexpr const char* kCopyAsync = R"(template <int kBytes>
TW_INLINE void cp_async(unsigned to, const void* from, bool inside) {
  const unsigned read = inside ? kBytes : 0;  // What is not read is filled with zeros.
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(read), "n"(kBytes) : "memory");
  }
})";

class Vectorizer {
 public:
  Vectorizer(ir::Var lane, int64_t lanes, Location at, Site site, bool asynchronous, Context& context)
      : lane_(std::move(lane)),
        lanes_(lanes),
        at_(std::move(at)),
        site_(std::move(site)),
        asynchronous_(asynchronous),
        context_(context) {}

  Block run(const Block& body) && {
    Block unchecked = body;
    std::erase_if(unchecked, &Stmt::is<ir::Assert>);
    effects_ = analysis::summary_of(unchecked);
    if (effects_.opaque || effects_.synchronizes || effects_.jumps) return one_by_one(body);
    const Block rest = unpack_in_pairs(hoist_lets(body));
    if (analysis::summary_of(rest).opaque) return one_by_one(body);  // An assertion that the lanes do not share.
    const auto* store = rest.size() == 1 ? rest.front().as<ir::Store>() : nullptr;
    std::optional<Block> whole;
    if (store != nullptr && asynchronous_) whole = as_asynchronous_copy(*store, rest.front().location());
    if (!rest.empty() && rest.back().is<ir::If>()) whole = as_branch(rest);
    const Block iterations = whole ? *whole : one_by_one(stage_accesses(rest));
    append(before_, iterations);
    for (auto writes = delayed_.rbegin(); writes != delayed_.rend(); ++writes) append(before_, *writes);
    return std::move(before_);
  }

 private:
  Block one_by_one(const Block& body) const {
    return body.empty() ? body : ir::with_fresh_bindings({{at_, ir::For{lane_, lanes_, body, ir::LoopKind::Unrolled}}});
  }

  /// Whether `expr` has the same value before and after the iterations as in them.
  bool is_stable(const Expr& expr) const {
    const auto is_written = [&](const Expr& part) {
      return part->buffer && analysis::may_be_written(part->buffer, effects_, context_.unit.kernel);
    };
    return !mentions(expr, [&](const ir::Var& var) { return inner_vars_.contains(var); }) &&
           !contains(expr, is_written);
  }

  bool is_shared(const Expr& expr) const { return is_stable(expr) && !uses(expr, lane_); }

  std::optional<LaneCondition> for_lanes(const Expr& condition) const {
    return is_stable(condition) ? across_lanes(condition, lane_, lanes_, site_.facts) : std::nullopt;
  }

  int64_t width_of(const Buffer& buffer, const std::vector<Expr>& indices) const {
    const bool is_fixed =
        std::ranges::all_of(indices, [&](const Expr& index) { return is_stable(index); }) &&
        std::ranges::all_of(description_of(buffer), [&](const Expr& part) { return is_shared(part); });
    const Refusal refuse = in_memory(buffer) ? context_.unit.remarks.against(at_, "wider access") : Refusal();
    return is_fixed ? widest_run(buffer, indices, lane_, lanes_, site_, context_, refuse) : 1;
  }

  /// Moves what all lanes share ahead of them, and writes out the index arithmetic that they do not.
  Block hoist_lets(const Block& body) {
    Block rest;
    ir::Substitution inlined;
    for (const Stmt& original : body) {
      const Stmt stmt = inlined.empty() ? original : ir::substitute({original}, inlined).front();
      const auto* let = stmt.as<ir::Let>();
      const bool is_first_effect = std::ranges::all_of(rest, &Stmt::is<ir::Let>);
      const auto* check = is_first_effect ? stmt.as<ir::Assert>() : nullptr;
      if ((let != nullptr && is_shared(let->value)) || (check != nullptr && is_shared(check->condition))) {
        before_.push_back(stmt);
        site_.step_over(stmt);
      } else if (let != nullptr && !let->var->type.is_float() && !let->var->type.is_handle() && is_stable(let->value) &&
                 !has_load(let->value)) {
        inlined[let->var] = let->value;
      } else {
        for (const ir::Var& var : bindings_of(stmt)) inner_vars_.insert(var);
        rest.push_back(stmt);
      }
    }
    return rest;
  }

  /// If `body` only stores 16-bit floats that it makes from small integers, they are worked out ahead of it.
  Block unpack_in_pairs(const Block& body) {
    const auto* store = body.empty() ? nullptr : body.back().as<ir::Store>();
    constexpr size_t kMostNames = 6;  // Writing one out may double the expression.
    if (store == nullptr || store->value->type.bits() != 16 || body.size() > kMostNames + 1 ||
        !std::all_of(body.begin(), body.end() - 1, std::mem_fn(&Stmt::is<ir::Let>)))
      return body;
    Expr value = store->value;
    for (auto let = body.rbegin() + 1; let != body.rend(); ++let) {
      const auto& [name, named] = *let->as<ir::Let>();
      value = substitute(value, {{name, named}});
    }
    if (!unpacks_integers(value, site_.facts)) return body;
    const Expr staged = stage_loads(value, ir::bool_constant(true));
    const Buffer values = staging(store->buffer->name + "_unpacked", value->type);
    const Location& at = body.back().location();
    append(before_, unrolled(at, "pair", lanes_ / 2, [&](const Expr& pair) {
             return Block{{at, ir::Store{values, {pair * 2}, as_pair(staged, lane_, pair * 2, site_.facts)}}};
           }));
    Block rest(body.begin(), body.end() - 1);
    rest.emplace_back(at, ir::Store{store->buffer, store->indices, load(values, {lane_})});
    return rest;
  }

  /// Tests the condition of the branch that ends `body` once for all lanes, so that the accesses in it can be vectors.
  std::optional<Block> as_branch(const Block& body) const {
    const Stmt& stmt = body.back();
    const ir::If& branch = *stmt.as<ir::If>();
    const std::optional<LaneCondition> lanes = for_lanes(branch.condition);
    const auto is_in_memory = [](const ir::Access& access) { return in_memory(access.region.buffer); };
    // What comes before the branch is repeated in each arm.
    if (!lanes || (body.size() > 1 && std::ranges::none_of(effects_of(stmt).accesses, is_in_memory)))
      return std::nullopt;
    const auto arm = [&](const Block& block, const Site& site) {
      Block whole(body.begin(), body.end() - 1);
      append(whole, block);
      return Vectorizer(lane_, lanes_, at_, site, asynchronous_, context_).run(with_fresh_bindings(whole));
    };
    Site taken = site_;
    taken.facts.assume(lanes->for_all);
    const Block otherwise = lanes->is_exact ? arm(branch.otherwise, site_) : one_by_one(body);
    return Block{{stmt.location(), ir::If{lanes->for_all, arm(branch.then, taken), otherwise}}};
  }

  std::vector<Expr> at_lane(const std::vector<Expr>& indices, const Expr& lane) const {
    return substitute_all(indices, {{lane_, lane}});
  }

  /// Whether no run of this access can straddle the tensor's edge.
  bool stays_whole(const Buffer& buffer, const std::vector<Expr>& indices, int64_t width) const {
    return buffer->scope != Scope::Global || site_.facts.proves(indices.back() < buffer->shape.back()) ||
           !context_.unit.switches.guard_global_accesses ||
           context_.unit.alignment.rows_are_whole(buffer, buffer->dtype.bytes(width), site_.facts);
  }

  /// `move(first lane, width)` for each run of an access, element by element where one straddles the tensor's edge.
  Block for_each_run(const Buffer& buffer, const std::vector<Expr>& indices, int64_t width,
                     const std::function<Stmt(const Expr&, int)>& move) const {
    return unrolled(at_, "run", lanes_ / width, [&](const Expr& run) {
      const Stmt wide = move(run * width, static_cast<int>(width));
      if (stays_whole(buffer, indices, width)) return Block{wide};
      const Block narrow =
          unrolled(at_, "element", width, [&](const Expr& element) { return Block{move(run * width + element, 1)}; });
      return Block{
          {at_, ir::If{at_lane(indices, run * width).back() < buffer->shape.back() - (width - 1), {wide}, narrow}}};
    });
  }

  std::optional<Block> as_asynchronous_copy(const ir::Store& store, const Location& at) const {
    Expr source = store.value;
    Expr wanted = ir::bool_constant(true);
    const Expr zero = ir::constant(source->type, 0);
    if (source->op == Op::Select && !equal(source->args[2], zero)) {
      const auto arm = [&](int which) {
        return Block{{at, ir::Store{store.buffer, store.indices, source->args[which]}}};
      };
      return as_branch({{at, ir::If{source->args[0], arm(1), arm(2)}}});
    }
    if (source->op == Op::Select) {
      const std::optional<LaneCondition> lanes = for_lanes(source->args[0]);
      if (!lanes || !lanes->is_exact) return std::nullopt;
      wanted = lanes->for_all;
      source = source->args[1];
    }
    if (store.buffer->scope != Scope::Shared) return std::nullopt;
    const Refusal refuse = context_.unit.remarks.against(at_, "cp.async");
    if (source->op != Op::Load || source->buffer->scope != Scope::Global)
      return refuse("the elements are converted or computed on their way")
          .help("copy them as they are, and convert them where they are read");
    const Buffer& tensor = source->buffer;
    const int64_t width = std::min(width_of(tensor, source->args), width_of(store.buffer, store.indices));
    const int64_t bytes = tensor->dtype.bytes(width);
    if (width == 1 || bytes < 4) return refuse("it takes vectors of at least 4 bytes");
    if (!equal(context_.unit.safe_value(tensor), zero)) return refuse("it can pad `{}` only with zeros", tensor->name);
    if (!stays_whole(tensor, source->args, width))
      return refuse("a vector may straddle the edge of `{}`", tensor->name);
    return unrolled(at_, "run", lanes_ / width, [&](const Expr& run) {
      const std::vector<Expr> from = at_lane(source->args, run * width);
      const Expr to = shared_address(store.buffer, at_lane(store.indices, run * width));
      const Expr inside = logical_and(wanted, is_inside(tensor, from, width, site_, context_));
      return Block{copy_run_asynchronously(at_, to, address_of(tensor, from), inside, bytes)};
    });
  }

  Buffer staging(const std::string& name, DType type) const {
    return ir::make_on_chip_buffer(name, type, Scope::Local, {lanes_}, at_);
  }

  Block stage_accesses(const Block& body) {
    Block result;
    for (const Stmt& stmt : body) {
      const auto stage = [&](const Expr& expr) { return stage_loads(expr, ir::bool_constant(true)); };
      result.push_back(stmt.is<ir::While>() ? stmt : map_exprs(stmt, stage));
      analysis::summarize(earlier_, effects_of(stmt));
    }
    // Delayed writes keep their order, so only what stays in place can hold an earlier one back.
    ir::Effects later;
    for (size_t i = body.size(); i-- > 0;) {
      const Location& at = body[i].location();
      std::optional<Stmt> delayed;
      if (const auto* store = result[i].as<ir::Store>()) delayed = stage_store(*store, later, at);
      if (const auto* atomic = result[i].as<ir::Atomic>()) delayed = stage_atomic(*atomic, later, at);
      ir::Effects own = effects_of(body[i]);
      if (delayed) {
        result[i] = *delayed;
        std::erase_if(own.accesses, [](const ir::Access& access) { return access.writes(); });
      }
      analysis::summarize(later, own);
    }
    return result;
  }

  /// `expr` is evaluated only if `reached`.
  Expr stage_loads(const Expr& expr, const Expr& reached) {
    if (expr->op == Op::Load && in_memory(expr->buffer) && expr->type == expr->buffer->dtype) {
      if (Expr staged = stage_load(expr, reached)) return staged;
    }
    std::vector<Expr> args = expr->args;
    const std::optional<LaneCondition> choice = evaluated_when(expr, 1).has_value() ? for_lanes(args[0]) : std::nullopt;
    for (size_t i = 0; i < args.size(); ++i) {
      const std::optional<bool> when = evaluated_when(expr, i);
      if (when && choice && choice->is_exact) {
        args[i] = stage_loads(args[i], logical_and(reached, *when ? choice->for_all : logical_not(choice->for_all)));
      } else if (!when || may_load_regardless(args[i], args[0])) {
        args[i] = stage_loads(args[i], reached);
      }
    }
    return with_args(expr, std::move(args));
  }

  /// Whether the lanes that `condition` turns away may make the loads of `expr` too, for the sake of a vector.
  bool may_load_regardless(const Expr& expr, const Expr& condition) const {
    const analysis::CompilationUnit& unit = context_.unit;
    // Such a condition may be all that keeps the kernel from a tensor that its caller has left out.
    const auto is_switch = [&](const Expr& part) {
      return part->type == kBool && unit.alignment.is_known_at_launch(part);
    };
    const auto is_risky = [&](const Expr& part) {
      return part->buffer && in_memory(part->buffer) && !context_.is_constant_tensor(part->buffer);
    };
    return unit.switches.guard_global_accesses && !contains(expr, is_risky) &&
           !contains(site_.facts.simplify(condition), is_switch);
  }

  Expr stage_load(const Expr& access, const Expr& reached) {
    const Buffer& buffer = access->buffer;
    if (analysis::may_be_written(buffer, earlier_, context_.unit.kernel)) return {};
    for (const auto& [original, staged] : staged_loads_) {
      if (equal(original, access)) return staged;
    }
    const int64_t width = width_of(buffer, access->args);
    if (width == 1) return {};
    const Buffer values = staging(buffer->name + "_in", buffer->dtype);
    // Values left over from the last run would tie all runs to the same registers, and so to one load at a time.
    const Stmt clear(at_, ir::Store{values, {lane_}, ir::constant(buffer->dtype, 0)});
    before_.emplace_back(
        at_,
        ir::If{reached,
               for_each_run(
                   buffer, access->args, width,
                   [&](const Expr& first, int count) {
                     return Stmt(at_, ir::Store{values, {first}, load(buffer, at_lane(access->args, first), count)});
                   }),
               is_int(reached, 1) ? Block() : one_by_one({clear})});
    Expr staged = load(values, {lane_});
    if (is_int(reached, 1)) staged_loads_.emplace_back(access, staged);
    return staged;
  }

  bool is_touched(const Buffer& buffer, const ir::Effects& effects) const {
    return std::ranges::any_of(effects.accesses, [&](const ir::Access& access) {
      return analysis::may_overlap(access.region.buffer, buffer, context_.unit.kernel);
    });
  }

  std::optional<Stmt> stage_store(const ir::Store& store, const ir::Effects& later, const Location& at) {
    const Buffer& buffer = store.buffer;
    const bool packs = is_packing(store.value);
    if (!(in_memory(buffer) || packs) || store.value->type != buffer->dtype || is_touched(buffer, later))
      return std::nullopt;
    const int64_t width = width_of(buffer, store.indices);
    if (width == 1) return std::nullopt;
    const Expr& value = packs ? store.value->args[0] : store.value;
    const Buffer values = staging(buffer->name + "_out", value->type);
    delayed_.push_back(for_each_run(buffer, store.indices, width, [&](const Expr& first, int count) {
      return Stmt(at, ir::Store{buffer, at_lane(store.indices, first),
                                cast(buffer->dtype.with_lanes(count), load(values, {first}, count))});
    }));
    return Stmt(at, ir::Store{values, {lane_}, value});
  }

  std::optional<Stmt> stage_atomic(const ir::Atomic& atomic, const ir::Effects& later, const Location& at) {
    const Buffer& buffer = atomic.buffer;
    const bool is_float_sum =
        atomic.kind == ir::Atomic::Kind::Add && buffer->dtype.is_float() && buffer->dtype.bits() <= 32;
    if (!is_float_sum || atomic.result || buffer->scope != Scope::Global || atomic.value->type != buffer->dtype ||
        is_touched(buffer, later)) {
      return std::nullopt;
    }
    const int64_t width = std::min<int64_t>(width_of(buffer, atomic.indices), 4);
    if (width == 1) return std::nullopt;
    const Buffer values = staging(buffer->name + "_out", buffer->dtype);
    delayed_.push_back(for_each_run(buffer, atomic.indices, width, [&](const Expr& first, int count) {
      return Stmt(at, ir::Atomic{atomic.kind,
                                 buffer,
                                 at_lane(atomic.indices, first),
                                 load(values, {first}, count),
                                 {},
                                 atomic.order,
                                 atomic.scope});
    }));
    return Stmt(at, ir::Store{values, {lane_}, atomic.value});
  }

  ir::Var lane_;
  int64_t lanes_;
  Location at_;
  Site site_;
  bool asynchronous_;
  Context& context_;
  ir::Effects effects_, earlier_;  // Of the whole body, and of the statements before the current one.
  std::set<ir::Var> inner_vars_;
  std::vector<std::pair<Expr, Expr>> staged_loads_;
  Block before_;
  std::vector<Block> delayed_;  // The writes that follow the iterations, last first.
};

}  // namespace

Block vectorize(const Block& body, const ir::Var& lane, int64_t lanes, const Location& at, Site site, bool asynchronous,
                Context& context) {
  site.facts.bind_range(lane, lanes);
  return Vectorizer(lane, lanes, at, std::move(site), asynchronous, context).run(body);
}

Stmt copy_run_asynchronously(const Location& at, const Expr& to, const Expr& from, const Expr& inside, int64_t bytes) {
  return with_access(invoke(at, "cp_async", kCopyAsync, {to, from, inside}, {bytes}),
                     {"cp.async", static_cast<int>(bytes)});
}

int64_t lanes_within(int64_t iterations) {
  constexpr int64_t kMostLanes = 16;
  return std::min(iterations & -iterations, kMostLanes);
}

}  // namespace tileweave::lower
