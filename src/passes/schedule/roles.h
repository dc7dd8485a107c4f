#pragma once

#include "analysis/site.h"
#include "analysis/variance.h"
#include "ir/channel.h"

/// The other half of a schedule: which role runs each statement. Role 0 is the user's threads. An added role repeats
/// the kernel's uniform control flow for itself, and runs as far ahead as its channels let it.
///
/// It must still read what the user's threads would have read. In a kernel that keeps to itself, it reads only tensors
/// that nobody writes. In one that waits or signals, any tensor may change, so a barrier joins the two wherever the
/// order of a read could matter:
///
///     wait(ready)        A barrier follows, so that the loads see what was signalled.
///     n = count[0]
///     for k < n: ...
///     signal(done)       A barrier comes first, since `count` may now be overwritten.
///
/// Tiles need no barrier of the second kind, as their consumers wait for each load before they signal.
namespace tileweave::passes {

/// A statement that fills a slot of a channel, in the channel's producer.
struct Handoff {
  ir::ChannelRef channel;
  ir::Block fill;                            // What the producer runs in its place.
  ir::Buffer source;                         // What it reads.
  size_t first_reader = 0, last_reader = 0;  // The statements of its block that need the slot.
};

/// A statement that an added role runs, in a form of its own, instead of the user's threads.
struct Delegation {
  int role = 0;
  ir::Stmt work;
};

/// A statement with which the user's threads take a slot of a computed channel.
struct Collection {
  ir::ChannelRef channel;
  size_t first_gemm = 0, last_gemm = 0;  // The statements of its block for which the producer has the slot.
};

/// Each map is keyed by `Stmt::identity`. Every other statement stays with the user's threads.
struct RoleAssignment {
  std::vector<ir::ChannelRef> channels;
  std::map<const void*, Handoff> handoffs;
  std::map<const void*, Delegation> delegations;
  std::map<const void*, Collection> collections;
  std::map<int, analysis::Variance> unknown_to;  // The roles that know less than the other added ones.

  const Handoff* handoff_of(const ir::Stmt& stmt) const;
};

/// What an added role cannot work out for itself.
analysis::Variance unknown_to_added_roles(const analysis::CompilationUnit& unit);

/// Whether every role runs `stmt`. An added one may leave out statements nested in it.
bool all_roles_repeat(const ir::Stmt& stmt, const analysis::Variance& unknown);

/// Whether `stmt` only gives its arms to ranges of whole warps.
bool deals_out_warps(const ir::Stmt& stmt, const analysis::Site& site);

/// The kernel's body with a `RoleBarrier` on `barrier` wherever one is needed.
ir::Block with_role_barriers(const analysis::CompilationUnit& unit, const RoleAssignment& assignment,
                             const analysis::Variance& unknown, const ir::ChannelRef& barrier);

/// Each role's part of `body`, with the operations on its channels.
ir::Roles split_into_roles(const ir::Block& body, const RoleAssignment& assignment, const analysis::Variance& unknown);

}  // namespace tileweave::passes
