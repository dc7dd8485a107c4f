#include <algorithm>
#include <bit>

#include "analysis/warp_values.h"
#include "explain/describe.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::explain {
namespace {

using analysis::WarpValue;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Op;
using ir::Stmt;
using layout::kWarpSize;
using layout::LaneMask;
using Trust = WarpValue::Trust;

LaneMask first_lanes(int count) { return count >= kWarpSize ? ~LaneMask{0} : (LaneMask{1} << count) - 1; }

bool uses_shared_memory(const Block& block) {
  const std::set<Buffer> buffers = buffers_of(block);
  return std::ranges::any_of(buffers, [](const Buffer& b) { return b->scope == ir::Scope::Shared; });
}

/// Takes one warp through the code, and through a few iterations of each loop.
class WarpWalk {
 public:
  WarpWalk(const ir::ThreadKernel& kernel, const std::array<int, 3>& block, int warp, std::vector<MemoryAccess>& found)
      : found_(found) {
    int64_t pitch = 1;
    for (int axis = 0; axis < 3; pitch *= block[axis++]) {
      WarpValue index = WarpValue::counting_from(int64_t{warp} * kWarpSize);
      for (int64_t& lane : index.lanes) lane = lane / pitch % block[axis];
      if (kernel.thread_index[axis]) values_.bind(kernel.thread_index[axis], index);
    }
    constexpr int64_t kMostIterations = 64;
    walk(kernel.body, first_lanes(kernel.threads - warp * kWarpSize), kMostIterations);
  }

 private:
  /// The loops in `block` may repeat a statement `iterations` times between them.
  void walk(const Block& block, LaneMask active, int64_t iterations) {
    if (active == 0) return;
    for (const Stmt& stmt : block) {
      at_ = stmt.location();
      for_each_expr(stmt, [&](const Expr& expr) { note_loads(expr, active); });
      if (const auto* branch = stmt.as<ir::If>()) {
        const LaneMask others = active & values_.may_be(branch->condition, false);
        walk(branch->then, active & values_.may_be(branch->condition, true), iterations);
        walk(branch->otherwise, others, iterations);
      } else if (const auto* loop = stmt.as<ir::For>()) {
        walk_loop(*loop, active, iterations);
      } else {
        note_statement(stmt, active);
        bind_results(stmt, active);
        for_each_block(stmt, [&](const Block& nested) { walk(nested, active, iterations); });
      }
    }
  }

  void walk_loop(const ir::For& loop, LaneMask active, int64_t iterations) {
    constexpr int64_t kIterationsOfOneLoop = 8;
    const int64_t extent = as_int(loop.extent).value_or(INT64_MAX);
    const int64_t taken = std::min({extent, iterations, uses_shared_memory(loop.body) ? kIterationsOfOneLoop : 1});
    for (int64_t iteration = 0; iteration < taken; ++iteration) {
      values_.bind(loop.var, WarpValue::uniform(iteration, taken == extent ? Trust::Exact : Trust::Sample));
      walk(loop.body, active & values_.may_be(Expr(loop.var) < loop.extent, true), iterations / taken);
    }
  }

  void bind_results(const Stmt& stmt, LaneMask active) {
    const auto* store = stmt.as<ir::Store>();
    if (store != nullptr && store->buffer->scope == ir::Scope::Local)
      values_.store(store->buffer, values_.evaluate(store->value), active);
    WarpValue result = WarpValue::uniform(0, Trust::Unknown);
    if (const auto* let = stmt.as<ir::Let>()) result = values_.evaluate(let->value);
    // A shuffle of what all lanes agree on is how the code tells the assembler that they do.
    if (const auto* shuffle = stmt.as<ir::WarpExchange>(); shuffle != nullptr && shuffle->lane) {
      if (const WarpValue value = values_.evaluate(shuffle->value); value.is_uniform()) result = value;
    }
    for (const ir::Var& var : bindings_of(stmt)) values_.bind(var, result);
  }

  void note_loads(const Expr& expr, LaneMask active) {
    if (expr->op == Op::Load) note("load", expr->buffer, expr->args[0], expr->type.bytes(), active);
    for (size_t i = 0; i < expr->args.size(); ++i) {
      const std::optional<bool> when = evaluated_when(expr, i);
      note_loads(expr->args[i], when ? active & values_.may_be(expr->args[0], *when) : active);
    }
  }

