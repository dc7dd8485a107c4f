#include <algorithm>
#include <utility>

#include "ir/annotations.h"
#include "ir/cluster.h"
#include "ir/control.h"
#include "ir/folding.h"
#include "ir/manual_ops.h"
#include "ir/scale_ops.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"
#include "support/math.h"

/// Each unit puts its operands in a slot of its own, all meet, and each reads all slots in order. The blocks of a
/// cluster each have all the slots, and fill each other's. If those would be large, each block combines one share of
/// the operands and sends that to the others, unless it is all that they go on to read.
namespace tileweave::passes {
namespace {

using ir::Collective;
using Indices = std::vector<Expr>;

constexpr int kLongestUnrolledFold = 16;
constexpr int64_t kMostBytesSentToAll = 4096;

struct Group {
  Expr unit;
  int count = 1;
  int span = 0;  // The threads that share their slots, if they are fewer than a block.
};

/// The part of an operand that one of `count` blocks combines. One that lacks the axis is not cut.
struct Cut {
  int axis = -1, count = 1;

  bool applies_to(const Buffer& operand) const { return axis >= 0 && axis < static_cast<int>(depth_of(operand)); }
  Region share(const Buffer& operand, const Expr& unit) const {
    Region region = Region::whole(operand);
    if (!applies_to(operand)) return region;
    region.extents[axis] = region.extents[axis] / count;
    region.origin[axis] = unit * region.extents[axis];
    return region;
  }
};

Region slot_of(const Buffer& slots, const Expr& unit) {
  Region region = Region::whole(slots);
  region.origin[0] = unit;
  region.extents[0] = 1;
  region.axes.erase(region.axes.begin());
  return region;
}

class Expansion {
 public:
  Expansion(const Collective& op, Location at, Group group) : op_(op), at_(std::move(at)), group_(std::move(group)) {}

  Block in_block() && {
    const std::vector<Buffer> slots = make_slots({});
    for (size_t k = 0; k < slots.size(); ++k) copy(Region::whole(op_.operands[k]), slot_of(slots[k], group_.unit));
    meet();
    if (slots.empty()) return std::move(result_);
    read(slots, op_.operands);
    meet();
    return std::move(result_);
  }

  /// Leaves the shares that `cut` gives this block in `shares`, or if that is null, all of the result in the operands.
  Block in_cluster(const Cut& cut, std::map<Buffer, Buffer>* shares, bool repeats) && {
    const std::vector<Buffer> slots = make_slots(cut);
    for (size_t k = 0; k < slots.size(); ++k) {
      const Buffer staged = in_shared_memory(op_.operands[k]);
      send([&](const Expr& peer) { return std::pair(cut.share(staged, peer), slot_of(slots[k], group_.unit)); });
    }
    meet();
    if (slots.empty()) return std::move(result_);
    std::vector<Buffer> results = op_.operands;
    for (Buffer& result : results) {
      if (cut.applies_to(result)) result = like(result, "_share", Scope::Fragment, cut.share(result, 0).extents);
    }
    read(slots, results);
    for (size_t k = 0; k < results.size() && shares != nullptr; ++k) {
      if (results[k] != op_.operands[k]) (*shares)[op_.operands[k]] = results[k];
    }
    if (cut.axis >= 0 && shares == nullptr) spread(cut, results);
    if (repeats) meet();
    return std::move(result_);
  }

 private:
  Buffer like(const Buffer& operand, const std::string& suffix, Scope scope, const Indices& shape) const {
    return ir::make_on_chip_buffer(operand->name + suffix, operand->dtype, scope, constants_of(shape), at_);
  }

  std::vector<Buffer> make_slots(const Cut& cut) {
    std::vector<Buffer> slots;
    for (const Buffer& operand : op_.operands) {
      Indices shape = cut.share(operand, 0).extents;
      shape.insert(shape.begin(), group_.count);
      slots.push_back(like(operand, "_slots", Scope::Shared, shape));
      if (group_.span > 0) result_.emplace_back(at_, ir::DeclarePrivate{slots.back(), group_.span});
      if (op_.kind == Collective::Kind::AllGather) break;
    }
    return slots;
  }

  void copy(const Region& src, const Region& dst) {
    const ir::Copy op{src, dst};
    const bool is_plain = !src.axes.empty() && src.buffer->scope != Scope::Local && dst.buffer->scope != Scope::Local;
    result_.push_back(is_plain ? Stmt(at_, op) : copy_as_loop(op, at_, {}));
  }

  Buffer in_shared_memory(const Buffer& operand) {
    Buffer staged = like(operand, "_sent", Scope::Shared, operand->shape);
    copy(Region::whole(operand), Region::whole(staged));
    return staged;
  }

