#pragma once

#include <cstdint>
#include <optional>

/// A multicast tensor is known by its address, which every view of it keeps, in any framework.
namespace tileweave::runtime {

struct MulticastRange {
  uint64_t base = 0, bytes = 0;
  uint64_t own_copy = 0;     // The address of this rank's copy of the first byte.
  bool is_switched = false;  // A switch serves these addresses. Otherwise they are only names, and nothing uses them.
};

/// While it lives, launches take what lies in a range for multicast tensors.
class MulticastRegistration {
 public:
  explicit MulticastRegistration(const MulticastRange& range);
  MulticastRegistration(const MulticastRegistration&) = delete;
  MulticastRegistration& operator=(const MulticastRegistration&) = delete;
  ~MulticastRegistration();

 private:
  MulticastRange range_;
};

/// The registered range that holds `address`.
std::optional<MulticastRange> multicast_range_at(uint64_t address);

}  // namespace tileweave::runtime
