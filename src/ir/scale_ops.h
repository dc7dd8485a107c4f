#pragma once

#include "ir/stmt.h"

/// What `T.Scale` records. The scales of blocks, clusters and devices need no statement: each of their units runs the
/// kernel anyway.
namespace tileweave::ir {

/// A group of `count` runs of `width` threads. It starts `offset` threads into each run of `span`, which is the block
/// or a unit of the scale around it.
struct Units {
  int width = 0, count = 0, offset = 0, span = 0;

  bool operator==(const Units&) const = default;
  void fields(Fields& f);
};

/// Each unit runs `body` at the same time as the others, and its tile operations use its own threads.
struct Scale {
  static constexpr std::string_view kName = "scale";
  Units units;
  Expr unit;  // Its number in the group, in terms of the thread index.
  Block body;

  void fields(Fields& f);
};

/// Each run of `width` threads has its own `buffer`. It holds for the whole kernel.
struct DeclarePrivate {
  static constexpr std::string_view kName = "declare_private";
  Buffer buffer;
  int width = 0;

  void fields(Fields& f);
};

/// `part`, which was cut from `whole`, has no storage: it is another name for the tile of `region`. In global memory,
/// the region spans all of each axis that it runs along, so the two have the same edges. It holds for the whole kernel.
struct DeclarePart {
  static constexpr std::string_view kName = "declare_part";
  Buffer part, whole;
  Region region;

  void fields(Fields& f);
};

/// What the units of a group do together. Each has its own operands.
struct Collective {
  static constexpr std::string_view kName = "collective";
  static constexpr bool kCollective = true;
  enum class Kind : uint8_t {
    Barrier,
    AllGather,  // Sets the second operand to the units' first ones, joined along `dim`.
    AllReduce,  // Folds the units' operands in order. Those with fewer axes are broadcast along the others' last ones.
  };
  enum class Among : uint8_t {
    Units,    // Of the innermost `Scale`.
    Cluster,  // Its blocks.
    Ranks,    // Only a barrier, which has its kernel to itself. `body` carries it out.
  };
  Kind kind = Kind::Barrier;
  Among among = Among::Units;
  std::vector<Buffer> operands;
  int dim = 0;
  /// An all-reduce's function: `body` ends in a `Yield` of what `left` and `right` come to, in their types.
  std::vector<Var> left, right;
  Block body;

  /// Adds the statements of the function to `block`, and gives its results.
  std::vector<Expr> combine(const std::vector<Expr>& earlier, const std::vector<Expr>& later, Block& block) const;
  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// Where `inner`, a region of a part, lies in the buffer of the part's `region`.
Region region_within(const Region& region, const Region& inner);

/// How many axes of an all-reduce's operand count: those before its last ones of extent 1.
size_t depth_of(const Buffer& operand);

}  // namespace tileweave::ir
