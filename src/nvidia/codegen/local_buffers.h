#pragma once

#include <map>

#include "ir/stmt.h"

namespace tileweave::codegen {

struct LocalBuffer {
  ir::Buffer storage;
  int alignment = 1;       // In bytes: what its widest access needs.
  bool is_scalar = false;  // It has one element, and is only ever read and written as that.
};

/// The local buffers to declare ahead of each statement, by that statement's number in a walk that visits parents
/// first. Each is in the innermost block that holds all its uses and is outside every loop, so values pass between
/// iterations.
std::multimap<size_t, LocalBuffer> place_local_buffers(const ir::Block& body);

/// The buffers that `stmt` itself mentions, leaving out its nested statements. Some may come twice.
std::vector<ir::Buffer> own_buffers(const ir::Stmt& stmt);

}  // namespace tileweave::codegen
