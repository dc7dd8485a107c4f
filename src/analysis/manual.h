#pragma once

#include <set>

#include "ir/stmt.h"
#include "support/remarks.h"

/// What the compiler's own scheduling must know about the parts of a kernel that are scheduled by hand.
namespace tileweave::analysis {

/// The shared storages that are in use at times which the order of statements does not tell: mbarriers, and whatever
/// other blocks or the author's asynchronous copies touch. Each must keep one address, and have it to itself.
std::set<ir::Buffer> manually_timed_buffers(const ir::Block& body);

/// Whether `stmt` itself touches the shared memory of another block.
bool reaches_peer(const ir::Stmt& stmt);

/// Whether anything in `block` synchronises, other than the barriers and copies of a block and its cluster.
bool synchronizes_beyond_cluster(const ir::Block& block);

/// Whether a producer warpgroup can be added. It takes part in the cluster's barriers, which it can do only before or
/// after all its loads. It would upset an author's division of the registers, a barrier in extern code, and a grid
/// whose blocks must all be resident.
bool admits_producer(const ir::Block& body, const Refusal& refuse = {});

}  // namespace tileweave::analysis
