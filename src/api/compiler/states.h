#pragma once

#include <tileweave/builder.h>

#include <optional>

#include "api/runtime/dtypes.h"
#include "api/runtime/errors.h"
#include "frontend/ops/access.h"

/// What the handles of <tileweave/builder.h> refer to.
namespace tw::detail {

namespace frontend = tileweave::frontend;
namespace ir = tileweave::ir;

/// It never holds a load: reading an element binds a name, so that the value is not changed by later stores.
struct ExprState {
  ir::Expr expr;
  std::optional<double> digits;  // Of a float literal, in case it is promoted to float64.
};

Expr wrap(ir::Expr expr);
/// `other` is the type of the other operand.
ir::Expr unwrap(const Expr& expr, tileweave::DType other = tileweave::kFloat32);
std::vector<ir::Expr> unwrap(const std::vector<Expr>& exprs);
std::vector<Expr> wrap(const std::vector<ir::Expr>& exprs);

struct BuilderState {
  BuilderState(const std::string& name, Where at) : builder(name, location_of(at)) {}

  /// Has `work` write at the caller's line. If it fails, scopes may be left open, so nothing more can be written.
  template <class Work>
  auto write(Where at, const Work& work) {
    if (!closed.empty()) throw error<CompileError>(at, "this builder {}", closed);
    try {
      builder.set_location(location_of(at));
      return translating<CompileError>(at, [&] { return work(builder); });
    } catch (...) {
      closed = "has failed";
      throw;
    }
  }

  /// Calls the user's `body`, whose exceptions are its own.
  void run(const std::function<void()>& body, Where at);
  /// The same, and then closes the innermost scope.
  void run_and_end(const std::function<void()>& body, Where at);

  /// Both refuse what another builder declared.
  const ir::Buffer& own(const Buffer& buffer) const;
  const frontend::Operand& own(const Region& region) const;

  frontend::Builder builder;
  int parameters = 0;
  std::vector<int> outputs;
  std::string_view closed;  // Why nothing more can be written.
};

struct BufferState {
  std::shared_ptr<BuilderState> owner;
  ir::Buffer buffer;
};

struct RegionState {
  std::shared_ptr<BuilderState> owner;
  frontend::Operand operand;
  Where at;
};

struct FunctionState {
  ir::Function function;
  std::vector<int> outputs;
};

}  // namespace tw::detail
