#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "runtime/device.h"

namespace tileweave::sim {

inline constexpr uint64_t kFootprintPage = 4096;

/// What global memory held before a launch wrote to it. Shared by the host threads of that launch.
class Originals {
 public:
  /// To be called before a thread first writes to the part of `span` that lies in a page.
  void save(const runtime::MemorySpan& span, uint64_t page);

 private:
  friend class Footprint;

  struct Page {
    std::array<uint8_t, kFootprintPage> bytes;
    std::array<uint64_t, kFootprintPage / 64> saved{};
  };

  std::mutex mutex_;
  std::unordered_map<uint64_t, Page> pages_;
};

/// The bytes of global memory that one host thread has read and written.
class Footprint {
 public:
  explicit Footprint(Originals& originals) : originals_(&originals) {}

  /// To be called before the access, which lies within `span`.
  void add(const runtime::MemorySpan& span, uint64_t address, uint64_t bytes, bool writes);
  /// Adds `other`, and returns whether either wrote a byte that the other touched.
  bool absorb(const Footprint& other);
  /// Gives every byte written its original value.
  void undo_writes() const;

 private:
  struct Page {
    std::array<uint64_t, kFootprintPage / 64> touched{}, written{};
    const runtime::MemorySpan* saved = nullptr;
  };

  Originals* originals_;
  std::unordered_map<uint64_t, Page> pages_;
  std::array<std::pair<uint64_t, Page*>, 64> recent_{};
};

}  // namespace tileweave::sim
