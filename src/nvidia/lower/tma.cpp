#include "ir/control.h"
#include "ir/remote_ops.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/operations.h"
#include "nvidia/lower/tcgen05.h"

namespace tileweave::lower {
namespace {

using nvidia::TmaTransfer;

constexpr const char* kLoad = R"(TW_INLINE void {}(unsigned to, const TensorMap& map, unsigned barrier, {}) {{
  asm volatile("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {{{}}}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), {} : "memory");
}})";

constexpr const char* kLocalLoad = R"(TW_INLINE void {}(unsigned to, const TensorMap& map, unsigned barrier, {}) {{
  asm volatile("cp.async.bulk.tensor.{}d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {{{}}}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), {} : "memory");
}})";

/// Bit 24 of a shared address tells the blocks of a pair apart.
constexpr const char* kPairLoad = R"(TW_INLINE void {}(unsigned to, const TensorMap& map, unsigned barrier, {}) {{
  asm volatile("cp.async.bulk.tensor.{}d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {{{}}}], [%2];" ::"r"(to), "l"(&map), "r"(barrier & ~(1u << 24)), {} : "memory");
}})";

constexpr const char* kMulticast =
    R"(TW_INLINE void {}(unsigned to, const TensorMap& map, unsigned barrier, unsigned short ranks, {}) {{
  asm volatile("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
               "[%0], [%1, {{{}}}], [%2], %3;" ::"r"(to), "l"(&map), "r"(barrier), "h"(ranks), {} : "memory");
}})";

constexpr const char* kUnfold = R"(TW_INLINE void tma_load_im2col(unsigned to, const TensorMap& map, unsigned barrier,
                               int c, int x, int y, int n, unsigned short tap_x, unsigned short tap_y) {{
  asm volatile("cp.async.bulk.tensor.4d.shared::{}.global.im2col.mbarrier::complete_tx::bytes "
               "[%0], [%1, {{%3, %4, %5, %6}}], [%2], {{%7, %8}};"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(c), "r"(x), "r"(y), "r"(n), "h"(tap_x), "h"(tap_y) : "memory");
}})";

constexpr const char* kStore = R"(TW_INLINE void {}(unsigned from, const TensorMap& map, {}) {{
  asm volatile("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [%1, {{{}}}], [%0];"
               ::"r"(from), "l"(&map), {} : "memory");
}})";

constexpr const char* kAdd = R"(TW_INLINE void {}(unsigned from, const TensorMap& map, {}) {{
  asm volatile("cp.reduce.async.bulk.tensor.{}d.global.shared::cta.add.bulk_group [%1, {{{}}}], [%0];"
               ::"r"(from), "l"(&map), {} : "memory");
}})";

constexpr const char* kPrefetch = R"(TW_INLINE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
})";

using TransferTemplate = FormatString<std::string, std::string, int64_t, std::string, std::string>;

/// `leading` are the arguments ahead of the coordinates.
Stmt transfer_box(const Location& at, const char* verb, TransferTemplate pattern, std::vector<Expr> leading,
                  const std::vector<Expr>& coordinates) {
  const auto rank = static_cast<int64_t>(coordinates.size());
  std::vector<std::string> parameters;
  std::vector<std::string> bindings;
  for (int64_t i = 0; i < rank; ++i) {
    parameters.push_back(format("int c{}", i));
    bindings.push_back(format("\"r\"(c{})", i));
  }
  const std::string name = format("tma_{}_{}d", verb, rank);
  const std::string operands = operand_list(static_cast<int64_t>(leading.size()), rank);
  for (auto coordinate = coordinates.rbegin(); coordinate != coordinates.rend(); ++coordinate) {
    // What does not fit is outside the tensor, and must stay there.
    const bool is_wide = (*coordinate)->type == kInt64;
    leading.push_back(cast(kInt32, is_wide ? max(min(*coordinate, INT32_MAX), INT32_MIN) : *coordinate));
  }
  return invoke(at, name, format(pattern, name, join(parameters), rank, operands, join(bindings)), leading);
}

