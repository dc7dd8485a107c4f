#pragma once

#include "analysis/kernel_plan.h"
#include "target/target.h"

/// The passes over tile IR, in the order that they run. Each has a file of its own name.
namespace tileweave::passes {

using analysis::KernelPlan;

/// The choices that trade speed against shared memory and registers. When a plan does not fit, the driver tries again
/// with a lesser strategy.
struct Strategy {
  int max_stages = 1;  // Of any pipelined loop.
  int min_stages = 2;  // Whatever its author asks for, since one slot overlaps nothing. `max_stages` goes first.
  bool specialize = true;
  bool stage_stores = true;
  bool overlap_gemms = true;
  bool persist = false;
};

struct Setup {
  target::Target target;
  Strategy strategy;
};

/// Renumbers the blocks: as `T.use_swizzle` asks, or else for the sake of L2 or of an even finish.
void order_blocks(KernelPlan& plan, const Setup& setup);

/// `order_blocks`, keeping the blocks of each cluster together if there are clusters.
void order_clusters(KernelPlan& plan, const Setup& setup);

/// Has one thread make an update of memory that all would make alike, such as `total[0] += tile_sum[0]`.
void elect_updaters(KernelPlan& plan, const Setup& setup);

/// Wraps in a `ThreadScope` each arm of a branch on the thread index that holds collectives, and what follows a branch
/// by which some threads leave.
void find_thread_scopes(KernelPlan& plan, const Setup& setup);

/// Refuses a collective whose threads disagree on whether to run it, or on its operands. Where that depends on data, it
/// adds a `RequireUniform`.
void check_uniformity(KernelPlan& plan, const Setup& setup);

/// Leaves no tile operation that could overwrite what it has yet to read.
void separate_overlaps(KernelPlan& plan, const Setup& setup);

/// Initialises the author's mbarriers before anything else. If blocks reach into each other's shared memory, none
/// starts on that before all have begun, and none ends before all are done.
void frame_barriers(KernelPlan& plan, const Setup& setup);

/// Drops the author's waits for gemms where the compiler pipelines the loads, and so must place them itself.
void settle_gemm_waits(KernelPlan& plan, const Setup& setup);

/// Leaves every fragment with one thread range and one element size, moving it to shared memory if need be.
void localize_fragments(KernelPlan& plan, const Setup& setup);

/// Notes the registers that may be read before they are written, for the simulator to watch.
void find_unwritten_registers(KernelPlan& plan, const Setup& setup);

/// Loads ahead in loops that did not ask for it: through stages for a gemm, and elsewhere into registers.
void pipeline_plain_loops(KernelPlan& plan, const Setup& setup);

/// Where there is room, brings the tiles that a pipelined gemm loop reads into registers through shared memory instead.
void stage_loads(KernelPlan& plan, const Setup& setup);

/// Gives the leading iterations of a gemm loop, in which its masks are known, a loop of their own.
void split_masked_iterations(KernelPlan& plan, const Setup& setup);

/// Swizzles the shared tiles that meet fragments.
void choose_shared_layouts(KernelPlan& plan, const Setup& setup);

/// Gives a shared buffer a twin from where the kernel overwrites it, so that each use is planned by itself.
void split_lifetimes(KernelPlan& plan, const Setup& setup);

/// Plans the author's asynchronous and remote copies, and tells each wait what it has to order.
void choose_manual_copies(KernelPlan& plan, const Setup& setup);

/// Has a gemm that is the next to touch a cleared accumulator clear it, which costs nothing.
void fold_clears(KernelPlan& plan, const Setup& setup);

/// Pads with zeros each gemm whose shape alone keeps it from tensor cores, unless a plain loop would do as well.
void pad_gemms(KernelPlan& plan, const Setup& setup);

/// Turns each `Gemm` into a `TensorGemm`, fixing the layouts of its fragments, or else into a loop.
void choose_gemms(KernelPlan& plan, const Setup& setup);

/// Turns fills, reductions and copies of fragments into `Parallel` loops of constant extent, and resolves views of
/// fragments. Copies between shared and global memory stay.
void expand_tile_ops(KernelPlan& plan, const Setup& setup);

/// Gives every fragment a layout.
void infer_layouts(KernelPlan& plan, const Setup& setup);

/// Turns each `Parallel` into a `DistributedLoop`. An access that a fragment's layout does not serve goes through
/// shared memory, and memory is written by one replica only.
void distribute_loops(KernelPlan& plan, const Setup& setup);

/// Swizzles each shared tile that only lanes and copies touch in the way that spreads its accesses over the banks.
void avoid_bank_conflicts(KernelPlan& plan, const Setup& setup);

/// Where the author's waits for gemms remain, makes each wgmma a `DetachedGemm`, and each wait a `WgmmaWait`.
void follow_gemm_waits(KernelPlan& plan, const Setup& setup);

/// Moves the loads that TMA can do ahead of time to a producer warpgroup.
void specialize_warps(KernelPlan& plan, const Setup& setup);

/// Leaves each `Unfold` that the producer has not taken over as its loop.
void expand_unfolds(KernelPlan& plan, const Setup& setup);

/// Has the remaining loads of pipelined loops run ahead with cp.async.
void prefetch_loads(KernelPlan& plan, const Setup& setup);

/// In a kernel without pipelines, has large loads of the whole block use cp.async, so that all are in flight at once.
void batch_loads(KernelPlan& plan, const Setup& setup);

/// Stores shared tiles and accumulators with TMA, and adds accumulators to memory with it.
void choose_stores(KernelPlan& plan, const Setup& setup);

/// Turns the remaining copies into loops.
void expand_copies(KernelPlan& plan, const Setup& setup);

/// Has one block for each SM loop over the grid, so that the producer loads the next tile under this one's epilogue.
void persist_blocks(KernelPlan& plan, const Setup& setup);

/// Lets a TMA store in a loop run on into the next trip.
void defer_store_waits(KernelPlan& plan, const Setup& setup);

/// Delays a loop's last wgmma into the next iteration, where it runs under that iteration's scalar work.
void overlap_gemms(KernelPlan& plan, const Setup& setup);

/// Ends each wgmma as late as its results and operands allow.
void place_wgmma_waits(KernelPlan& plan, const Setup& setup);

/// Fences ordinary writes to shared memory that TMA or wgmma uses, and ordinary reads of what the author's TMA
/// overwrites.
void place_proxy_fences(KernelPlan& plan, const Setup& setup);

/// Gives each shared buffer an offset. Buffers whose lifetimes are disjoint may overlap.
void plan_shared_memory(KernelPlan& plan, const Setup& setup);

/// Shares out registers between the producer and the consumers.
void budget_registers(KernelPlan& plan, const Setup& setup);

/// Applies the author's requests and wishes for registers, none of which may wait for ever.
void grant_registers(KernelPlan& plan, const Setup& setup);

/// Removes the releases that no producer waits for, and its waits for slots that nobody has used.
void drop_idle_handshakes(KernelPlan& plan, const Setup& setup);

/// Cuts up the thread-dependent branches that need a barrier inside them.
void split_branches(KernelPlan& plan, const Setup& setup);

/// Orders conflicting accesses of different threads. It must see every access, at its planned address.
void place_barriers(KernelPlan& plan, const Setup& setup);

/// Gives an mbarrier to each thread range that needs barriers and that the hardware's, which count warps, cannot serve.
void emulate_barriers(KernelPlan& plan, const Setup& setup);

/// Computes in 64 bits the indices of tensors that could overflow 32, with the names and loops that they come from.
void widen_indices(KernelPlan& plan, const Setup& setup);

}  // namespace tileweave::passes
