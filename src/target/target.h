#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// A target is data. Passes read it, and hold no figure that another GPU could change.
namespace tileweave::target {

/// What the hardware allows.
struct Limits {
  int64_t shared_bytes = 0;              // Of one block.
  int64_t reserved_shared_bytes = 1024;  // The driver keeps this much of an SM's for each resident block.
  int threads_per_block = 1024;
  int threads_per_sm = 2048;
  int blocks_per_sm = 32;
  int registers_per_sm = 65536;
  int registers_per_thread = 255;
  int register_granule = 8;  // A thread is given registers in multiples of this.
  int named_barriers = 16;
};

/// The instructions that not every architecture has.
struct Instructions {
  bool fp8_mma = false;
  bool stmatrix = false;
  bool tma = false;  // And all that came with it: clusters, the asynchronous proxy, dependent launch.
  bool wgmma = false;
  bool setmaxnreg = false;
  bool tcgen05 = false;  // And tensor memory.
  bool tcgen05_integers = false;
  bool scaled_mma = false;  // `mma.sync` with block scales.
  bool launch_control = false;
  /// A TMA load can name `.shared::cta`. Without that, ptxas for sm_120 has the driver carry it out.
  bool local_tma_loads = false;
  /// TMA reads nothing but the boxes, so a tensor map's base need not be mapped. That lets one map span all ranks.
  bool unmapped_tma_bases = false;
};

/// Thresholds that trade one cost against another. None affects a result. The defaults were measured on an H100.
struct Tuning {
  /// Of the largest GPU of its kind. Says whether a grid leaves SMs idle, or crowds them.
  int multiprocessors = 132;
  /// A cluster lies within one group of SMs, so those larger than a pair leave some of each group unused.
  double share_of_sms_for_clusters = 0.875;
  /// Plain copies become TMA transfers. Otherwise only those that ask for TMA do.
  bool prefers_tma = false;

  /// Deeper pipelines hide no more latency, and each further stage is one more strategy to try.
  int most_stages = 16;
  /// One slot being read, one landing and one being issued. Persistence may cost a pipeline the stages beyond these.
  int enough_stages = 3;
  /// What a block that has its SM to itself needs in order to keep the tensor cores fed from L2.
  int usual_stages = 4;
  /// A grid that leaves SMs idle is bound by the latency of its loads, and gains from this much in flight,
  int64_t small_grid_bytes_in_flight = 128 << 10;
  /// in up to this many stages.
  int small_grid_stages = 8;

  /// With this many blocks for each SM, loops that only accumulate keep enough loads in flight without prefetching.
  int blocks_that_hide_latency = 8;
  /// Nor do such loops gain from prefetching less than this for each thread.
  int64_t least_prefetch_bytes = 32;
  /// What a thread can spare for the next iteration's loads without costing occupancy.
  int64_t prefetch_bytes_per_thread = 128;
  /// A gemm has better uses for registers, so beside one this is only enough for a few scales or indices.
  int64_t prefetch_bytes_beside_gemm = 16;
  /// Less than this is in flight at once through registers too, so an asynchronous copy would gain nothing.
  int64_t least_async_bytes_per_thread = 128;
  /// Up to this many registers, as estimated, cost a thread less occupancy than they are worth.
  int64_t free_registers = 96;
  /// In a small grid, threads store a tile of up to this size sooner than TMA does; in a loop, of twice this size.
  int64_t bytes_quicker_by_threads = 4096;
  /// A smaller tile is read sooner from L1 than it is brought through a ring.
  int64_t least_staged_tile_bytes = 4096;

  /// One block's main loop hides another's start and end. Beyond this, blocks with a producer only crowd each other.
  int most_blocks_with_producer = 4;
  /// Enough for a thread that only issues copies.
  int producer_registers = 24;
  /// The most that two warpgroups can take once the producer has given up the rest.
  int most_consumer_registers = 240;
  /// The estimate is generous with addresses, which ptxas can recompute for less than the loss of a producer would
  /// cost.
  int register_squeeze = 14;
  /// Kept free beyond the estimate when more than two blocks share an SM, since a third is not worth a spill.
  int register_margin = 16;

  /// Threads that issue a gemm together. With more than these, some can mask their scores while the others multiply.
  int threads_of_one_gemm = 128;

  /// Reusing storage takes a barrier, which this little is not worth,
  int64_t shared_bytes_not_worth_reuse = 4096;
  /// unless it costs a resident block while an SM holds fewer than these.
  int plenty_of_blocks = 8;
  /// A swizzle costs index arithmetic and perhaps TMA, so it must cut the passes through the banks to this fraction.
  double worthwhile_bank_passes = 0.8;

