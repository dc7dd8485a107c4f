#include "passes/distribute/loop_summary.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::passes {

using analysis::Site;
using ir::Buffer;
using ir::Expr;
using ir::Scope;
using layout::RegisterLayout;

namespace {

constexpr int kVectorBits = 128;
constexpr int kLineBits = 1024;  // Of a cache line, and of one pass through the banks.
constexpr int64_t kMaxVectorWidth = 16;

int64_t elements_of(const Buffer& buffer) { return product(constants_of(buffer->shape)); }

int64_t bytes_of(const std::set<Buffer>& fragments) {
  int64_t bytes = 0;
  for (const Buffer& fragment : fragments) bytes += fragment->dtype.bytes(elements_of(fragment));
  return bytes;
}

/// The longest vector that the constant strides of a tensor allow.
int64_t aligned_width(const Buffer& buffer) {
  int64_t width = kMaxVectorWidth;
  for (size_t axis = 0; axis + 1 < buffer->strides.size(); ++axis) {
    const int64_t stride = as_int(buffer->strides[axis]).value_or(0);
    if (stride > 0 && !is_int(buffer->shape[axis], 1)) width = std::min(width, stride & -stride);
  }
  return width;
}

}  // namespace

LoopSummary::LoopSummary(const ir::Stmt& parallel, const Site& site)
    : vars_(parallel.as<ir::Parallel>()->vars),
      extents_(constants_of(parallel.as<ir::Parallel>()->extents)),
      threads_(site.threads),
      loop_depth_(site.loop_depth),
      effects_(effects_of(parallel)) {
  const ir::Parallel& loop = *parallel.as<ir::Parallel>();
  hints_.contiguous_axis = static_cast<int>(vars_.size()) - 1;
  note_accesses(loop.body, site.inside(parallel), 1);
  carries_state_ = std::ranges::any_of(effects_.accesses, [&](const ir::Access& access) {
    const Buffer& buffer = access.region.buffer;
    if (!access.writes() || buffer->scope != Scope::Local) return false;
    return (analysis::is_cell(buffer) || buffer->internal) && analysis::reads_before_storing(loop.body, buffer);
  });
  if (!touches_memory_) hints_.vector_width = 4;
  // Lanes that cannot move vectors must take neighbouring elements, or no access would be coalesced.
  if (misaligned_) hints_.vector_width = std::min(hints_.vector_width, aligned_width(misaligned_));
  if (loop.vector_width > 0) {
    hints_.vector_width = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(loop.vector_width)));
  }
  std::stable_partition(accesses_.begin(), accesses_.end(), [](const FragmentAccess& access) { return access.writes; });
}

int64_t LoopSummary::iterations() const { return product(extents_); }

bool LoopSummary::shares_out_a_slice() const {
  return iterations() % threads_.count == 0 && std::ranges::any_of(accesses_, [&](const FragmentAccess& access) {
           return access.covers_loop && elements_of(access.fragment) > iterations();
         });
}

bool LoopSummary::would_replicate_a_tile(const FragmentLayouts& known) const {
  return iterations() < threads_.count && std::ranges::any_of(accesses_, [&](const FragmentAccess& access) {
           return elements_of(access.fragment) > iterations() && !known.contains(access.fragment);
         });
}

void LoopSummary::note_accesses(const ir::Block& block, Site site, int64_t repeats) {
  constexpr int64_t kMostRepeats = 1 << 20;
  for (const ir::Stmt& stmt : block) {
    note_own_accesses(stmt, site, repeats);
    const auto* loop = stmt.as<ir::For>();
    const int64_t times = loop != nullptr ? loop->likely_iterations() : 1;
    const int64_t inside = std::min(repeats * std::clamp<int64_t>(times, 1, kMostRepeats), kMostRepeats);
    int index = 0;
    for_each_block(stmt, [&](const ir::Block& nested) { note_accesses(nested, site.inside(stmt, index++), inside); });
    site.step_over(stmt);
  }
}