/// The first coordinate in a map that spans the heaps: see `plan::TensorMap::spans_heaps`.
Expr page_on_peer(const Region& global) {
  const Buffer tensor = storage_of(global.buffer);
  const Expr own = reinterpret(kInt64, address_of(tensor, std::vector<Expr>(tensor->rank(), 0)));
  const Expr there = own + global.origin.front() * rank_table::kGranule;
  return binary(ir::Op::ShiftRight, there, ir::int_constant(kInt64, rank_table::kPageBits)) - 1;
}

using BoxAction = std::function<Stmt(const Expr& address, const ir::Var& map, const std::vector<Expr>& coordinates)>;

Block for_each_box(const TmaTransfer& transfer, const Location& at, Context& context, const BoxAction& action) {
  const std::vector<int64_t>& shape = transfer.tile;
  std::vector<int64_t> tensor_box(transfer.global.origin.size(), 1);
  std::vector<int64_t> counts;
  int64_t boxes = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (transfer.global_axes[axis] >= 0) tensor_box[transfer.global_axes[axis]] = transfer.box[axis];
    counts.push_back(shape[axis] / transfer.box[axis]);
    boxes *= counts.back();
  }
  const ir::Var map = context.tensor_map(transfer.global.buffer, transfer.shared, tensor_box);
  return unrolled(at, "box", boxes, [&](const Expr& box) {
    std::vector<Expr> corner = layout::row_major_indices(counts, box);
    std::vector<Expr> coordinates = transfer.global.origin;
    if (peer_family(transfer.global.buffer)) coordinates.front() = page_on_peer(transfer.global);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      corner[axis] = corner[axis] * transfer.box[axis];
      if (const int along = transfer.global_axes[axis]; along >= 0)
        coordinates[along] = coordinates[along] + corner[axis];
      corner[axis] = transfer.corner[axis] + corner[axis];
    }
    coordinates.back() = column_in_map(coordinates.back(), transfer.shared);
    return Block{action(shared_address(transfer.shared, corner), map, coordinates)};
  });
}

/// Each box names the corner of its first window, and the tap that it takes from that window and those after it.
Block load_unfolded(const TmaTransfer& transfer, const ir::FixedWindow& window, const Expr& barrier, const Location& at,
                    Context& context) {
  const std::vector<int64_t> nhwc = constants_of(transfer.global.buffer->shape);
  const std::vector<int64_t>& box = transfer.box;
  const ir::Var map = context.tensor_map(transfer.global.buffer, transfer.shared, {1, 1, box[0], box[1]}, window);
  const int margin = 2 * window.padding - (window.size - 1) * window.dilation;
  const auto positions = [&](int64_t extent) { return (extent + margin - 1) / window.stride + 1; };
  const std::vector<int64_t> counts{transfer.tile[0] / box[0], transfer.tile[1] / box[1]};
  return unrolled(at, "box", counts[0] * counts[1], [&](const Expr& number) {
    std::vector<Expr> corner = layout::row_major_indices(counts, number);
    for (const int axis : {0, 1}) corner[axis] = corner[axis] * box[axis];
    const std::vector<Expr> pixel =
        layout::row_major_indices({nhwc[0], positions(nhwc[1]), positions(nhwc[2])}, transfer.row + corner[0]);
    const std::vector<Expr> tap =
        layout::row_major_indices({window.size, window.size, nhwc[3]}, cast(kInt32, transfer.column) + corner[1]);
    const auto start = [&](const Expr& position) { return position * window.stride - window.padding; };
    const auto offset = [&](const Expr& position) { return cast(kUInt16, position * window.dilation); };
    return Block{invoke(at, "tma_load_im2col", format(kUnfold, context.target.has.local_tma_loads ? "cta" : "cluster"),
                        {shared_address(transfer.shared, corner), map, barrier, tap[2], start(pixel[2]),
                         start(pixel[1]), pixel[0], offset(tap[1]), offset(tap[0])})};
  });
}

}  // namespace

