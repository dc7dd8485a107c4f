#pragma once

#include "ir/stmt.h"

/// Bindings, stores and control flow: the statements that tile IR and thread IR share.
namespace tileweave::ir {

/// Evaluates `value` here, once.
struct Let {
  static constexpr std::string_view kName = "let";
  Var var;
  Expr value;

  void fields(Fields& f) {
    f.binding("var", var);
    f.expr("value", value);
  }
};

/// A value with more lanes than the buffer's type fills an aligned, contiguous run.
struct Store {
  static constexpr std::string_view kName = "store";
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;

  void fields(Fields& f) {
    f.buffer("buffer", buffer);
    f.exprs("indices", indices);
    f.expr("value", value);
  }
  void effects(Effects& e) const { e.write(Region::element(buffer, indices)); }
};

struct If {
  static constexpr std::string_view kName = "if";
  Expr condition;
  Block then, otherwise;

  void fields(Fields& f) {
    f.expr("condition", condition);
    f.block("then", then);
    f.block("otherwise", otherwise);
  }
};

enum class LoopKind : uint8_t {
  Serial,
  Unrolled,
  Vectorized,  // One thread's independent iterations.
  Pipelined,   // Means the same as `Serial`.
};

/// Runs `body` for `var` from 0 up to `extent`, which is evaluated once. A start or a step is a `Let` in the body.
struct For {
  static constexpr std::string_view kName = "for";
  Var var;
  Expr extent;
  Block body;
  LoopKind kind = LoopKind::Serial;
  int stages = 0;         // Of a pipelined loop; a hint.
  int unroll_factor = 0;  // 0 leaves it to `kind`; 1 keeps the loop rolled.

  /// What estimates of cost take for an extent that is not constant.
  static constexpr int64_t kUnknownIterations = 8;
  int64_t likely_iterations() const { return as_int(extent).value_or(kUnknownIterations); }

  void fields(Fields& f) {
    f.binding("var", var);
    f.expr("extent", extent);
    f.data("kind", kind);
    f.data("stages", stages);
    f.data("unroll_factor", unroll_factor);
    f.block("body", body);
  }
};

struct While {
  static constexpr std::string_view kName = "while";
  Expr condition;
  Block body;

  void fields(Fields& f) {
    f.expr("condition", condition);
    f.block("body", body);
  }
};

struct Jump {
  static constexpr std::string_view kName = "jump";
  enum class Kind : uint8_t { Break, Continue, Return };
  Kind kind = Kind::Break;

  void fields(Fields& f) { f.data("kind", kind); }
  static void effects(Effects& e) { e.jumps = true; }
};

inline bool is_return(const Stmt& stmt) { return stmt.is<Jump>() && stmt.as<Jump>()->kind == Jump::Kind::Return; }
inline bool ends_in_jump(const Block& block) { return !block.empty() && block.back().is<Jump>(); }

/// `T.assume`: `condition` holds for the rest of the block.
struct Assume {
  static constexpr std::string_view kName = "assume";
  Expr condition;

  void fields(Fields& f) { f.expr("condition", condition); }
};

/// Stops the kernel with `message` unless `condition` holds.
struct Assert {
  static constexpr std::string_view kName = "assert";
  Expr condition;
  std::string message;

  void fields(Fields& f) {
    f.expr("condition", condition);
    f.data("message", message);
  }
  static void effects(Effects& e) { e.opaque = true; }
};

}  // namespace tileweave::ir