void LoopSummary::note_own_accesses(const ir::Stmt& stmt, const Site& site, int64_t repeats) {
  const ir::Effects own = effects_of(without_blocks(stmt));
  if (const auto* let = stmt.as<ir::Let>()) inner_names_.insert(let->var);
  binds_effect_ = binds_effect_ || (!stmt.is<ir::Let>() && !stmt.is<ir::For>() && !bindings_of(stmt).empty());
  for (const ir::Access& access : own.accesses) {
    const Buffer& buffer = access.region.buffer;
    const std::vector<Expr>& indices = access.region.origin;
    if (buffer->scope == Scope::Global || buffer->scope == Scope::Shared) note_memory_access(access, site);
    if (buffer->scope != Scope::Fragment) continue;

    const auto same = std::ranges::find_if(accesses_, [&](const FragmentAccess& other) {
      return other.fragment == buffer && equal(other.subscript.indices, indices);
    });
    if (same != accesses_.end()) {
      same->writes = same->writes || access.writes();
      continue;
    }
    bool covers = elements_of(buffer) >= iterations();
    for (size_t i = 0; i < vars_.size(); ++i) {
      const auto mentions = [&](const Expr& index) { return uses(index, vars_[i]); };
      covers = covers && (extents_[i] == 1 || std::ranges::any_of(indices, mentions));
    }
    accesses_.push_back({buffer, {vars_, indices, site.facts}, access.writes(), covers, repeats});
  }
}

bool LoopSummary::spans_loop(const std::vector<Expr>& indices, const Site& site) const {
  std::vector<Expr> plain = indices;
  for (Expr& index : plain) index = site.facts.simplify(index);
  // A name that does not simplify away stands for something loaded, which may depend on any variable.
  const auto is_opaque = [&](const Expr& part) { return part->var && inner_names_.contains(part->var); };
  for (size_t i = 0; i < vars_.size(); ++i) {
    const auto mentions = [&](const Expr& index) { return uses(index, vars_[i]) || contains(index, is_opaque); };
    if (extents_[i] > 1 && std::ranges::none_of(plain, mentions)) return false;
  }
  return true;
}

void LoopSummary::note_memory_access(const ir::Access& access, const Site& site) {
  const Buffer& buffer = access.region.buffer;
  if (buffer->shape.empty()) return;
  const arith::LinearForm last = site.facts.linear_form(access.region.origin.back());
  for (const arith::LinearForm::Term& term : last.terms) {
    const Expr& atom = term.atom->op == ir::Op::Cast ? term.atom->args[0] : term.atom;
    const auto var = std::ranges::find(vars_, atom->var);
    if (var == vars_.end() || term.coefficient != 1) continue;
    touches_memory_ = true;
    const int64_t width = std::clamp<int64_t>(kVectorBits / buffer->dtype.bits(), 1, kMaxVectorWidth);
    hints_.vector_width =
        std::max(hints_.vector_width, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(width))));
    // A table that the iterations share counts least. Scattered global accesses cost most, and writes more than reads.
    const bool spans = spans_loop(access.region.origin, site);
    if (spans) contiguous_vars_.insert(*var);
    if (contiguous_vars_.size() > 1) hints_.short_run = kLineBits / buffer->dtype.bits();
    const int rank = 1 + (spans ? 4 : 0) + (buffer->scope == Scope::Global ? 2 : 0) + (access.writes() ? 1 : 0);
    if (rank <= hint_rank_) continue;
    hint_rank_ = rank;
    misaligned_ = aligned_width(buffer) < width ? buffer : Buffer();
    hints_.contiguous_axis = static_cast<int>(var - vars_.begin());
  }
}

