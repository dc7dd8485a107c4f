#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/scale_ops.h"

namespace tileweave::frontend {

/// From the largest to the smallest.
enum class Level : uint8_t { Device, Cluster, Block, Warpgroup, Warp, Thread };

std::string to_text(Level level);

struct OpenScale {
  Level level = Level::Block;
  Location at;
  ir::Expr unit, count;  // In terms of hardware indices, the rank and launch-time values.
  ir::Var named_unit;    // What the author knows `unit` as.
  ir::Units units;       // Of a scale below the block.
  bool in_cluster = false;

  bool is_below_block() const { return level > Level::Block; }
};

/// Knows whose each buffer is, and what a device collective has left behind. It refuses the statements that use them
/// out of place.
class ScaleRules {
 public:
  /// What a buffer is to the units of the scale in which it was made.
  struct Belonging {
    OpenScale scale;
    ir::Region region;    // Set for a part.
    ir::Buffer original;  // Set for a replica.
    bool is_read_only = false;
  };

  void add(const ir::Buffer& buffer, Belonging belonging) { belongings_[buffer] = std::move(belonging); }
  const Belonging* find(const ir::Buffer& buffer) const;

  /// The launch that ran `body` ends at `at`. Of its variables, only those that `kept` binds live on.
  void end_launch(const ir::Block& body, const ir::Block& kept, const Location& at);
  void end_kernel();

  /// Looks at the statement itself, and not into its blocks.
  void check(const ir::Stmt& stmt, const std::vector<OpenScale>& open) const;

 private:
  void check_use(const ir::Buffer& buffer, const ir::Stmt& stmt, const std::vector<OpenScale>& open) const;

  std::map<ir::Buffer, Belonging> belongings_;
  std::map<ir::Buffer, Location> lost_buffers_;
  std::map<ir::Var, Location> lost_variables_;
};

}  // namespace tileweave::frontend
