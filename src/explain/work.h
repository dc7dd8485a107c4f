#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "explain/executions.h"
#include "ir/function.h"
#include "target/target.h"

namespace tileweave::explain {

/// What one call of a function does as it is written, and the least time that takes at the target's peak rates.
/// A tile counts whole, even where it reaches past the edge of its tensor.
struct Work {
  double product_flops = 0;    // Of gemms: two for each multiplication.
  double scalar_flops = 0;     // All other floating-point operations; a math function counts as one.
  double requested_bytes = 0;  // That the statements read from and write to global memory.
  /// Those that perfect caches would not spare: no tensor is read or written more than once over.
  double memory_bytes = 0;
  double product_seconds = 0, scalar_seconds = 0, memory_seconds = 0;
  std::vector<Guess> guesses;  // The counts are exact if there are none.

  /// The roofline: the longest of the three times.
  double seconds() const;
  /// "tensor cores", "arithmetic" or "memory".
  std::string_view bound_by() const;
};

/// The peak rate of gemms on operands of this type.
double product_flops_per_second(const target::Target& target, DType operand);

/// `sizes` has values for dynamic sizes and integer parameters, by name. Throws `CompileError` for any other name.
Work count_work(const ir::Function& function, const target::Target& target,
                const std::map<std::string, int64_t>& sizes = {});

}  // namespace tileweave::explain
