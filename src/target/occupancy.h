#pragma once

#include <string_view>

#include "target/target.h"

namespace tileweave::target {

struct Occupancy {
  int blocks = 0;               // That one SM holds at a time.
  std::string_view limited_by;  // "shared memory", "registers", "threads" or "the hardware".
};

Occupancy occupancy(const Target& target, int threads, int registers_per_thread, int64_t shared_bytes);

}  // namespace tileweave::target
