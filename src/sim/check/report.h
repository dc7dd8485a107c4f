#pragma once

#include <string>

#include "sim/memory.h"

/// The words of the simulator's errors. A report is a headline that starts with its kind, then a line for each party,
/// then advice if there is any, then the seed.
namespace tileweave::sim {

/// The current instruction of `warp`, as a plain read by `lanes`.
Access access_by(const Warp& warp, Mask lanes);

/// "block 3" or "block (1, 2)".
std::string block_text(const Geometry& launch, const Dim3& index);
/// "`A_shared` at byte 64". The statement at `pc` tells apart shared buffers that overlap.
std::string memory_text(const Launch& launch, Space space, uint64_t address, uint32_t pc);
/// "`full[2]`".
std::string mbarrier_text(const Launch& launch, uint64_t address, uint32_t pc);
/// "file.py:12", with the source line below it.
std::string site_text(const Launch& launch, uint32_t pc);
/// A line such as "  read by thread 5 of block 0 at file.py:12", after a line break.
std::string party_text(const Launch& launch, std::string_view action, const Access& access);
/// The same, with the action worded from the access.
std::string party_text(const Launch& launch, const Access& access);
/// Of that line, "read by thread 5 of block 0".
std::string deed_text(const Geometry& launch, const Access& access);

/// Adds the kernel's name and the seed.
std::string signed_report(const Launch& launch, const std::string& report);
[[noreturn]] void fail(const Launch& launch, const std::string& report);
/// Fails with a report whose one party is the current instruction.
[[noreturn]] void fail_at(const Warp& warp, Mask lanes, const std::string& headline);

[[noreturn]] void report_out_of_bounds(const Warp& warp, int lane, const Request& request);
[[noreturn]] void report_outside_local_array(const Warp& warp, int lane, const Request& request, uint32_t start,
                                             uint32_t bytes);
/// The request's address is that of the buffer, which has `bytes` bytes.
[[noreturn]] void report_outside_shared_buffer(const Warp& warp, int lane, const Request& request, int64_t offset,
                                               uint32_t bytes);
[[noreturn]] void report_misaligned(const Warp& warp, int lane, const Request& request);
/// Fails, or for a mere reliance on lockstep adds a warning.
void report_conflict(Launch& launch, Space space, const Access& access, const Conflict& conflict);
/// `access` to the shared memory of `block` is not ordered after that block's start.
[[noreturn]] void report_unstarted_block(const Block& block, const Access& access, uint64_t address);
/// `access` to the shared memory of `block` is not ordered before that block's exit.
[[noreturn]] void report_outlived_block(const Block& block, const Access& access, uint64_t address);

}  // namespace tileweave::sim
