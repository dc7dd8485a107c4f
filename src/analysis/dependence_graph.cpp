#include "analysis/dependence_graph.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "ir/channel.h"
#include "ir/visit.h"

namespace tileweave::analysis {

using ir::Access;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;

namespace {

/// Whether different indices are sure to mean different addresses, and the same in every iteration.
bool is_dense(const Buffer& buffer, const arith::Facts& facts) {
  if (!description_of(buffer).empty()) return false;
  Expr stride = 1;
  for (size_t axis = buffer->strides.size(); axis-- > 0; stride = buffer->strides[axis] * buffer->shape[axis]) {
    if (!facts.proves(equals(buffer->strides[axis], stride))) return false;
  }
  return true;
}

/// A vector reaches beyond the element that its access names.
bool has_vectors(const Stmt& stmt) {
  bool found = false;
  for_each_expr(stmt, [&](const Expr& root) {
    found = found || contains(root, [](const Expr& part) { return part->type.lanes > 1 || part->type.is_handle(); });
  });
  return found;
}

bool is_acquire(const Stmt& stmt) { return stmt.is<ir::ChannelAcquire>(); }

/// For how many iterations the slots of `channel` last.
int iterations_in(const ir::Channel& channel, const ir::Block& body) {
  const auto takes_slot = [&](const Stmt& stmt) {
    return is_acquire(stmt) && stmt.as<ir::ChannelAcquire>()->channel.get() == &channel;
  };
  const auto takes_within = [&](const Stmt& stmt) { return !takes_slot(stmt) && ir::contains({stmt}, takes_slot); };
  const auto taken = static_cast<int>(std::ranges::count_if(body, takes_slot));
  return taken == 0 || std::ranges::any_of(body, takes_within) ? 0 : channel.slots / taken;
}

/// No statement of `body` before this one has the producer of `channel` wait for a slot.
size_t first_to_need_slot(const ir::Channel& channel, const ir::Block& body) {
  const auto is_request = [&](const Stmt& stmt) {
    const auto* acquire = stmt.as<ir::ChannelAcquire>();
    return acquire != nullptr && acquire->channel->carries_requests && acquire->channel->producer == channel.producer;
  };
  const auto first = std::ranges::find_if(body, [&](const Stmt& stmt) { return ir::contains({stmt}, is_request); });
  return first == body.end() ? 0 : first - body.begin();
}

/// Whether an acquire in `later` may wait for a release in `earlier`. Until its slot is needed again, a release holds
/// nothing up. Then it holds up all that the producer has yet to do, for whichever channel. A request is needed at
/// once, and so may be the slots of a nested loop.
bool holds_up(const ir::Block& body, size_t earlier, size_t later, int distance) {
  const auto* release = body[earlier].as<ir::ChannelRelease>();
  if (release == nullptr) return ir::contains({body[earlier]}, &Stmt::is<ir::ChannelRelease>);
  const ir::Channel& channel = *release->channel;
  return channel.carries_requests ||
         std::pair{distance, later} >= std::pair{iterations_in(channel, body), first_to_need_slot(channel, body)};
}

}  // namespace

DependenceGraph::DependenceGraph(const ir::For& loop, Site site, const CompilationUnit& unit,
                                 const ir::Effects& kernel_effects)
    : loop_(loop),
      site_(std::move(site)),
      unit_(unit),
      kernel_effects_(kernel_effects),
      inner_vars_(bound_in(loop.body)) {
  ir::Effects whole;
  bool hears_from_outside = false;
  for (const Stmt& stmt : loop.body) {
    Facets& node = nodes_.emplace_back(Facets{summary_of({stmt}), bindings_of(stmt)});
    node.synchronizes_beyond_block = node.effects.synchronizes && synchronizes_beyond_block({stmt});
    hears_from_outside = hears_from_outside || node.synchronizes_beyond_block;
    summarize(whole, node.effects);
  }
  // After a barrier a thread may rely on what any other wrote, in this loop or not.
  const ir::Effects& writers = whole.synchronizes ? kernel_effects : whole;
  const auto may_change = [&](const Access& read) {
    return hears_from_outside || may_be_written(read.region.buffer, writers, unit.kernel);
  };
  std::set<ir::Var> varying;
  for (Node node = 0; node < size(); ++node) {
    const Stmt& stmt = statement(node);
    nodes_[node].is_recomputable = (stmt.is<ir::Let>() || stmt.is<ir::Assume>()) &&
                                   std::ranges::none_of(effects(node).accesses, may_change) &&
                                   !ir::mentions({stmt}, [&](const ir::Var& var) { return varying.contains(var); });
    if (!is_recomputable(node)) varying.insert(nodes_[node].bindings.begin(), nodes_[node].bindings.end());
  }
}

bool DependenceGraph::passes_value(Node source, Node user) const {
  const auto is_used = [&](const ir::Var& var) { return ir::uses({statement(user)}, var); };
  return source < user && !is_recomputable(source) && std::ranges::any_of(nodes_[source].bindings, is_used);
}

bool DependenceGraph::orders(Node earlier, Node later, int distance, const Depths& depths) const {
  if (is_recomputable(earlier) || is_recomputable(later)) return false;
  const ir::Effects& first = effects(earlier);
  const ir::Effects& second = effects(later);
  if (first.jumps || second.jumps || (first.opaque && second.opaque) || (first.synchronizes && second.synchronizes))
    return true;
  if (is_ordered_by(earlier, later, depths) || is_ordered_by(later, earlier, depths)) return true;
  if (distance == 0 && passes_value(earlier, later)) return true;
  if (ir::contains({statement(later)}, is_acquire) && holds_up(loop_.body, earlier, later, distance)) return true;
  // The next iterations use other slots.
  if (const auto* release = statement(earlier).as<ir::ChannelRelease>();
      release != nullptr && distance > 0 && distance < iterations_in(*release->channel, loop_.body))
    return false;
  for (const Access& a : first.accesses) {
    for (const Access& b : second.accesses) {
      const Buffer& buffer = a.region.buffer;
      if (!(a.writes() || b.writes()) || !may_overlap(buffer, b.region.buffer, unit_.kernel)) continue;
      if (buffer != b.region.buffer) return true;
      const auto depth = depths.find(buffer);
      const bool in_same_slot = depth == depths.end() || distance % depth->second == 0;
      if (in_same_slot && regions_conflict(earlier, later, distance, buffer)) return true;
    }
  }
  return false;
}

/// Whether some other thread may count on `synchronizer` to order an access of `node`.
bool DependenceGraph::is_ordered_by(Node synchronizer, Node node, const Depths& depths) const {
  if (!effects(synchronizer).synchronizes) return false;
  const bool is_local = !nodes_[synchronizer].synchronizes_beyond_block;
  // Where the whole block runs the loop, the compiler sees every access, and places the barriers of tile operations.
  const bool compiler_orders = is_local && site_.threads == unit_.threads() && statement(node).is_collective();
  return effects(node).opaque || std::ranges::any_of(effects(node).accesses, [&](const Access& access) {
           const Buffer& buffer = access.region.buffer;
           if (buffer->scope == ir::Scope::Global)
             return !is_local || may_be_written(buffer, kernel_effects_, unit_.kernel);
           return buffer->scope == ir::Scope::Shared && !buffer->internal && !compiler_orders &&
                  !(is_local && depths.contains(buffer));
         });
}

bool DependenceGraph::regions_conflict(Node earlier, Node later, int distance, const Buffer& buffer) const {
  // Only tensors are large enough for iterations to keep to parts of their own. Without guards, an index may run on
  // into the next row.
  if (buffer->scope != ir::Scope::Global || !unit_.switches.guard_global_accesses) return true;
  const ir::Substitution shift{{loop_.var, Expr(loop_.var) + distance}};
  const auto are_apart = [&](const Footprint& a, const Footprint& b) {
    for (size_t axis = 0; axis < std::min(a.spans.size(), b.spans.size()); ++axis) {
      const std::optional<Span>& one = a.spans[axis];
      const std::optional<Span>& other = b.spans[axis];
      if (one && other &&
          (site_.facts.proves(one->last < substitute(other->first, shift)) ||
           site_.facts.proves(substitute(other->last, shift) < one->first))) {
        return true;
      }
    }
    return false;
  };
  for (const Footprint& a : footprints(earlier)) {
    for (const Footprint& b : footprints(later)) {
      const bool both_touch = a.access.region.buffer == buffer && b.access.region.buffer == buffer;
      if (both_touch && (a.access.writes() || b.access.writes()) && !are_apart(a, b)) return true;
    }
  }
  return false;
}

const std::vector<DependenceGraph::Footprint>& DependenceGraph::footprints(Node node) const {
  std::optional<std::vector<Footprint>>& known = nodes_[node].footprints;
  if (known) return *known;
  known.emplace();
  Site start = site_;
  for (Node before = 0; before < node; ++before) start.step_over(statement(before));
  walk({statement(node)}, start, [&](const Stmt& stmt, const Site& site) {
    for (const Access& access : effects_of(without_blocks(stmt)).accesses) {
      const ir::Region& region = access.region;
      if (region.buffer->scope != ir::Scope::Global) continue;
      Footprint& footprint = known->emplace_back(Footprint{access});
      if (has_vectors(stmt) || !is_dense(region.buffer, site.facts)) continue;
      for (size_t axis = 0; axis < region.origin.size(); ++axis)
        footprint.spans.push_back(span_of(region.origin[axis], region.extents[axis], site.facts));
    }
  });
  return *known;
}

/// Terms that differ within one iteration are replaced by their bounds.
std::optional<DependenceGraph::Span> DependenceGraph::span_of(const Expr& origin, const Expr& extent,
                                                              const arith::Facts& facts) const {
  const auto differs = [&](const ir::Var& var) { return var == site_.thread || inner_vars_.contains(var); };
  const arith::LinearForm form = facts.linear_form(origin);
  Expr common = ir::int_constant(kInt64, form.constant);
  Expr rest = ir::int_constant(kInt64, 0);
  for (const auto& [atom, coefficient] : form.terms) {
    Expr& sum = has_load(atom) || mentions(atom, differs) ? rest : common;
    sum = sum + cast(kInt64, atom) * coefficient;
  }
  const int64_t least = facts.interval(rest).min;
  const int64_t most = facts.interval(rest + cast(kInt64, extent)).max;
  if (least <= INT32_MIN || most >= INT32_MAX) return std::nullopt;
  return Span{common + least, common + (most - 1)};
}

}  // namespace tileweave::analysis