  /// Each block starts with itself, so that they do not all write to the same one at once.
  void send(const std::function<std::pair<Region, Region>(const Expr&)>& regions) {
    const ir::Var turn = ir::make_var("turn");
    const Expr peer = (group_.unit + turn) % group_.count;
    const auto [src, dst] = regions(peer);
    const Stmt copy(at_, ir::PeerCopy{.src = src, .dst = dst, .block = peer});
    result_.emplace_back(at_, ir::For{turn, group_.count, {copy}, ir::LoopKind::Unrolled});
  }

  void spread(const Cut& cut, const std::vector<Buffer>& results) {
    Block after;
    for (size_t k = 0; k < results.size(); ++k) {
      const Buffer& operand = op_.operands[k];
      if (results[k] == operand) continue;
      const Region staged = Region::whole(in_shared_memory(results[k]));
      const Buffer joined = like(operand, "_joined", Scope::Shared, operand->shape);
      send([&](const Expr&) { return std::pair(staged, cut.share(joined, group_.unit)); });
      after.emplace_back(at_, ir::Copy{Region::whole(joined), Region::whole(operand)});
    }
    meet();
    append(result_, after);
  }

  void meet() {
    result_.push_back(op_.among == Collective::Among::Cluster ? Stmt(at_, ir::ClusterBarrier{})
                                                              : Stmt(at_, Collective{}));
  }

  void for_each_element(const Indices& shape, const std::function<Block(const Indices&)>& body) {
    const std::vector<ir::Var> vars = make_loop_vars(std::max<size_t>(shape.size(), 1));
    const Indices at(vars.begin(), vars.begin() + static_cast<int>(shape.size()));
    result_.emplace_back(at_, ir::Parallel{vars, shape.empty() ? Indices{1} : shape, body(at)});
  }

  void read(const std::vector<Buffer>& slots, const std::vector<Buffer>& results) {
    if (op_.kind == Collective::Kind::AllGather) return gather(slots[0], results[1]);
    std::map<size_t, Indices> shapes;
    for (size_t k = 0; k < results.size(); ++k) shapes.emplace(depth_of(op_.operands[k]), results[k]->shape);
    for (const auto& entry : shapes)
      for_each_element(entry.second, [&](const Indices& at) { return fold(slots, results, entry.first, at); });
  }

  void gather(const Buffer& slots, const Buffer& whole) {
    for_each_element(whole->shape, [&](const Indices& at) {
      const Expr& length = slots->shape[op_.dim + 1];
      Indices source = at;
      source[op_.dim] = at[op_.dim] % length;
      source.insert(source.begin(), at[op_.dim] / length);
      return Block{{at_, ir::Store{whole, at, cast(whole->dtype, load(slots, source))}}};
    });
  }

  /// One element of each result that has `depth` axes. Those do not depend on the deeper operands.
  Block fold(const std::vector<Buffer>& slots, const std::vector<Buffer>& results, size_t depth,
             const Indices& at) const {
    const auto place = [&](size_t k) {
      Indices indices(results[k]->shape.size(), 0);
      std::copy_n(at.begin(), std::min(depth, depth_of(op_.operands[k])), indices.begin());
      return indices;
    };
    const auto term = [&](const Expr& unit) {
      Indices values;
      for (size_t k = 0; k < slots.size(); ++k) {
        Indices indices = place(k);
        indices.insert(indices.begin(), unit);
        values.push_back(cast(op_.left[k]->type, load(slots[k], indices)));
      }
      return values;
    };
    Block body;
    Indices values = term(0);
    if (group_.count <= kLongestUnrolledFold) {
      for (int unit = 1; unit < group_.count; ++unit) values = op_.combine(values, term(unit), body);
    } else {
      const ir::Var step = ir::make_var("step");
      for (Expr& value : values) {
        const Buffer total = ir::make_on_chip_buffer("total", value->type, Scope::Local, {}, at_);
        body.emplace_back(at_, ir::Store{total, {}, std::exchange(value, load(total, {}))});
      }
      Block each;
      const Indices next = op_.combine(values, term(Expr(step) + 1), each);
      for (size_t k = 0; k < next.size(); ++k) each.emplace_back(at_, ir::Store{values[k]->buffer, {}, next[k]});
      body.emplace_back(at_, ir::For{step, group_.count - 1, each});
    }
    for (size_t k = 0; k < results.size(); ++k) {
      if (depth_of(op_.operands[k]) == depth)
        body.emplace_back(at_, ir::Store{results[k], place(k), cast(results[k]->dtype, values[k])});
    }
    return body;
  }

  const Collective& op_;
  Location at_;
  Group group_;
  Block result_;
};

class Expander {
 public:
  explicit Expander(const ir::Kernel& kernel)
      : kernel_(kernel), cluster_{ir::rank_in_cluster(kernel), ir::blocks_per_cluster(kernel)} {}