Expr column_in_map(const Expr& column, const Buffer& tile) { return tile->dtype.bits() == 4 ? column / 2 : column; }

Block lower_tma_load(const TmaTransfer& transfer, const Expr& barrier, bool paired, const Location& at,
                     Context& context) {
  if (transfer.window) return load_unfolded(transfer, *transfer.window, barrier, at, context);
  return for_each_box(transfer, at, context,
                      [&](const Expr& address, const ir::Var& map, const std::vector<Expr>& coordinates) {
                        if (paired)
                          return transfer_box(at, "pair_load", kPairLoad, {address, map, barrier}, coordinates);
                        if (context.target.has.local_tma_loads)
                          return transfer_box(at, "load", kLocalLoad, {address, map, barrier}, coordinates);
                        return transfer_box(at, "load", kLoad, {address, map, barrier}, coordinates);
                      });
}

Block lower_tma_multicast(const TmaTransfer& transfer, const Expr& barrier, int ranks, const Location& at,
                          Context& context) {
  const Expr mask = ir::int_constant(kUInt16, ranks);
  return for_each_box(transfer, at, context,
                      [&](const Expr& address, const ir::Var& map, const std::vector<Expr>& coordinates) {
                        return transfer_box(at, "multicast", kMulticast, {address, map, barrier, mask}, coordinates);
                      });
}

Block lower_tma_copy(const nvidia::BoxedTmaCopy& boxed, const Location& at, Context& context) {
  const ir::TmaCopy& copy = *boxed.copy.front().as<ir::TmaCopy>();
  const bool is_common = !copy.is_store() && is_common_to_pair(copy.barrier.buffer, context.unit.kernel);
  if (is_common && copy.cluster_mask != 0)
    throw CompileError(at, "a load that reports to the first block of a pair cannot be a multicast");
  if (!copy.is_store()) {
    const Expr barrier = shared_address_of(copy.barrier);
    return copy.cluster_mask == 0 ? lower_tma_load(boxed.transfer, barrier, is_common, at, context)
                                  : lower_tma_multicast(boxed.transfer, barrier, copy.cluster_mask, at, context);
  }
  Block block = for_each_box(boxed.transfer, at, context,
                             [&](const Expr& address, const ir::Var& map, const std::vector<Expr>& coordinates) {
                               return transfer_box(at, "store", kStore, {address, map}, coordinates);
                             });
  block.push_back(plain_instruction(at, "commit_stores", "cp.async.bulk.commit_group"));
  return block;
}

Block lower_tma_store(const nvidia::TmaStore& store, const Location& at, const Site& site, Context& context) {
  Block block = for_each_box(store.transfer, at, context,
                             [&](const Expr& address, const ir::Var& map, const std::vector<Expr>& coordinates) {
                               return store.adds ? transfer_box(at, "add", kAdd, {address, map}, coordinates)
                                                 : transfer_box(at, "store", kStore, {address, map}, coordinates);
                             });
  if (store.is_ordered) block.insert(block.begin(), fence_global_proxy(at));
  block.push_back(plain_instruction(at, "tma_store_commit", "cp.async.bulk.commit_group"));
  return {{at, ir::If{equals(site.thread, site.threads.begin), block}}};
}

Block lower_tma_store_wait(const nvidia::TmaStoreWait& wait, const Location& at, const Site& site) {
  const Stmt call = wait.written ? plain_instruction(at, "tma_store_await_writes", "cp.async.bulk.wait_group 0")
                                 : plain_instruction(at, "tma_store_await_reads", "cp.async.bulk.wait_group.read 0");
  return {{at, ir::If{equals(site.thread, site.threads.begin), {call}}}};
}

Stmt prefetch_tensor_map(const TensorMap& map, const Location& at) {
  return invoke(at, "prefetch_tensor_map", kPrefetch, {map.var});
}

}  // namespace tileweave::lower
