#pragma once

#include <optional>
#include <set>

#include "ir/stmt.h"

namespace tileweave::analysis {

/// The end of a hand-scheduled kernel with tensor memory, from after its last use of an mbarrier.
///
/// Whatever the kernel waits for at all is complete once every thread has got there. So behind `barrier`, the
/// epilogue may have the storage of the gemms' operands, although the order of statements says nothing else about when
/// those are in use.
struct Epilogue {
  size_t first = 0;  // Among the body's own statements.
  ir::Stmt barrier;
  std::set<ir::Buffer> operands;  // The shared storages that are free from there on.
  std::set<ir::Buffer> own;       // Those that nothing earlier uses.
};

/// Nothing if no operand is free.
std::optional<Epilogue> find_epilogue(const ir::Block& body);

}  // namespace tileweave::analysis
