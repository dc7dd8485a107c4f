#pragma once

#include "ir/thread_ops.h"
#include "nvidia/codegen/prelude.h"

/// Barriers, warp exchanges, prefetches, printing and failing.
namespace tileweave::codegen {

/// The statement that waits, or only arrives, at a named barrier.
std::string barrier_statement(const Code& id, const Code& count, bool arrive_only);

/// `args` are the mask, the value, the lane and the width, as far as `kind` has them.
Code warp_exchange(Prelude& prelude, ir::WarpExchange::Kind kind, const std::vector<Code>& args);

std::string prefetch_statement(Prelude& prelude, ir::Prefetch::Cache cache, const Code& address);

/// The statements that print `texts` with `values` between them. Vector values may be evaluated repeatedly.
std::vector<std::string> print_statements(Prelude& prelude, const std::vector<std::string>& texts,
                                          const std::vector<Code>& values);

/// The statement that writes a `plan::ErrorRecord` at `record` and traps.
std::string failure_statement(Prelude& prelude, const std::string& record, size_t assertion);

}  // namespace tileweave::codegen
