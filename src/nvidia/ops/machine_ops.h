#pragma once

#include <memory>

#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/tile_ops.h"
#include "ir/unfold.h"
#include "nvidia/ops/gemm_tiling.h"

/// Tile operations whose instruction has been chosen, and the waits and fences that those instructions need.
namespace tileweave::nvidia {

/// A gemm on tensor cores. Operands in registers are whole fragments in the tiling's layouts, and the
/// metadata of a sparse one is the tile of words that nvidia/ops/sparse_metadata.h describes.
/// With wgmma it only starts the work, as one group; a `WgmmaWait` ends it.
struct TensorGemm {
  static constexpr std::string_view kName = "tensor_gemm";
  static constexpr bool kCollective = true;
  ir::Gemm gemm;
  GemmTiling tiling;

  /// All that it only reads.
  std::vector<ir::Region> operands() const;

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

/// Whether `stmt` starts a wgmma whose wait is the compiler's to place.
bool is_wgmma(const ir::Stmt& stmt);

/// Waits until at most `pending` wgmma groups are under way, which ends the older ones.
struct WgmmaWait {
  static constexpr std::string_view kName = "wgmma_wait";
  static constexpr bool kCollective = true;
  int pending = 0;
  std::vector<ir::Buffer> operands;      // Of the gemms that end here.
  std::vector<ir::Buffer> accumulators;  // Those that no gemm under way still adds to.

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

/// A copy between a tensor and a tile of a shared buffer, as TMA transfers of one box each.
struct TmaTransfer {
  ir::Region global;
  ir::Buffer shared;
  std::vector<ir::Expr> corner;  // For each axis of the shared buffer: where the tile starts,
  std::vector<int64_t> tile;     // how far it extends,
  std::vector<int64_t> box;      // and how far one box does.
  std::vector<int> global_axes;  // The tensor's axis for each of those; -1 if the extent is 1.
  /// If set, `global` is a whole image, and the tile is the one at (`row`, `column`) of that image unfolded.
  std::optional<ir::FixedWindow> window;
  ir::Expr row, column;

  void fields(ir::Fields& f);
};

/// The producer starts one buffer's load into the reserved slot.
struct ChannelLoad {
  static constexpr std::string_view kName = "channel_load";
  ir::ChannelRef channel;
  TmaTransfer transfer;
  bool to_both = false;  // Blocks of the pair.

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

/// The first thread of the range starts storing the buffer.
struct TmaStore {
  static constexpr std::string_view kName = "tma_store";
  static constexpr bool kCollective = true;
  TmaTransfer transfer;
  bool adds = false;  // Atomically, to what is there.
  /// It takes its place among the kernel's other accesses and signals, as an ordinary store would.
  bool is_ordered = false;

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

/// That thread waits until its stores have read their sources, `source` among them.
struct TmaStoreWait {
  static constexpr std::string_view kName = "tma_store_wait";
  static constexpr bool kCollective = true;
  ir::Buffer source;
  ir::Buffer written;  // If set, also until the data is in this tensor.

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

/// Orders this thread's earlier accesses to shared memory before those of TMA and wgmma.
struct ProxyFence {
  static constexpr std::string_view kName = "proxy_fence";
  std::vector<ir::Buffer> written;

  void fields(ir::Fields& f);
  /// For their purposes the writes end only here.
  void effects(ir::Effects& e) const;
};

/// Makes the writes to global memory that this thread knows of visible to TMA.
struct GlobalProxyFence {
  static constexpr std::string_view kName = "global_proxy_fence";

  static void fields(ir::Fields& /*f*/) {}
  static void effects(ir::Effects& e) { e.opaque = true; }
};

}  // namespace tileweave::nvidia
