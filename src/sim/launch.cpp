#include "sim/launch.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "support/text.h"

namespace tileweave::sim {
namespace {

// The limits of an H100.
constexpr uint64_t kMaxThreadsPerBlock = 1024, kMaxBlocksPerCluster = 16;
constexpr uint64_t kWarpsPerMultiprocessor = 64, kBlocksPerMultiprocessor = 32;
constexpr uint64_t kRegistersPerMultiprocessor = 65536;
constexpr uint64_t kSharedBytesPerMultiprocessor = uint64_t{228} * 1024;

std::string shape_text(const Dim3& size) { return format("{} x {} x {}", size[0], size[1], size[2]); }

void validate(const Launch& launch, const runtime::LaunchRequest& request) {
  const Program& program = launch.program;
  const auto refuse = [&](const std::string& reason) {
    throw SimulationError(format("invalid launch of kernel `{}`: {}", program.name, reason));
  };
  const uint64_t max_threads = std::min(kMaxThreadsPerBlock, program.max_threads);
  if (volume(launch.block) == 0 || std::ranges::max(launch.block) > max_threads || volume(launch.block) > max_threads) {
    refuse(format("a block of {} threads; it must have 1 to {}", shape_text(launch.block), max_threads));
  }
  if (launch.grid[1] > 65535 || launch.grid[2] > 65535 || volume(launch.grid) > INT32_MAX) {
    refuse(format("a grid of {} blocks is too large", shape_text(launch.grid)));
  }
  for (size_t axis = 0; axis < 3; ++axis) {
    const uint32_t size = launch.cluster[axis];
    if (size == 0 || size > kMaxBlocksPerCluster || launch.grid[axis] % size != 0 ||
        volume(launch.cluster) > kMaxBlocksPerCluster) {
      refuse(format("a grid of {} blocks cannot have clusters of {}", shape_text(launch.grid),
                    shape_text(launch.cluster)));
    }
  }
  const uint64_t shared_end = uint64_t{program.dynamic_shared_start} + launch.dynamic_shared_bytes;
  if (shared_end > kSharedBytesPerMultiprocessor) {
    refuse(format("it needs {} bytes of shared memory, and a block can have {}", shared_end - kSharedStart,
                  kSharedBytesPerMultiprocessor - kSharedStart));
  }
  if (request.arguments.size() != program.parameters.size()) {
    refuse(format("it takes {} arguments, not {}", program.parameters.size(), request.arguments.size()));
  }
  if ((request.cooperative || request.resident_on > 0) && volume(launch.cluster_grid()) > launch.resident_clusters()) {
    refuse(format("a {}grid of {} blocks {}cannot be resident; {} multiprocessors hold {}",
                  request.cooperative ? "cooperative " : "", volume(launch.grid),
                  request.cooperative ? "" : "that wait for each other ", launch.options.multiprocessors,
                  launch.resident_clusters() * volume(launch.cluster)));
  }
}

bool contains(const runtime::MemorySpan& span, uint64_t address, uint64_t bytes) {
  const uint64_t offset = address - reinterpret_cast<uintptr_t>(span.base);
  return offset <= span.bytes && bytes <= span.bytes - offset;
}

}  // namespace

Launch::Launch(const Program& program, const Options& options, const runtime::LaunchRequest& request,
               std::span<const runtime::MemorySpan> reachable)
    : Geometry{request.grid, request.block, program.cluster[0] != 0 ? program.cluster : request.cluster},
      program(program),
      options(options),
      dynamic_shared_bytes(request.shared_bytes),
      parameters(program.parameter_bytes),
      memory(reachable) {
  validate(*this, request);
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    std::memcpy(parameters.data() + program.parameters[i].offset, request.arguments[i], program.parameters[i].bytes);
  }
}

Launch::Launch(const Launch& whole, const Options& options, Footprint& footprint)
    : Geometry(whole),
      program(whole.program),
      options(options),
      dynamic_shared_bytes(whole.dynamic_shared_bytes),
      parameters(whole.parameters),
      memory(whole.memory),
      footprint(&footprint) {}

void Launch::Output::print(const Options& to) const {
  if (printed.empty()) return;
  if (to.print) return to.print(printed);
  std::fwrite(printed.data(), 1, printed.size(), stdout);
  std::fflush(stdout);
}

void Launch::Output::warn(const Options& to) const {
  for (const auto& [sites, warning] : warnings) {
    if (to.warn) {
      to.warn(warning);
    } else {
      std::fprintf(stderr, "tileweave: warning: %s\n", warning.c_str());
    }
  }
}

const runtime::MemorySpan* Launch::find_span(uint64_t address, uint64_t bytes) {
  if (recent_span != nullptr && contains(*recent_span, address, bytes)) return recent_span;
  for (const runtime::MemorySpan& span : memory) {
    if (contains(span, address, bytes)) return recent_span = &span;
  }
  return nullptr;
}

Dim3 Geometry::block_index(uint32_t cluster_number, int rank) const {
  const Dim3 outer = position_in(cluster_grid(), cluster_number - first_cluster), inner = position_in(cluster, rank);
  return {outer[0] * cluster[0] + inner[0], outer[1] * cluster[1] + inner[1], outer[2] * cluster[2] + inner[2]};
}

int Launch::initial_registers() const {
  const uint64_t available = kRegistersPerMultiprocessor / program.min_blocks / kWarpSize / warps_per_block();
  return static_cast<int>(std::min<uint64_t>(available / 8 * 8, 256));
}

uint64_t Launch::resident_clusters() const {
  const uint64_t by_shared = kSharedBytesPerMultiprocessor / (program.dynamic_shared_start + dynamic_shared_bytes);
  const uint64_t blocks = std::min({kBlocksPerMultiprocessor, kWarpsPerMultiprocessor / warps_per_block(), by_shared});
  return std::max<uint64_t>(1, blocks * options.multiprocessors / volume(cluster));
}

}  // namespace tileweave::sim
