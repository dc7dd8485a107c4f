#pragma once

#include <limits>

#include "analysis/site.h"
#include "target/target.h"

/// The passes that name no vendor's instruction. Each has a file of its own name; compiler/pass_list.cpp orders them.
namespace tileweave::passes {

using analysis::CompilationUnit;
using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Region;
using ir::Scope;
using ir::Stmt;

/// The choices that trade speed against shared memory and registers. When the kernel does not fit, the driver tries
/// again with a lesser strategy.
struct Strategy {
  int max_stages = 1;        // Of any pipelined loop.
  int min_stages = 2;        // Whatever its author asks for, since one slot overlaps nothing. `max_stages` goes first.
  int outer_stages = 1;      // Of what a producer loads outside those loops. A persistent block has use for two.
  int producer_threads = 0;  // That a block may be launched with beyond the user's.
  int most_staged_tiles = std::numeric_limits<int>::max();
  int tensor_columns = 0;  // Of tensor memory, that the compiler may give to accumulators and operands.
  bool stage_stores = true;
  bool overlap_products = true;
  bool persist = false;
  bool frugal = false;  // No buffer is padded, or lives any longer, for the sake of speed.
};

struct Setup {
  const target::Target& target;
  Strategy strategy;
};

// In normalize/, the passes that check the program, and bring it to the forms that later passes expect.

/// Writes each `Collective` as copies, loops and barriers. A barrier among the units of a `Scale` stays.
void expand_collectives(CompilationUnit& unit, const Setup& setup);

/// Makes each access to a unit's part an access to the buffer that it was cut from.
void resolve_parts(CompilationUnit& unit, const Setup& setup);

/// Replaces each `Scale` with a branch for each of its units, and its barriers with those of their threads.
void expand_scales(CompilationUnit& unit, const Setup& setup);

/// Replaces each `DeclareStatic` with a store of zero at the start of the kernel.
void initialize_statics(CompilationUnit& unit, const Setup& setup);

/// Replaces each `BlocksBarrier` with the code for one block of each rank, or for all.
void scope_block_barriers(CompilationUnit& unit, const Setup& setup);

/// Makes two parallel loops of one that has a `SyncGrid` among its own statements.
void split_at_grid_barriers(CompilationUnit& unit, const Setup& setup);

/// Gives one axis to each on-chip buffer that has strides or a run-time size, and leaves only accesses to its elements.
void flatten_irregular_buffers(CompilationUnit& unit, const Setup& setup);

/// Names the indices of deeply nested gathers, each of which would otherwise be repeated in the guards of all the rest.
void name_gathers(CompilationUnit& unit, const Setup& setup);

/// Turns reducers into plain fragments, with reductions or atomics that collect the contributions.
void expand_reducers(CompilationUnit& unit, const Setup& setup);

/// Removes each `AnnotateThreads`. A parallel loop that could observe it becomes a sequential one in each thread.
void apply_thread_layouts(CompilationUnit& unit, const Setup& setup);

/// Removes each `AnnotateMemory`, and replaces its buffer with a flat one in that order. A shared buffer whose address
/// is never taken keeps the compiler's layout if the annotation is a hint, or following it would need an extra copy.
void apply_memory_layouts(CompilationUnit& unit, const Setup& setup);

/// Makes names of the values of each integer variable whose every read follows one known store. Facts then see through
/// it.
void promote_variables(CompilationUnit& unit, const Setup& setup);

/// Has one thread make an update of memory that all would make alike, such as `total[0] += tile_sum[0]`.
void elect_updaters(CompilationUnit& unit, const Setup& setup);

/// Wraps in a `ThreadScope` each arm of a branch on the thread index that holds collectives, and what follows a branch
/// by which some threads leave.
void find_thread_scopes(CompilationUnit& unit, const Setup& setup);

/// Refuses a collective whose threads disagree on whether to run it, or on its operands. Where that depends on data, it
/// adds a `RequireUniform`.
void check_uniformity(CompilationUnit& unit, const Setup& setup);

/// Keeps only the arm that is taken, of each branch and choice that the ranges of the indices decide.
void fold_conditions(CompilationUnit& unit, const Setup& setup);

/// Removes a `T.pdl_sync` that no access to global memory precedes. A kernel without one behaves the same, and it
/// would keep loads from running ahead.
void drop_leading_wait(CompilationUnit& unit, const Setup& setup);

/// Turns each parallel loop that only copies boxes from global to shared memory into a `Copy` for each.
void recognize_copies(CompilationUnit& unit, const Setup& setup);

/// Removes a copy into a shared buffer that another overwrites before anything reads it.
void drop_dead_copies(CompilationUnit& unit, const Setup& setup);

/// Leaves no tile operation that could overwrite what it has yet to read.
void separate_overlaps(CompilationUnit& unit, const Setup& setup);

/// Leaves every fragment with one thread range and one element size, moving it to shared memory if need be.
void localize_fragments(CompilationUnit& unit, const Setup& setup);

/// Notes the registers that may be read before they are written, for the simulator to watch, and those that are
/// updated before anything sets them.
void find_unwritten_registers(CompilationUnit& unit, const Setup& setup);

/// In a gemm loop, skips the masks of the tiles that lie wholly within them.
void skip_idle_masks(CompilationUnit& unit, const Setup& setup);

/// Has a gemm that is the next to touch a cleared accumulator clear it, which costs nothing.
void fold_clears(CompilationUnit& unit, const Setup& setup);

// In distribute/, the passes that give each element and iteration to a thread.

/// Where the grid leaves SMs idle, gives the work of each block to several that need nothing of one another.
void split_tiles(CompilationUnit& unit, const Setup& setup);

/// Turns fills, reductions and copies of fragments into `Parallel` loops of constant extent, and resolves views of
/// fragments. Copies between shared and global memory stay.
void expand_tile_ops(CompilationUnit& unit, const Setup& setup);

/// Gives every fragment a layout.
void infer_layouts(CompilationUnit& unit, const Setup& setup);

/// Turns each `Parallel` into a `DistributedLoop`. A loop over a slice of a fragment may be left to the threads that
/// hold it. Any other access that a layout does not serve goes by shuffles, or else through shared memory. Memory is
/// written by one replica only.
void distribute_loops(CompilationUnit& unit, const Setup& setup);

/// Replaces a shared tile with fragments if each thread touches only its own elements, and has the registers to spare.
void bypass_shared_tiles(CompilationUnit& unit, const Setup& setup);

/// Moves a fragment to shared memory ahead of a loop that reads it there, and does not change it.
void hoist_conversions(CompilationUnit& unit, const Setup& setup);

/// Leaves each `Unfold` that the producer has not taken over as its loop.
void expand_unfolds(CompilationUnit& unit, const Setup& setup);

/// Leaves each `AssembleTile` as its loads, and turns the remaining copies into loops.
void expand_copies(CompilationUnit& unit, const Setup& setup);

// In schedule/, the passes that decide who does what, and when.

/// Renumbers the blocks: as `T.use_swizzle` asks, or else for the sake of L2 or of an even finish.
void order_blocks(CompilationUnit& unit, const Setup& setup);

/// `order_blocks`, keeping the blocks of each cluster together if there are clusters.
void order_clusters(CompilationUnit& unit, const Setup& setup);

/// In a loop, gives each shared tile that consecutive loads fill between them one statement of its own.
void group_tile_loads(CompilationUnit& unit, const Setup& setup);

/// Gives stages to a loop that did not ask for them, if it loads shared tiles for a gemm or in a small grid.
void prepare_prefetching(CompilationUnit& unit, const Setup& setup);

/// Brings the tiles that a pipelined gemm loop reads into registers through shared memory instead. A tile that any
/// pipelined loop converts on its way to shared memory first gets there as it is.
void stage_loads(CompilationUnit& unit, const Setup& setup);

/// Gives landing buffers to the loads that a loop makes into registers, so that they can run ahead.
void land_loads(CompilationUnit& unit, const Setup& setup);

/// Gives each loop a schedule and expands it: loads run ahead, and products and waits behind. See schedule/schedule.h.
void schedule_loops(CompilationUnit& unit, const Setup& setup);

/// Outside loops, starts the load of a tile together with the one before it, if there is room to hold it meanwhile.
void hoist_loads(CompilationUnit& unit, const Setup& setup);

/// In a kernel without pipelines, has large loads of the whole block run asynchronously, so that all are in flight at
/// once.
void batch_loads(CompilationUnit& unit, const Setup& setup);

/// Has one block for each SM loop over the grid, so that the producer loads the next tile under this one's epilogue.
void persist_blocks(CompilationUnit& unit, const Setup& setup);

/// Launches as clusters the pairs of blocks that do not persist.
void cluster_pairs(CompilationUnit& unit, const Setup& setup);

/// Removes the releases that no producer waits for, and its waits for slots that nobody has used.
void drop_idle_channel_ops(CompilationUnit& unit, const Setup& setup);

// In memory/, the passes that lay out, allocate and address memory.

/// Swizzles the shared tiles that a gemm reads, or that one statement uses together with a fragment.
void choose_shared_layouts(CompilationUnit& unit, const Setup& setup);

/// Renames a shared buffer from where the kernel overwrites it, so that each live range is allocated by itself. Unless
/// the strategy is frugal, the tile of unrolled steps stays one buffer.
void split_lifetimes(CompilationUnit& unit, const Setup& setup);

/// Swizzles each shared tile that only threads and copies touch in the way that spreads its accesses over the banks.
void avoid_bank_conflicts(CompilationUnit& unit, const Setup& setup);

/// Gives each shared buffer an offset. Buffers whose lifetimes are disjoint may overlap, and those of run-time size
/// come after the rest.
void allocate_shared_memory(CompilationUnit& unit, const Setup& setup);

/// Computes in 64 bits the indices of tensors that could overflow 32, with the names, variables and loops that they
/// come from.
void widen_indices(CompilationUnit& unit, const Setup& setup);

/// Makes signed arithmetic on data wrap where it could overflow.
void wrap_arithmetic(CompilationUnit& unit, const Setup& setup);

// In sync/, the passes that order the accesses of different threads.

/// Cuts up the thread-dependent branches that need a barrier inside them.
void split_branches(CompilationUnit& unit, const Setup& setup);

/// Orders conflicting accesses of different threads. It must see every access, at its allocated address.
void place_barriers(CompilationUnit& unit, const Setup& setup);

}  // namespace tileweave::passes
