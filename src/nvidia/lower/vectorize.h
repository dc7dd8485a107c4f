#pragma once

#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// One thread's independent iterations `body`, for `lane` from 0 up to the power of two `lanes`, with the accesses that
/// form runs made as wide ones: loads ahead of the iterations and stores after them.
/// With `asynchronous`, a plain copy from global to shared memory becomes cp.async.
Block vectorize(const Block& body, const ir::Var& lane, int64_t lanes, const Location& at, Site site, bool asynchronous,
                Context& context);

/// Starts copying `bytes` bytes to the shared address `to` with cp.async; unless `inside`, they are zeros.
Stmt copy_run_asynchronously(const Location& at, const Expr& to, const Expr& from, const Expr& inside, int64_t bytes);

/// The number of lanes to take from `iterations`.
int64_t lanes_within(int64_t iterations);

}  // namespace tileweave::lower