  void note_statement(const Stmt& stmt, LaneMask active) {
    if (const auto* store = stmt.as<ir::Store>())
      note("store", store->buffer, store->indices[0], store->value->type.bytes(), active);
    if (const auto* atomic = stmt.as<ir::Atomic>()) {
      note("atomic", atomic->buffer, atomic->indices[0], atomic->type().bytes(), active);
    }
    const auto* call = stmt.as<ir::Invoke>();
    if (call == nullptr || call->access.instruction.empty()) return;
    for (const Expr& arg : call->args) {
      if (arg->op != Op::SharedAddress) continue;
      note(call->access.instruction, arg->buffer, arg->args[0], call->access.bytes,
           active & first_lanes(call->access.lanes));
    }
  }

  void note(std::string_view instruction, const Buffer& buffer, const Expr& index, int64_t bytes, LaneMask active) {
    const bool is_shared = buffer->scope == ir::Scope::Shared;
    if (active == 0 || !(is_shared || buffer->scope == ir::Scope::Global)) return;
    const MemoryAccess access{at_,
                              buffer->name,
                              std::string(instruction),
                              is_shared,
                              static_cast<int>(bytes),
                              is_shared ? conflict_ways(buffer, index, static_cast<int>(bytes), active) : 0};
    const auto same = std::ranges::find_if(found_, [&](const MemoryAccess& other) {
      return other.instruction == instruction && other.buffer == access.buffer && other.is_shared == is_shared &&
             other.at == at_;
    });
    if (same == found_.end()) return found_.push_back(access);
    same->bytes = std::max(same->bytes, access.bytes);
    const int worst = std::max(same->ways, access.ways);
    same->ways = worst > 1 ? worst : std::min(same->ways, access.ways);
  }

  /// Every buffer starts in the first bank, or else shifts all lanes alike.
  int conflict_ways(const Buffer& buffer, const Expr& index, int bytes, LaneMask active) const {
    WarpValue address = values_.evaluate(index);
    if (address.trust == Trust::Unknown) return std::has_single_bit(active) ? 1 : 0;
    for (int64_t& lane : address.lanes) lane = floor_div(int64_t{static_cast<int32_t>(lane)} * buffer->dtype.bits(), 8);
    return layout::count_bank_passes(address.lanes, active, bytes).ways;
  }

  analysis::WarpValues values_;
  Location at_;
  std::vector<MemoryAccess>& found_;
};

void remark_on(const MemoryAccess& access, Remarks& remarks) {
  const char* unit = access.bytes == 1 ? "byte" : "bytes";
  const bool is_plain = access.instruction == "load" || access.instruction == "store" || access.instruction == "atomic";
  const std::string what =
      is_plain ? format("{} {} of `{}`", access.is_shared ? "shared" : "global", access.instruction, access.buffer)
               : format("{} on `{}`", access.instruction, access.buffer);
  const char* banks = access.ways == 1                       ? ", no bank conflicts"
                      : access.ways == 0 && access.is_shared ? ", in banks that depend on data"
                                                             : "";
  remarks.add(Remark::Kind::Instruction, access.at, "{}: {} {} a lane{}", what, access.bytes, unit, banks);
  if (access.ways <= 1) return;
  remarks.add(Remark::Kind::Missed, access.at, "{}-way bank conflict in the {}", access.ways, what)
      .help("have neighbouring lanes take neighbouring elements, or pad the rows of `{}` by {} bytes", access.buffer,
            std::max(access.bytes, 4));
}

}  // namespace

void describe_accesses(const ir::ThreadKernel& kernel, const std::array<int, 3>& block, KernelReport& report) {
  for (int warp = 0; warp * kWarpSize < kernel.threads; ++warp) WarpWalk(kernel, block, warp, report.accesses);
  Remarks remarks{.wanted = true};
  for (const MemoryAccess& access : report.accesses) remark_on(access, remarks);
  report.remarks.insert(report.remarks.end(), remarks.list.begin(), remarks.list.end());
}

}  // namespace tileweave::explain
