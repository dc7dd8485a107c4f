#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/neighbours.h"
#include "passes/schedule/pipelining.h"
#include "support/math.h"

namespace tileweave::nvidia {
namespace {

/// Either half of a tile must start where the pattern of any swizzle does.
constexpr int64_t kHalfAlignment = 1024;

/// The first or the second half of the rows, by `rank`.
std::optional<TmaTransfer> half_of(TmaTransfer transfer, const Expr& rank) {
  const auto axis =
      std::ranges::find_if(transfer.tile, [](int64_t extent) { return extent > 1; }) - transfer.tile.begin();
  if (transfer.window || axis + 1 >= std::ssize(transfer.tile) || transfer.tile[axis] % 2 != 0) return std::nullopt;
  const int64_t rows = transfer.tile[axis] /= 2;
  transfer.box[axis] = std::min(transfer.box[axis], rows);
  if (rows % transfer.box[axis] != 0 || transfer.shared->dtype.bytes(product(transfer.box)) % kHalfAlignment != 0)
    return std::nullopt;
  const int along = transfer.global_axes[axis];
  transfer.corner[axis] = transfer.corner[axis] + rank * rows;
  transfer.global.origin[along] = transfer.global.origin[along] + rank * rows;
  transfer.global.extents[along] = rows;
  return transfer;
}

/// Whether `stmt` is a loop that does nothing with its products but add them up, and is held up by its loads: it has
/// little to multiply for what it loads, or its threads must unpack each tile before the gemms can start.
bool waits_for_loads(const target::Tuning& tuning, const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || loop->kind != ir::LoopKind::Pipelined) return false;
  int64_t loaded = 0, multiplied = 0;
  std::set<Buffer> sums;
  ir::Effects other_work;
  bool is_plain = true, unpacks = false;
  const std::function<void(const Block&, int64_t)> survey = [&](const Block& block, int64_t times) {
    for (const Stmt& nested : block) {
      if (is_wgmma(nested)) {
        const TensorGemm& op = *nested.as<TensorGemm>();
        multiplied += op.gemm.b.buffer->dtype.bytes(op.tiling.m * op.tiling.n * op.tiling.k) * times;
        sums.insert(op.gemm.c.buffer);
        unpacks = unpacks || (op.gemm.a.buffer->scope == Scope::Fragment && other_work.writes(op.gemm.a.buffer));
      } else if (fills_shared_tile(nested)) {
        const Buffer tile = passes::tile_loaded_by(nested);
        is_plain = is_plain && tile;
        if (tile) loaded += tile->dtype.bytes(product(constants_of(tile->shape))) * times;
      } else if (const auto* inner = nested.as<ir::For>(); inner != nullptr && as_int(inner->extent)) {
        survey(inner->body, times * inner->extent->int_value);
      } else {
        analysis::summarize(other_work, effects_of(nested));
      }
    }
  };
  survey(loop->body, 1);
  return is_plain && multiplied > 0 && (unpacks || multiplied < loaded * tuning.uses_that_l2_sustains) &&
         std::ranges::none_of(sums, [&](const Buffer& each) { return other_work.touches(each); });
}

/// The rings that the two fill alike, and whose loads can be halved.
std::set<Buffer> common_rings(const Neighbours& pair, const ChannelSet& set, const Strategy& strategy) {
  Remarks unwanted;
  std::set<Buffer> common;
  for (const ir::ChannelRef& channel :
       find_channels(pair.unit, strategy, pair.differences, unwanted).assignment.channels)
    common.insert(channel->buffers.begin(), channel->buffers.end());
  for (const auto& [fill, handoff] : set.assignment.handoffs) {
    ir::walk(handoff.fill, [&](const Stmt& stmt) {
      const auto* load = stmt.as<ChannelLoad>();
      if (load != nullptr && !half_of(load->transfer, 0)) common.erase(load->transfer.shared);
    });
  }
  return common;
}

void halve_loads(passes::RoleAssignment& assignment, const std::set<Buffer>& common, const Expr& rank) {
  std::map<ir::ChannelRef, ir::ChannelRef> replaced;
  for (ir::ChannelRef& channel : assignment.channels) {
    ir::Channel changed = *channel;
    changed.multicast = std::ranges::any_of(changed.buffers, [&](const Buffer& ring) { return common.contains(ring); });
    channel = replaced[channel] = std::make_shared<const ir::Channel>(std::move(changed));
  }
  for (auto& [fill, handoff] : assignment.handoffs) {
    const ir::ChannelRef channel = handoff.channel = replaced.at(handoff.channel);
    handoff.fill = ir::rewrite(handoff.fill, [&](const Stmt& stmt) -> std::optional<Block> {
      if (!stmt.is<ChannelLoad>()) return std::nullopt;
      const TmaTransfer& whole = stmt.as<ChannelLoad>()->transfer;
      const bool to_both = common.contains(whole.shared);
      return Block{{stmt.location(), ChannelLoad{channel, to_both ? *half_of(whole, rank) : whole, to_both}}};
    });
  }
}

}  // namespace

std::optional<int> multicast_loads(CompilationUnit& unit, ChannelSet& set, const Setup& setup,
                                   const analysis::Variance& unknown) {
  const ir::Kernel& kernel = unit.kernel;
  const target::Tuning& tuning = setup.target.tuning;
  const auto blocks = static_cast<double>(analysis::block_count(kernel).value_or(0));
  if (blocks < tuning.multicast_waves * tuning.multiprocessors ||
      !contains(kernel.body, std::bind_front(waits_for_loads, std::cref(tuning))) ||
      !analysis::blocks_are_independent(kernel) || effects_of(kernel.body).jumps) {
    return std::nullopt;
  }
  std::optional<int> best_axis;
  std::set<Buffer> best;
  int64_t most_bytes = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const std::optional<Neighbours> pair = Neighbours::along(axis, unit, unknown);
    if (!pair) continue;
    std::set<Buffer> common = common_rings(*pair, set, setup.strategy);
    int64_t bytes = 0;
    for (const Buffer& ring : common) bytes += unit.slot_bytes(ring);
    if (bytes <= most_bytes) continue;
    most_bytes = bytes;
    best = std::move(common);
    best_axis = axis;
  }
  if (!best_axis) return std::nullopt;
  halve_loads(set.assignment, best, Expr(kernel.block_index[*best_axis]) % 2);
  unit.remarks.add(Remark::Kind::Schedule, kernel.at,
                   "blocks run in pairs: each loads half of the tiles that they have in common, for both");
  return best_axis;
}

}  // namespace tileweave::nvidia