/// Replicas must agree. Only the first writes memory, so the others must not need anything that depends on that.
bool LoopSummary::may_replicate(const std::set<Buffer>& converted) const {
  const auto stays_in_registers = [&](const FragmentAccess& access) {
    return access.writes && !converted.contains(access.fragment);
  };
  if (std::ranges::none_of(accesses_, stays_in_registers)) return true;
  return !binds_effect_ && !carries_state_ && std::ranges::none_of(effects_.accesses, [&](const ir::Access& access) {
    const Buffer& buffer = access.region.buffer;
    const bool in_memory =
        buffer->scope == Scope::Global || buffer->scope == Scope::Shared || converted.contains(buffer);
    return in_memory && access.writes() && effects_.reads(buffer);
  });
}

std::set<Buffer> LoopSummary::unserved(const RegisterLayout& loop, const FragmentLayouts& known) const {
  std::set<Buffer> fragments;
  for (const FragmentAccess& access : accesses_) {
    const auto layout = known.find(access.fragment);
    if (layout != known.end() && !serves(layout->second, loop, access.subscript, access.writes)) {
      fragments.insert(access.fragment);
    }
  }
  return fragments;
}

int64_t LoopSummary::converted_bytes(const FragmentLayouts& known) const {
  return bytes_of(unserved(choose_layout(known), known));
}

double LoopSummary::steps(const FragmentLayouts& known) const {
  constexpr double kSharedAccess = 6, kBarrier = 40, kScatteredAccess = 8;
  const RegisterLayout layout = choose_layout(known);
  const std::set<Buffer> converted = unserved(layout, known);
  double each = 0;
  for (const FragmentAccess& access : accesses_)
    each += static_cast<double>(access.repeats) * (converted.contains(access.fragment) ? kSharedAccess : 1);
  const bool is_scattered = touches_memory_ && !layout.thread_digits().empty() &&
                            layout.thread_digits().front().axis != hints_.contiguous_axis;
  if (is_scattered && !analysis::restricted_to(Scope::Global, effects_).accesses.empty()) each += kScatteredAccess;
  double steps = each * static_cast<double>(layout.registers());
  for (const Buffer& fragment : converted) steps += kBarrier + static_cast<double>(known.at(fragment).registers());
  return steps * std::pow(ir::For::kUnknownIterations, loop_depth_);
}

RegisterLayout LoopSummary::layout_around(const FragmentAccess& access) const {
  std::vector<int64_t> divided = extents_;
  for (size_t i = 0; i < vars_.size(); ++i) {
    const auto mentions = [&](const Expr& index) { return uses(index, vars_[i]); };
    if (std::ranges::none_of(access.subscript.indices, mentions)) divided[i] = 1;
  }
  return RegisterLayout::completing(extents_, threads_, spread(divided, threads_, hints_).thread_digits()).value();
}

RegisterLayout LoopSummary::choose_layout(const FragmentLayouts& known) const {
  std::optional<RegisterLayout> best;
  int64_t best_cost = 0;
  const auto is_settled = [&] { return best && best_cost == 0; };
  const auto consider = [&](const RegisterLayout& loop) {
    const std::set<Buffer> converted = unserved(loop, known);
    if (loop.replicas() > 1 && !may_replicate(converted)) return;
    const int64_t cost = bytes_of(converted);
    if (best && cost >= best_cost) return;
    best = loop;
    best_cost = cost;
  };
  const bool is_last_contiguous = touches_memory_ && hints_.contiguous_axis + 1 == std::ssize(vars_);
  const int64_t width = is_last_contiguous ? hints_.vector_width : 1;
  const auto follow_accesses = [&](bool covering) {
    for (const FragmentAccess& access : accesses_) {
      const auto tile = known.find(access.fragment);
      if (is_settled() || access.covers_loop != covering || tile == known.end() || tile->second.threads() != threads_)
        continue;
      if (const auto loop = loop_layout_for(tile->second, access.subscript, extents_, width)) consider(*loop);
    }
  };

  follow_accesses(true);
  layout::SpreadHints hints = hints_;
  for (const bool replicate : {true, false}) {
    hints.may_replicate = replicate;
    if (!is_settled()) consider(spread(extents_, threads_, hints));
  }
  follow_accesses(false);
  return best.value();
}

}  // namespace tileweave::passes
