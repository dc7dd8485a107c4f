#pragma once

#include "ir/stmt.h"

/// The statements of kernels that are scheduled by hand: mbarriers, copies and gemms that their author waits for, and
/// clusters. A barrier is one element of a shared buffer that an `MbarrierInit` declares. A block is named by its rank.
namespace tileweave::ir {

/// Makes each element of `barriers` an mbarrier. Wherever this stands, it happens once, when the kernel starts.
struct MbarrierInit {
  static constexpr std::string_view kName = "mbarrier_init";
  Buffer barriers;
  std::vector<int> arrivals;  // That complete a phase of each.

  void fields(Fields& f);
};

/// What each thread that gets here does to one mbarrier.
struct MbarrierOp {
  static constexpr std::string_view kName = "mbarrier";
  enum class Kind : uint8_t { Arrive, Expect, ArriveExpecting, ArriveAfterCopies, Wait };
  Kind kind = Kind::Arrive;
  Region barrier;
  Expr operand;  // The bytes that are expected, or the parity that is waited for.
  Expr block;    // Optional: arrive on that block's barrier.
  /// It also publishes or receives ordinary stores across the cluster, which is slow.
  bool orders_cluster = false;

  void fields(Fields& f);
  static void effects(Effects& e) { e.synchronizes = true; }
};

/// The barrier of all the threads in a cluster.
struct ClusterBarrier {
  static constexpr std::string_view kName = "cluster_barrier";
  enum class Kind : uint8_t { Arrive, ArriveRelaxed, Wait, Sync };
  Kind kind = Kind::Sync;

  void fields(Fields& f) { f.data("kind", kind, Kind::Sync); }
  static void effects(Effects& e) { e.synchronizes = true; }
};

/// The first of the active threads runs `body` on behalf of them all.
struct OneThread {
  static constexpr std::string_view kName = "one_thread";
  static constexpr bool kCollective = true;
  Block body;
  bool gathers = false;  // It waits for the others first.

  void fields(Fields& f);
};

/// One thread starts a TMA copy. A load counts its bytes on `barrier`; a store is a group of its own.
struct TmaCopy {
  static constexpr std::string_view kName = "tma_copy";
  Region src, dst, barrier;
  int cluster_mask = 0;  // If set, the load goes to each of these blocks, and to their barriers.

  bool is_store() const { return !barrier; }

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// Copies a shared tile into the shared memory of `block`, and then arrives once on that block's `barrier`, if set.
struct PeerCopy {
  static constexpr std::string_view kName = "peer_copy";
  static constexpr bool kCollective = true;
  Region src, dst, barrier;
  Expr block;
  bool in_bulk = false;  // By TMA, which reads `src` until the barrier's phase completes.

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// The copy from global to shared memory in `body` may land at any time before the wait for its group.
struct AsyncTileCopy {
  static constexpr std::string_view kName = "async_tile_copy";
  Block body;

  void fields(Fields& f) { f.block("body", body); }
};

/// The same for one thread's run of 4, 8 or 16 bytes. Unless `wanted`, it brings zeros.
struct AsyncRunCopy {
  static constexpr std::string_view kName = "async_run_copy";
  Region src, dst;
  Expr wanted;

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// Each thread closes a group of its asynchronous copies, or waits until at most `pending` of its groups are under way.
struct CopyGroupOp {
  static constexpr std::string_view kName = "copy_group";
  enum class Kind : uint8_t { CommitLoads, AwaitLoads, AwaitStoreReads, AwaitStores, CommitStores };
  Kind kind = Kind::CommitLoads;
  int pending = 0;
  std::vector<Buffer> buffers;  // The shared ones whose copies may end here; the compiler works them out.

  bool waits() const { return kind != Kind::CommitLoads && kind != Kind::CommitStores; }

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// Waits until at most `pending` of the gemms that are left to a wait are under way.
struct GemmWait {
  static constexpr std::string_view kName = "gemm_wait";
  static constexpr bool kCollective = true;
  int pending = 0;

  void fields(Fields& f) { f.data("pending", pending); }
};

/// Orders this thread's accesses to shared memory before those of TMA and wgmma.
struct AsyncProxyFence {
  static constexpr std::string_view kName = "async_proxy_fence";

  static void fields(Fields& /*f*/) {}
};

/// From here on, each thread of the active warpgroups has `registers` registers.
struct RegisterRequest {
  static constexpr std::string_view kName = "register_request";
  static constexpr bool kCollective = true;
  int registers = 0;
  bool grows = false;

  void fields(Fields& f);
};

/// Whether `stmt` is a copy that the hardware makes as a whole, and which therefore has no form as a loop.
inline bool is_hardware_copy(const Stmt& stmt) {
  return stmt.is<TmaCopy>() || stmt.is<PeerCopy>() || stmt.is<AsyncRunCopy>();
}

}  // namespace tileweave::ir
