#pragma once

#include "ir/function.h"
#include "ir/index_map.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"

/// Statements that declare something about their whole kernel, wherever in it they stand. The first passes carry them
/// out and remove them.
namespace tileweave::ir {

/// The results of a layout function.
struct Yield {
  static constexpr std::string_view kName = "yield";
  std::vector<Expr> values;

  void fields(Fields& f) { f.exprs("values", values); }
};

/// An `IndexMap` as part of a statement. `body` is one `Yield`, which gives `inputs` a scope.
struct LayoutFunction {
  std::vector<Var> inputs;
  std::vector<Expr> shape;
  Block body;

  static LayoutFunction of(const IndexMap& map, const Location& at);
  IndexMap map() const { return {inputs, shape, body.at(0).as<Yield>()->values}; }
  void fields(Fields& f) {
    f.bindings("inputs", inputs);
    f.exprs("shape", shape);
    f.block("function", body);
  }
};

/// A `T.Layout`: a shared or global buffer is stored in the order of `function`, and so are its views. An index still
/// means the same element. Of several for one storage, the last counts.
struct AnnotateMemory {
  static constexpr std::string_view kName = "annotate_memory";
  Buffer buffer;
  LayoutFunction function;
  bool is_hint = false;  // The compiler may choose another order unless the program can observe it.

  void fields(Fields& f) {
    f.buffer("buffer", buffer);
    f.data("is_hint", is_hint);
    function.fields(f);
  }
};

/// A `T.Fragment`: `function` takes indices and a replica number to the thread that runs an iteration of a parallel
/// loop. Every replica runs it, and replica 0 alone writes memory. Of several for one loop, the first counts.
struct AnnotateThreads {
  static constexpr std::string_view kName = "annotate_threads";
  Buffer fragment;            // It governs each loop that accesses this, by the indices of the first access;
  std::vector<Expr> indices;  // or else the loop that has these variables.
  LayoutFunction function;

  void fields(Fields& f) {
    f.optional().buffer("fragment", fragment);
    f.exprs("indices", indices);
    function.fields(f);
  }
};

/// `T.alloc_reducer`; see ir/reducer_ops.h.
struct DeclareReducer {
  static constexpr std::string_view kName = "declare_reducer";
  Buffer buffer;
  Combiner combiner = Combiner::Sum;

  void fields(Fields& f) {
    f.buffer("buffer", buffer);
    f.data("combiner", combiner);
  }
};

/// A mutable variable that starts as zero and keeps its value between executions of the code around it, as C's do.
struct DeclareStatic {
  static constexpr std::string_view kName = "declare_static";
  Buffer variable;

  void fields(Fields& f) { f.buffer("variable", variable); }
};

bool is_annotation(const Stmt& stmt);

/// Removes the statements of one kind at any depth, and returns them in source order.
template <class T>
Block extract(Block& body) {
  Block found;
  const auto take = [&](const Stmt& stmt) -> std::optional<Block> {
    if (!stmt.is<T>()) return std::nullopt;
    found.push_back(stmt);
    return Block();
  };
  if (contains(body, [](const Stmt& stmt) { return stmt.is<T>(); })) body = rewrite(body, take);
  return found;
}

/// `verify`, for a function that may have annotations. A thread layout can make a parallel loop a sequential one, with
/// other rules, so a kernel that has one is left to be verified once it has been applied.
void verify_annotated(Function function);

}  // namespace tileweave::ir