  /// `is_outermost` if nothing follows the block, nor repeats it.
  Block run(Block block, const Group& units, bool repeats, bool is_outermost) {
    Block result;
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      if (const auto* let = stmt->as<ir::Let>(); let != nullptr && is_outermost && !has_load(let->value))
        values_[let->var] = ranks_named(let->value);
      const auto* op = stmt->as<Collective>();
      if (op == nullptr) {
        const auto* scale = stmt->as<ir::Scale>();
        const Group inner = scale != nullptr ? group_of(*scale) : units;
        const bool is_loop = stmt->is<ir::For>() || stmt->is<ir::While>();
        result.push_back(
            ir::map_blocks(*stmt, [&](const Block& body) { return run(body, inner, repeats || is_loop, false); }));
      } else if (op->among == Collective::Among::Ranks) {
        append(result, op->body);
      } else if (op->among == Collective::Among::Units) {
        append(result, Expansion(*op, stmt->location(), units).in_block());
      } else {
        Block rest(stmt + 1, block.end());
        append(result, across_cluster(*op, stmt->location(), is_outermost ? &rest : nullptr, repeats));
        std::ranges::copy(rest, stmt + 1);
      }
    }
    return result;
  }

 private:
  Group group_of(const ir::Scale& scale) const {
    return {scale.unit, scale.units.count, scale.units.span < kernel_.thread_count() ? scale.units.span : 0};
  }

  /// `value` in terms of `rank_`, as far as it goes.
  Expr ranks_named(const Expr& value) const {
    const Expr named =
        transform(value, [&](const Expr& part) { return equal(part, cluster_.unit) ? Expr(rank_) : part; });
    const Expr inlined = substitute(named, values_);
    return mentions(inlined, [&](const ir::Var& var) { return var != rank_; }) ? value : inlined;
  }

  /// Whether `rest` reads nothing of `operand` but the block's own share, and that by copies.
  bool reads_only_share(const Block& rest, const Buffer& operand, const Cut& cut) const {
    return operand->scope != Scope::Global && !operand->view_of && !contains(rest, [&](const Stmt& stmt) {
             const auto is_operand = [&](const Buffer& buffer) { return storage_of(buffer) == operand; };
             if (std::ranges::none_of(ir::buffers_of({without_blocks(stmt)}), is_operand)) return false;
             const auto* copy = stmt.as<ir::Copy>();
             if (copy == nullptr || copy->src.buffer != operand || is_operand(copy->dst.buffer)) return true;
             for (int rank = 0; rank < cut.count; ++rank) {
               const Region share = cut.share(operand, rank);
               const Expr start = folded(substitute(ranks_named(copy->src.origin[cut.axis]), {{rank_, rank}}));
               if (as_int(start) != as_int(share.origin[cut.axis]) ||
                   !equal(copy->src.extents[cut.axis], share.extents[cut.axis]))
                 return true;
             }
             return false;
           });
  }

  Block across_cluster(const Collective& op, const Location& at, Block* rest, bool repeats) const {
    const auto expand = [&](const Cut& cut, std::map<Buffer, Buffer>* shares) {
      return Expansion(op, at, cluster_).in_cluster(cut, shares, repeats);
    };
    if (op.kind != Collective::Kind::AllReduce) return expand({}, nullptr);
    const Buffer largest = std::ranges::max(op.operands, {}, ir::depth_of);
    const std::vector<int64_t> shape = constants_of(largest->shape);
    Cut first;
    for (Cut cut{0, cluster_.count}; cut.axis < static_cast<int>(depth_of(largest)); ++cut.axis) {
      if (shape[cut.axis] % cut.count != 0) continue;
      if (first.axis < 0) first = cut;
      const auto suffices = [&](const Buffer& operand) {
        return !cut.applies_to(operand) || reads_only_share(*rest, operand, cut);
      };
      if (rest == nullptr || !std::ranges::all_of(op.operands, suffices)) continue;
      std::map<Buffer, Buffer> shares;
      Block result = expand(cut, &shares);
      *rest = ir::rewrite(*rest, [&](const Stmt& stmt) -> std::optional<Block> {
        if (!stmt.is<ir::Copy>() || !shares.contains(stmt.as<ir::Copy>()->src.buffer)) return std::nullopt;
        ir::Copy copy = *stmt.as<ir::Copy>();
        copy.src.buffer = shares.at(copy.src.buffer);
        copy.src.origin[cut.axis] = 0;
        return Block{{stmt.location(), copy}};
      });
      return result;
    }
    return expand(largest->dtype.bytes(product(shape)) * cluster_.count > kMostBytesSentToAll ? first : Cut(), nullptr);
  }

  const ir::Kernel& kernel_;
  Group cluster_;
  ir::Var rank_ = ir::make_var("rank");
  ir::Substitution values_;
};

}  // namespace

void expand_collectives(CompilationUnit& unit, const Setup& /*setup*/) {
  if (contains(unit.kernel.body, &Stmt::is<Collective>))
    unit.kernel.body = Expander(unit.kernel).run(unit.kernel.body, {}, false, true);
}

}  // namespace tileweave::passes
