#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "runtime/argument.h"

namespace tileweave::dist {

/// One rank's memory, as this process has it mapped. It is unmapped or freed with its last owner.
class Region {
 public:
  virtual ~Region() = default;

  virtual void* base() const = 0;
  /// What another process of this machine needs to map it. Only the process that made the region has one.
  virtual std::string handle() const = 0;
  /// Of host memory: a number that tells it from other regions, and is the same in every process.
  virtual uint64_t identity() const { return 0; }
};

/// Zeroed memory at `place`. On the host it is shared memory that has no name, so nothing can be left behind.
std::shared_ptr<Region> make_region(runtime::Place place, size_t bytes);

/// Maps the region of another process for use at `place`.
std::shared_ptr<Region> open_region(runtime::Place place, const std::string& handle, size_t bytes);

/// Throws `std::invalid_argument` unless work at `place` can use the bytes that a caller gives the address of.
void check_address(runtime::Place place, uintptr_t address, size_t bytes);

}  // namespace tileweave::dist
