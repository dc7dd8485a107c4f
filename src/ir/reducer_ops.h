#pragma once

#include "ir/annotations.h"

/// A reducer is a fragment that, while it is open, collects one contribution from each iteration of a parallel loop,
/// and elsewhere from each thread. It cannot be read until it is closed.
namespace tileweave::ir {

/// `T.reducer_init`, `T.reducer_update` and `T.finalize_reducer`. A `Fill` of a whole reducer also opens it, and a
/// `Store` of `r[k] + v` (or whatever its operator is) also updates it.
struct ReducerStep {
  static constexpr std::string_view kName = "reducer_step";
  enum class Kind : uint8_t { Open, Update, Close };
  Kind kind = Kind::Open;
  Buffer reducer;
  std::vector<Expr> indices;
  Expr value;  // The contribution, or an optional initial value, which counts once.

  void fields(Fields& f) {
    f.data("kind", kind);
    f.buffer("reducer", reducer);
    f.exprs("indices", indices);
    f.optional().expr("value", value);
  }
  void effects(Effects& e) const { e.update(Region::whole(reducer)); }
};

/// `body` with such fills and stores of one reducer as steps. Throws unless they make sense in source order.
Block with_explicit_steps(const Block& body, const DeclareReducer& reducer);

/// Throws if a kernel with this body misuses a reducer.
void verify_reducers(Block body);

}  // namespace tileweave::ir
