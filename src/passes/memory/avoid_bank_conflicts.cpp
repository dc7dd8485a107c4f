#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "analysis/warp_values.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/matrix_ops.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

/// One warp's first iteration stands for each access. Every layout that a buffer could have is priced by the passes
/// that those accesses would take through the banks.
namespace tileweave::passes {
namespace {

using analysis::WarpValue;
using analysis::WarpValues;
using layout::MemoryLayout;

constexpr int kWidestBytes = 16;

struct Sample {
  std::vector<WarpValue> indices;
  int64_t run = 1;   // The neighbours along a row that each lane goes on to take.
  double count = 0;  // Of elements, for each lane, summed over the warps.
};

struct Usage {
  std::vector<Sample> samples;
  double copied_bytes = 0;  // Row by row, from or to global memory.
  int64_t least_chunk = 4;  // In bytes that must stay together.
};

/// Where a walk is: at one iteration, and at the next of the innermost loop, with which an access may form a vector.
struct Iteration {
  WarpValues now, next;
  int64_t run = 1;
  double count = 1;

  void bind(const ir::Var& var, const Expr& value) {
    now.bind(var, now.evaluate(value));
    next.bind(var, next.evaluate(value));
  }
  void step_along(const ir::Var& var, int64_t iterations) {
    next = now;
    next.bind(var, now.evaluate(Expr(var) + 1));
    run = iterations & -iterations;
  }
};

class Survey {
 public:
  Survey(const CompilationUnit& unit, std::map<Buffer, Usage>& usages) : usages_(usages) {
    Iteration iteration;
    iteration.now.bind(unit.thread, WarpValue::counting_from(0));
    iteration.next = iteration.now;
    visit(unit.kernel.body, Site::at_start(unit), iteration);
  }

 private:
  void visit(const Block& block, Site site, Iteration iteration) {
    for (const Stmt& stmt : block) {
      note_accesses(stmt, site, iteration);
      if (const auto* let = stmt.as<ir::Let>()) iteration.bind(let->var, let->value);
      int index = 0;
      for_each_block(
          stmt, [&](const Block& nested) { visit(nested, site.inside(stmt, index++), inside(stmt, site, iteration)); });
      site.step_over(stmt);
    }
  }

  static Iteration inside(const Stmt& stmt, const Site& site, Iteration iteration) {
    if (const auto* scope = stmt.as<layout::ThreadScope>()) {
      for (WarpValues* values : {&iteration.now, &iteration.next})
        values->bind(site.thread, WarpValue::counting_from(scope->threads.begin));
    }
    if (const auto* loop = stmt.as<ir::For>()) {
      const std::optional<int64_t> iterations = as_int(loop->extent);
      iteration.count *= static_cast<double>(loop->likely_iterations());
      iteration.bind(loop->var, 0);
      iteration.step_along(loop->var,
                           loop->kind == ir::LoopKind::Vectorized ? std::max<int64_t>(iterations.value_or(1), 1) : 1);
    }
    if (const auto* loop = stmt.as<layout::DistributedLoop>()) {
      const std::vector<Expr> origin = loop->layout.thread_origin(site.thread);
      for (size_t axis = 0; axis < origin.size(); ++axis) iteration.bind(loop->vars[axis], origin[axis]);
      iteration.count *= static_cast<double>(loop->layout.registers());
      iteration.run = 1;
      if (const auto lanes = loop->layout.vector_digit()) iteration.step_along(loop->vars[lanes->axis], lanes->extent);
    }
    return iteration;
  }

  void note_accesses(const Stmt& stmt, const Site& site, const Iteration& iteration) {
    for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
      const Region& region = access.region;
      const auto usage = usages_.find(region.buffer);
      if (usage == usages_.end()) continue;
      if (stmt.is<ir::Copy>() && !region.axes.empty() && region.axes.back() + 1 == region.buffer->rank()) {
        usage->second.copied_bytes +=
            iteration.count * static_cast<double>(region.buffer->dtype.bytes(elements_in(region)));
      } else if (const auto* matrices = stmt.as<ir::LoadMatrices>();
                 matrices != nullptr && region.buffer == matrices->row.buffer && is_inside(matrices->row, site)) {
        Sample rows = sample_of(matrices->row, site, iteration);
        rows.run = ir::LoadMatrices::kRowBytes / region.buffer->dtype.bytes();
        rows.count *= static_cast<double>(rows.run);
        usage->second.samples.push_back(std::move(rows));
        usage->second.least_chunk = ir::LoadMatrices::kRowBytes;
      } else if (is_plain_element(stmt, region, site)) {
        usage->second.samples.push_back(sample_of(region, site, iteration));
      } else {
        usages_.erase(usage);
      }
    }
  }

  static int64_t elements_in(const Region& region) {
    int64_t elements = 1;
    for (int axis = 0; axis < region.buffer->rank(); ++axis)
      elements *= as_int(region.extents[axis]).value_or(region.buffer->shape[axis]->int_value);
    return elements;
  }

  /// Vectors of the user's own, and indices that may run on into the next row, count on the order of the elements.
  static bool is_plain_element(const Stmt& stmt, const Region& region, const Site& site) {
    bool has_vectors = false;
    for_each_expr(stmt, [&](const Expr& root) {
      has_vectors = has_vectors || contains(root, [](const Expr& part) { return part->type.lanes > 1; });
    });
    ir::Effects declared;
    if (!stmt.is<ir::Store>() && !stmt.is<ir::Atomic>()) stmt.declare_effects(declared);
    return is_inside(region, site) && !has_vectors && !declared.touches(region.buffer);
  }

