#pragma once

#include <array>
#include <memory>

#include "ir/stmt.h"

/// Thread IR: what is left when every collective has been lowered.
///
/// Its statements are those of ir/control.h and ir/thread_ops.h (a `SyncThreads` then always has its id and count),
/// and `Invoke`. Every buffer has one index, which counts elements of its storage; accesses carry their own guards.
/// There are no fragments, and no `Assume`s. A view is its storage under another element type.
namespace tileweave::ir {

/// A small CUDA function that wraps a machine instruction. It is emitted once, ahead of the kernels that invoke it.
struct DeviceFunction {
  std::string name;
  /// The whole definition, placed inside `namespace tw`. It may use the prelude's types, and the macro `TW_INLINE`.
  std::string definition;
};

/// Thread IR is printed, but never parsed.
inline void spell(Syntax& s, std::shared_ptr<const DeviceFunction>& function) { s.expect(function->name); }

/// How an instruction uses shared memory: each of a warp's first `lanes` lanes gives the address of `bytes` bytes.
struct LaneAccess {
  std::string_view instruction;  // A literal; empty if it is no such instruction.
  int bytes = 0;
  int lanes = 32;
};

/// Calls `tw::name<template_args>(args)`. An `AddressOf` argument is a pointer to the buffer's element type, and a
/// variable of `ThreadKernel::tensor_maps` is a `const tw::TensorMap&`.
struct Invoke {
  static constexpr std::string_view kName = "invoke";
  std::shared_ptr<const DeviceFunction> function;
  std::vector<Expr> args;
  std::vector<int64_t> template_args;
  Var result;         // Optional.
  LaneAccess access;  // At the one shared address among `args`.

  void fields(Fields& f) {
    f.data("function", function);
    f.data("template_args", template_args);
    f.exprs("args", args);
    f.optional().binding("result", result);
  }
  static void effects(Effects& e) { e.opaque = true; }
};

struct SharedAllocation {
  Buffer buffer;
  int64_t offset = 0;  // Bytes from the start of dynamic shared memory, which is aligned to 1024.
  Expr shift;          // Optional: further bytes, in terms of the kernel's scalars.
};

struct TensorArgument {
  Buffer buffer;
  bool written = false;
  bool restricted = false;  // May be declared `__restrict__`.
};

/// The CUDA parameters are, in order: `tensor_maps`, `tensors`, `scalars`, and, if the body holds an `Assert`, the
/// address of the error record.
struct ThreadKernel {
  std::string name;  // The user's; the emitter makes an identifier of it.
  Location at;
  std::vector<Var> tensor_maps;
  std::vector<TensorArgument> tensors;
  std::vector<Var> scalars;

  int threads = 0;            // For `__launch_bounds__`.
  int min_blocks_per_sm = 0;  // 0 leaves it out.
  /// The hardware's indices, and `gridDim`. Those that the body does not use may be left unset.
  std::array<Var, 3> block_index, thread_index, grid_size;
  std::vector<SharedAllocation> shared;
  std::vector<std::string> prelude;  // The user's pieces of CUDA text.
  Block body;
};

}  // namespace tileweave::ir
