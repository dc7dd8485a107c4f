#pragma once

#include <limits>
#include <map>

#include "analysis/site.h"

namespace tileweave::analysis {

/// Positions count statements in source order. Both ends are included.
struct Lifetime {
  int first = 0, last = 0;

  bool overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

inline constexpr Lifetime kForever{0, std::numeric_limits<int>::max()};

/// The statements at positions 1, 2 and so on.
std::vector<ir::Stmt> statements_by_position(const ir::Block& body);

/// When each storage of this scope may hold something that is still needed.
std::map<ir::Buffer, Lifetime> lifetimes(const CompilationUnit& unit, ir::Scope scope);

/// Whether `stmt` gives every element of `buffer` a value and reads none of them.
bool overwrites(const ir::Stmt& stmt, const ir::Buffer& buffer);
/// Whether that value is zero, and `stmt` does nothing else.
bool only_clears(const ir::Stmt& stmt, const ir::Buffer& buffer, const Site& site);

/// Whether `buffer` is a storage of one element.
bool is_cell(const ir::Buffer& buffer);
/// Whether scalar code may see what `cell` held before it.
bool reads_before_storing(const ir::Block& block, const ir::Buffer& cell);

/// The storages whose addresses the user's code takes.
std::set<ir::Buffer> addressed_buffers(const ir::Block& block);
/// Those, and the ones that it sees under more than one shape or type.
std::set<ir::Buffer> exposed_buffers(const ir::Block& block);

/// The most 32-bit registers that a thread needs at one time: its fragments and local arrays, and an allowance for
/// addresses and temporaries.
int64_t estimate_registers(const CompilationUnit& unit);

}  // namespace tileweave::analysis
