#pragma once

#include "analysis/variance.h"

/// Some threads of a block may wait for a signal that answers one which its other threads have yet to send:
///
///     if tx == 0: wait(reply)
///     if tx == 32: signal(request)
///
/// Whatever the compiler puts between the two must let the sender pass.
namespace tileweave::passes {

/// Whether `stmt` has a wait that only some threads reach.
bool some_threads_wait(const ir::Stmt& stmt, const analysis::Variance& among_threads);

/// Whether `stmt` itself, which `threads` run, may wait for or signal any other threads.
bool synchronizes_with_others(const ir::Stmt& stmt, layout::ThreadRange threads);

/// Of such a statement, whether it only signals or fences, and so holds no thread up.
bool never_waits(const ir::Stmt& stmt);

/// Whether `stmt` has a barrier or a tile operation, for which the author expects all threads to come.
bool gathers_threads(const ir::Stmt& stmt);

/// Whether barriers with the producer could keep a thread from signalling while another waits. A thread passes the
/// first barrier alone, but not the second.
bool role_barriers_block_a_signal(const ir::Block& body, const analysis::Variance& among_threads);

}  // namespace tileweave::passes
