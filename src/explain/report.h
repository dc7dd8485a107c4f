#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/compilation_unit.h"
#include "compiler/compile.h"
#include "nvidia/codegen/assembler_log.h"
#include "support/remarks.h"

/// What the compiler did with a function, as plain data for a front end to show.
namespace tileweave::explain {

/// The accesses of one kind that one line makes to one buffer, as the generated code has them.
struct MemoryAccess {
  Location at;
  std::string buffer;
  std::string instruction;  // "load", "store", "atomic", "cp.async", "ldmatrix" or "stmatrix".
  bool is_shared = false;
  int bytes = 0;  // The most that a lane addresses at once.
  /// In shared memory: the passes that the worst bank takes, so 1 is free of conflicts. 0 if that depends on data.
  int ways = 0;
};

struct FragmentPicture {
  Location at;
  std::string name, dtype;
  std::vector<int64_t> shape;
  int first_thread = 0, threads = 0;
  int64_t elements_per_thread = 0;
  int64_t replicas = 0;  // The threads that hold each element.
  /// The tile as a matrix whose columns are its last axis; only the top left corner of a large one.
  int64_t rows = 0, columns = 0;
  /// For each element of that matrix, row by row: the first thread that holds it, and where in its array.
  std::vector<int> owners, places;
};

struct SharedBuffer {
  Location at;
  std::string name, dtype, layout;
  std::vector<int64_t> shape;
  int64_t offset = 0, bytes = 0;
  int slots = 1;
  int first_step = 0, last_step = 0;  // When it may hold something that is needed.
};

/// Buffers that are filled ahead of their use, each in one of `slots` copies.
struct Pipeline {
  std::vector<std::string> buffers;
  int slots = 1;
  int64_t slot_bytes = 0;
  bool by_producer = false;  // With TMA. Otherwise the user's threads prefetch them.
};

/// The statements of a loop, in the order of one round of its schedule.
struct LoopSchedule {
  Location at;
  std::vector<analysis::ScheduledStatement> steps;
};

/// Threads with a job of their own.
struct Role {
  Location at;
  std::string name;
  int first_thread = 0, threads = 0;
  int registers = 0;  // Of each thread, if the roles trade them; otherwise 0.
};

struct KernelReport {
  Location at;
  std::vector<Location> lines;  // Of the statements and buffers that the user wrote.
  std::vector<std::string> grid;
  int threads = 0;  // Of all roles.
  std::vector<Role> roles;
  std::vector<Pipeline> pipelines;
  std::vector<LoopSchedule> schedules;  // Of the loops that move work across iterations.

  codegen::AssemblerAccount assembled;
  int64_t shared_bytes = 0, shared_limit = 0;
  int blocks_per_sm = 0;
  std::string blocks_limited_by;

  /// The fast paths in use, of "wgmma", "mma.sync", "tma", "cp.async", "ldmatrix" and "stmatrix". Sorted.
  std::vector<std::string> instructions;
  std::vector<Remark> remarks;  // No two alike. Some sum up `accesses` and `assembled`.
  std::vector<MemoryAccess> accesses;
  std::vector<FragmentPicture> fragments;
  std::vector<SharedBuffer> shared_buffers;
  std::vector<Location> steps;  // The points, in order, at which the lifetime of a shared buffer begins or ends.
};

struct Report {
  std::string name, arch;
  Location at;
  std::vector<std::string> parameters;  // Such as "A: float16[1024, n]".
  std::vector<KernelReport> kernels;
};

/// Runs the passes again, this time listening to them. `log` is that of a `compile` which assembled the same function
/// with the same options; without one, this makes such a compile itself. Throws as `compile` does.
Report explain(const ir::Function& function, compiler::Options options, std::optional<std::string> log = {});

}  // namespace tileweave::explain
