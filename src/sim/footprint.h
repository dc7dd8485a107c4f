#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace tileweave::sim {

/// One host thread was about to write a byte that another has touched, or to touch one that another has written.
class Overlap : public std::exception {};

/// The bytes of global memory that the host threads of a launch have claimed, and what the written ones held before.
class Claims {
 public:
  /// Gives every byte written its original value. The threads must have ended.
  void undo_writes() const;

 private:
  friend class Footprint;

  static constexpr uint64_t kPageBytes = 4096;
  using Bitmap = std::array<uint64_t, kPageBytes / 64>;

  struct Page {
    std::mutex mutex;  // Guards all below.
    Bitmap touched{}, touched_by_several{}, written{};
    std::unique_ptr<std::array<uint8_t, kPageBytes>> original;
  };

  Page& page_at(uint64_t number);

  std::mutex mutex_;  // Guards the map, but not its pages.
  std::unordered_map<uint64_t, Page> pages_;
};

/// One host thread's part of the claims. Bytes that it has claimed already cost no lock.
class Footprint {
 public:
  explicit Footprint(Claims& claims) : claims_(claims) {}

  /// To be called before the access. Throws `Overlap` if that would be a data race of the host's.
  void claim(uint64_t address, uint64_t bytes, bool writes);

 private:
  struct Page {
    Claims::Bitmap touched{}, written{};
    Claims::Page* common = nullptr;
  };

  Page& page_at(uint64_t number);
  void claim_in_page(uint64_t number, uint64_t first, uint64_t last, bool writes);

  Claims& claims_;
  std::unordered_map<uint64_t, Page> pages_;
  std::array<std::pair<uint64_t, Page*>, 64> recent_{};
};

}  // namespace tileweave::sim