  static bool is_inside(const Region& region, const Site& site) {
    for (int axis = 0; axis < region.buffer->rank(); ++axis) {
      const Expr& index = region.origin[axis];
      if (!site.facts.proves(logical_and(index >= 0, index < region.buffer->shape[axis]))) return false;
    }
    return true;
  }

  static Sample sample_of(const Region& region, const Site& site, const Iteration& iteration) {
    Sample sample{.run = iteration.run, .count = iteration.count * site.threads.count / layout::kWarpSize};
    for (const Expr& index : region.origin) {
      sample.indices.push_back(iteration.now.evaluate(index));
      const int step = sample.indices.size() == region.origin.size() ? 1 : 0;
      if (iteration.next.evaluate(index).lanes[0] != sample.indices.back().lanes[0] + step) sample.run = 1;
    }
    return sample;
  }

  std::map<Buffer, Usage>& usages_;
};

double passes_under(const MemoryLayout& layout, const Buffer& buffer, const Usage& usage) {
  std::vector<ir::Var> vars(buffer->shape.size());
  for (ir::Var& var : vars) var = ir::make_var("index");
  const int element_bytes = static_cast<int>(buffer->dtype.bytes());
  const Expr address = layout.offset({vars.begin(), vars.end()}) * element_bytes;
  constexpr double kBytesPerPass = 128;
  double passes = usage.copied_bytes / kBytesPerPass * kWidestBytes / layout.chunk_bytes();
  for (const Sample& sample : usage.samples) {
    WarpValues values;
    for (size_t axis = 0; axis < vars.size(); ++axis) values.bind(vars[axis], sample.indices[axis]);
    const int bytes = static_cast<int>(std::min<int64_t>(sample.run * element_bytes, layout.chunk_bytes()));
    const layout::BankPasses each =
        layout::count_bank_passes(values.evaluate(address).lanes, ~layout::LaneMask{0}, bytes);
    passes += each.passes * sample.count * element_bytes / bytes;
  }
  return passes;
}

/// A change must cut the passes to the fraction `worthwhile`. The plainer layouts get the first try.
MemoryLayout cheapest_layout(const MemoryLayout& current, const Buffer& buffer, const Usage& usage, double worthwhile) {
  const MemoryLayout standard = MemoryLayout::swizzled(buffer).value();
  MemoryLayout best = current;
  double least = passes_under(current, buffer, usage);
  const auto consider = [&](const std::vector<MemoryLayout>& family) {
    double bar = least * worthwhile;
    for (const MemoryLayout& layout : family) {
      if (const double passes = passes_under(layout, buffer, usage); passes < bar) {
        best = layout;
        least = bar = passes;
      }
    }
  };
  // Bulk copies take narrow panels slowly, and can take a row of up to this many elements whole.
  constexpr int64_t kLongestBox = 256;
  const MemoryLayout plain = MemoryLayout::row_major(buffer);
  const bool suits_copies = usage.copied_bytes == 0 || plain.panel_width() <= kLongestBox;
  if (current.panel_width() < plain.panel_width() && suits_copies && passes_under(plain, buffer, usage) < least) {
    best = plain;
    least = passes_under(plain, buffer, usage);
  }
  consider({standard});
  for (int chunk = kWidestBytes; chunk >= std::max(buffer->dtype.bytes(), usage.least_chunk); chunk /= 2) {
    std::vector<MemoryLayout> family;
    for (int rows = 1; rows <= kWidestBytes; rows *= 2) family.push_back(standard.twisted(chunk, rows));
    consider(family);
  }
  return best;
}

}  // namespace

void avoid_bank_conflicts(CompilationUnit& unit, const Setup& setup) {
  const double worthwhile = setup.target.tuning.worthwhile_bank_passes;
  const Block& body = unit.kernel.body;
  std::map<Buffer, Usage> usages;
  for (const Buffer& buffer : buffers_of(body)) {
    const bool is_plain = !buffer->view_of && buffer->dtype.lanes == 1 && buffer->dtype.bits() >= 8;
    if (buffer->scope == Scope::Shared && is_plain && MemoryLayout::swizzled(buffer)) usages[buffer];
  }
  // An operation on whole tiles, such as a gemm, has chosen its operands' layouts.
  ir::walk(body, [&](const Stmt& stmt) {
    ir::Effects declared;
    if (stmt.is_collective() && !stmt.is<ir::Copy>()) stmt.declare_effects(declared);
    for (const ir::Access& access : declared.accesses) usages.erase(access.region.buffer);
  });
  if (usages.empty()) return;
  for (const Buffer& buffer : analysis::exposed_buffers(body)) usages.erase(buffer);
  for (const Buffer& buffer : analysis::manually_timed_buffers(body)) usages.erase(buffer);
  const Survey survey(unit, usages);

  for (const auto& [buffer, usage] : usages) {
    const MemoryLayout current = unit.memory_layout(buffer);
    const MemoryLayout best = usage.samples.empty() ? current : cheapest_layout(current, buffer, usage, worthwhile);
    if (best == current) continue;
    if (best == MemoryLayout::row_major(buffer)) {
      unit.shared_layouts.erase(buffer);
      continue;
    }
    unit.shared_layouts.insert_or_assign(buffer, best);
    unit.remarks.add(Remark::Kind::Inserted, buffer->declared_at, "`{}` has a {}, against bank conflicts", buffer->name,
                     best);
  }
}

}  // namespace tileweave::passes
