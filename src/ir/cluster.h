#pragma once

#include "ir/function.h"

/// A kernel without a cluster counts as having clusters of one block.
namespace tileweave::ir {

int blocks_per_cluster(const Kernel& kernel);

/// The block's number in its cluster, x fastest. Passes recognise it by this form.
Expr rank_in_cluster(const Kernel& kernel);

}  // namespace tileweave::ir
