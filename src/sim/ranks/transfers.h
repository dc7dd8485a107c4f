#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "sim/check/clock.h"

namespace tileweave::sim {

class Warp;

/// A report's advice.
inline constexpr std::string_view kIncompleteTransfer =
    "the put or get may still be under way; T.quiet or T.barrier_all completes it, and a signal follows only the puts "
    "to its own rank";

/// The SHMEM puts and gets of one launch that may still be under way. The end of the launch completes them all.
///
/// Each holds its memory until some thread that comes after it has completed it, which takes as much as NVSHMEM asks
/// for. Those of one warp, in one direction and with one rank, are a party whose time counts them.
class Transfers {
 public:
  struct Route {
    int rank = 0;
    bool far = false, gets = false;

    bool operator==(const Route&) const = default;
  };
  struct Ticket {
    Party party;
    uint32_t time;
  };

  Ticket issue(Warp& warp, Route route);
  /// Has the warp learn that all before it are complete.
  void complete(Warp& warp);
  /// Does the same for those within a node. Puts to another node only come before later ones to the same rank.
  void fence(Warp& warp);
  /// What a write of the warp's to `rank` comes after: the puts there that are fenced or, if it `releases`, all.
  Knowledge delivered_before(const Warp& warp, int rank, bool releases) const;

 private:
  struct Queue {
    uint32_t cluster;
    Party issuer, party;
    Route route;
    std::vector<uint32_t> issued_at{};  // The issuer's times.
    uint32_t fenced = 0;

    /// How many of them were issued before the warp's present.
    uint32_t count_before(const Warp& warp) const;
    Knowledge first(uint32_t count) const;
  };

  std::deque<Queue> queues_;
};

}  // namespace tileweave::sim
