#pragma once

#include "eval/meeting.h"
#include "eval/state.h"
#include "ir/scale_ops.h"

/// The two halves of a collective, for the unit that `thread` is in.
namespace tileweave::eval {

Contribution contribution_to(State& state, const ir::Collective& op, int thread);
/// `all` has the units' contributions in order. `run` runs some statements in `thread`.
void complete(State& state, const ir::Collective& op, const std::vector<Contribution>& all, int thread,
              const std::function<void(const ir::Block&)>& run);

}  // namespace tileweave::eval
