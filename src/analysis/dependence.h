#pragma once

#include "ir/function.h"

namespace tileweave::analysis {

/// Whether the two buffers may share memory.
bool may_overlap(const ir::Buffer& a, const ir::Buffer& b, const ir::Kernel& kernel);

/// Whether code with these effects may write the memory of `buffer`.
bool may_be_written(const ir::Buffer& buffer, const ir::Effects& effects, const ir::Kernel& kernel);

/// Adds `more` to `summary`, which keeps one access of each kind to each buffer. That is all that the tests here look
/// at, and it keeps their cost from growing with the code.
void summarize(ir::Effects& summary, const ir::Effects& more);
ir::Effects summary_of(const ir::Block& block);
/// `effects` without the accesses to any other kind of memory.
ir::Effects restricted_to(ir::Scope scope, ir::Effects effects);

/// Whether the order of two pieces of code may matter, variables aside.
bool interfere(const ir::Effects& a, const ir::Effects& b, const ir::Kernel& kernel);

/// Whether `block` may learn of other blocks' or devices' writes: by anything that synchronises but a block barrier.
bool synchronizes_beyond_block(const ir::Block& block);

/// Whether the kernel is sure not to care in which order its blocks start, or how many run at once.
bool blocks_are_independent(const ir::Kernel& kernel);

/// How many blocks the grid has, if that is a constant.
std::optional<int64_t> block_count(const ir::Kernel& kernel);

}  // namespace tileweave::analysis
