#pragma once

#include "frontend/ops/access.h"

/// `T.Scale`, and the memory of its units.
namespace tileweave::frontend {

/// Gives the unit's number and the number of units. `Builder::end` closes it.
std::pair<Expr, Expr> begin_scale(Builder& b, Level level);
/// `user` names what needs one.
OpenScale innermost_scale(const Builder& b, std::string_view user);

enum class MemoryLevel : uint8_t { L0, L1, L2 };

/// A buffer for each unit: its registers, shared memory, or a rank's symmetric scratch.
Buffer allocate_at_level(Builder& b, const std::vector<Expr>& shape, DType dtype, MemoryLevel level);

/// The unit's equal share of `buffer` along `dim`.
Buffer cut(Builder& b, const Buffer& buffer, int dim);
/// The same, if `owner` is one of `indices` divided by the size of a share.
Buffer cut_by(Builder& b, const Buffer& buffer, const std::vector<Expr>& indices, const Expr& owner);
Buffer replica(Builder& b, const Buffer& buffer);

/// Whether each unit of the innermost scale has its own `buffer`.
bool is_units_own(Builder& b, const Buffer& buffer);
/// The same elements, in the buffer that stores them if they are in a part.
Region in_storage(Builder& b, const Region& region);

}  // namespace tileweave::frontend
