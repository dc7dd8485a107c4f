#pragma once

#include <tileweave/common.h>

#include <optional>

#include "support/dtype.h"

namespace tw::detail {

/// Throws `std::invalid_argument` for a number that is no enumerator.
tileweave::DType internal(DType dtype);
/// Nothing for a type that only the Python language has.
std::optional<DType> exposed(tileweave::DType dtype);

}  // namespace tw::detail
