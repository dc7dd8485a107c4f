#pragma once

#include "passes/passes.h"

/// The passes that choose NVIDIA's instructions, and place the waits and fences that those need.
namespace tileweave::nvidia {

using analysis::CompilationUnit;
using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Region;
using ir::Scope;
using ir::Stmt;
using passes::Setup;
using passes::Strategy;

/// Initialises the author's mbarriers before anything else. If blocks reach into each other's shared memory, none
/// starts on that before all have begun, and none ends before all are done.
void frame_barriers(CompilationUnit& unit, const Setup& setup);

/// Drops the author's waits for gemms where the compiler pipelines the loads, and so must place them itself.
void settle_gemm_waits(CompilationUnit& unit, const Setup& setup);

/// Gives each tile of tensor memory its columns, allocates them around the body, and has copies and gemms name them by
/// address. Refuses any other use, and Blackwell's operations on a target that lacks them.
void place_tensor_memory(CompilationUnit& unit, const Setup& setup);

/// Turns each `Copy` into an unpacked tile into a TMA load and a wait for it, since only TMA unpacks.
void load_unpacked_tiles(CompilationUnit& unit, const Setup& setup);

/// Refuses a block-scaled `Gemm` that `mma.sync` cannot do, and brings its factors out of fragments.
void prepare_scaled_gemms(CompilationUnit& unit, const Setup& setup);

/// Chooses instructions for the author's asynchronous and remote copies, and tells each wait what it has to order.
void choose_manual_copies(CompilationUnit& unit, const Setup& setup);

/// Transposes the accumulator of a gemm loop that has too few rows for wgmma, and enough columns.
void swap_gemm_operands(CompilationUnit& unit, const Setup& setup);

/// Pads with zeros each gemm whose shape alone keeps it from tensor cores, unless a plain loop would do as well.
/// A sparse gemm that no sparse instruction takes first gets its own zeros back.
void pad_gemms(CompilationUnit& unit, const Setup& setup);

/// Turns each `Gemm` into a `TensorGemm`, fixing the layouts of its fragments, or else into a loop.
/// Also gives the fragment of each `RegisterMove` the layout that it names.
void choose_gemms(CompilationUnit& unit, const Setup& setup);

/// Turns each `TensorGemm` on tcgen05 into the statements of nvidia/ops/cell_ops.h.
void accumulate_in_cells(CompilationUnit& unit, const Setup& setup);

/// Where the author's waits for gemms remain, leaves every wgmma to them, and makes each a `WgmmaWait`.
void follow_gemm_waits(CompilationUnit& unit, const Setup& setup);

/// Moves the loads that TMA can do ahead of time to a producer warpgroup, and the gemms in tensor memory that need
/// only those to an issuer in it. Blocks that are to persist may share their gemms in pairs.
void specialize_warps(CompilationUnit& unit, const Setup& setup);

/// Stores shared tiles and accumulators with TMA, and adds accumulators to memory with it.
void choose_stores(CompilationUnit& unit, const Setup& setup);

/// Ends each asynchronous gemm of the user's threads as late as its results and operands allow.
void place_gemm_waits(CompilationUnit& unit, const Setup& setup);

/// Gives the cells of plain gemms their addresses, and allocates them around the body.
void allocate_cells(CompilationUnit& unit, const Setup& setup);
/// The columns of tensor memory that this has taken.
int allocated_columns(const CompilationUnit& unit);

/// Fences ordinary writes to shared memory that TMA or wgmma uses, and ordinary reads of what the author's TMA
/// overwrites.
void place_proxy_fences(CompilationUnit& unit, const Setup& setup);

/// Shares out registers between the producer and the consumers.
void budget_registers(CompilationUnit& unit, const Setup& setup);

/// Applies the author's requests and hints for registers, none of which may wait for ever.
void grant_registers(CompilationUnit& unit, const Setup& setup);

/// Lets the warps of a warpgroup disagree on a branch in which each only updates its own lanes of tensor memory.
void branch_by_warp(CompilationUnit& unit, const Setup& setup);

/// Gives an mbarrier to each thread range that needs barriers and that the hardware's, which count warps, cannot serve.
void emulate_barriers(CompilationUnit& unit, const Setup& setup);

/// Has the kernel wait for its predecessor itself, before all else, so that its launch overlaps that one's end.
void chain_launches(CompilationUnit& unit, const Setup& setup);

}  // namespace tileweave::nvidia