  /// Rows of blocks that run together, whose operand tiles then share L2.
  int block_panel = 16;
  /// Of a grid whose blocks differ in length: the lines that are sorted together, and whose tiles fit L2.
  int lines_in_l2 = 8;
  /// Such blocks persist in pairs, the longest of a line with the shortest, if a line has at most this many. Longer
  /// ones spend too little on their start and end to gain.
  int longest_paired_line = 32;
  /// Pairs must keep this share of the SMs busy, their last wave included.
  double least_paired_occupancy = 0.9;

  /// Two blocks that share their gemms each load half of B, but wait for one another. That is worth a tile this wide.
  int least_paired_columns = 128;

  /// L2 keeps up with wgmma if each element that a block loads takes part in this many products. Below that, pairs of
  /// blocks share their loads,
  int uses_that_l2_sustains = 80;
  /// given this many blocks for each SM. Fewer lose more by starting as clusters than they gain.
  double multicast_waves = 3.75;

  /// A smaller gemm is done sooner by a plain loop than padded for tensor cores.
  int64_t least_padded_products_per_thread = 64;
  /// More padding than this would spill.
  int64_t most_padded_bytes_per_thread = 256;
  /// What a thread may hold of one fragment so that its serial loops find their elements in registers.
  int64_t most_walked_bytes_per_thread = 512;
  /// A fragment of up to this many elements is cheaper to hold in every thread than to pass through shared memory.
  int64_t most_replicated_elements = 32;

  /// Blocks are split in two if that cuts their time to this fraction,
  double worthwhile_split = 0.85;
  /// and by this many cycles.
  double cycles_worth_a_split = 600;
  /// A last wave of split blocks takes a launch of its own, which costs this many.
  double cycles_between_launches = 6000;

  /// A block that has an SM to itself hides latency only with its own warps. This many threads give each scheduler
  /// four,
  int threads_that_hide_latency = 512;
  /// which pays once each thread has this many steps to take,
  double steps_worth_more_threads = 256;
  /// and twice the threads cut them to this fraction.
  double worthwhile_steps = 0.65;
  /// A kernel with gemms gets a second warpgroup only if it has this many steps, and they are this share at most.
  double steps_worth_wider_gemms = 2048, minor_share_of_gemms = 0.1;
};

/// What one SM gets done in a cycle, roughly. It serves to compare two ways of cutting up the same work.
struct Pace {
  /// So many threads make up a team, which multiplies 16 rows for each of its warps.
  int team_threads = 32;
  double products = 2048;             // Of 16-bit operands, on tensor cores.
  double share_of_lone_warps = 0.62;  // What they reach of that if a team has more than one.
  double shared_bytes = 128;
  double global_bytes = 40;
  double least_row_bytes = 64;  // A shorter row of a tile takes as long to load.
  /// A warp that has its scheduler to itself waits for its own results.
  double cycles_per_lone_step = 1.5;
  double cycles_per_tile_op = 30;
  double cycles_to_start = 500;  // Until the first loads have landed.
};

/// The speed of one GPU that stands for its architecture, from its data sheet. Only estimates read it; no pass does.
struct Peaks {
  std::string_view gpu;
  int multiprocessors = 0;
  double float16_tflops = 0;  // On tensor cores, with dense operands.
  double float32_tflops = 0;  // Without tensor cores.
  double float64_tflops = 0;
  double memory_gb_per_second = 0;
  int64_t l2_bytes = 0;

  // Data sheets leave these out. They are rough, and serve only to rank one tiling against another.
  double l2_gb_per_second_per_sm = 45;
  double shared_gb_per_second_per_sm = 220;  // One pass through the banks in each cycle.
  double load_seconds = 600e-9;              // From asking for a tile until it is there.
  double barrier_seconds = 30e-9;
  double mma_sync_share = 0.62;  // What `mma.sync` reaches of the peak on a GPU that has wgmma.
};

struct Target {
  std::string_view arch;  // The name to compile for.
  int capability = 0;     // 90 for compute capability 9.0.
  Peaks peaks;
  Limits limits;
  Instructions has;
  Tuning tuning;
  Pace pace;

  /// Of a name such as "sm_100f"; throws `CompileError` for one that is not supported. A name without a suffix stands
  /// for the one with `a`, if there is one.
  static const Target& named(std::string_view name);
  /// The target for the same GPU whose code links with libraries, which are built only for the first of each family.
  const Target& for_linking() const;
};

}  // namespace tileweave::target
