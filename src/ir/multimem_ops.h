#pragma once

#include <optional>

#include "ir/tile_ops.h"

/// Operations on multicast tensors: parameters that stand for all ranks' copies of a tensor in the peer family's heap.
/// None of them orders the ranks, except that a signal releases.
namespace tileweave::ir {

/// A tile goes to every copy, or is folded from them all. The two regions have the same tile shape, and elements
/// convert as in a copy.
struct MultimemTile {
  static constexpr std::string_view kName = "multimem_tile";
  static constexpr bool kCollective = true;
  enum class Kind : uint8_t {
    LoadReduce,  // 16-bit floats are folded in float32, and rounded once.
    Store,
    Reduce,  // Atomic for each element of each copy.
  };
  Kind kind = Kind::Store;
  Region src, dst;
  Combiner combiner = Combiner::Sum;

  const Region& multicast() const { return kind == Kind::LoadReduce ? src : dst; }
  const Region& own() const { return kind == Kind::LoadReduce ? dst : src; }

  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

/// One thread's access to a run of adjacent elements in every copy.
struct MultimemAccess {
  static constexpr std::string_view kName = "multimem_access";
  MultimemTile::Kind kind = MultimemTile::Kind::Store;
  Region run;
  Expr value;  // Set unless it loads.
  Var result;  // Set if it loads.
  Combiner combiner = Combiner::Sum;
  bool is_signal = false;   // It releases at system scope. Programs hold no others; the compiler makes those.
  bool is_aliased = false;  // The kernel may also reach these elements at the address of one copy.

  void fields(Fields& f);
  void effects(Effects& e) const;
};

}  // namespace tileweave::ir
