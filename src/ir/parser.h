#pragma once

#include "ir/function.h"

/// Reads what ir/printer.h writes. Locations are lines of the text. Malformed text is a `CompileError`; whether it has
/// a meaning is for the verifier to say.
namespace tileweave::ir {

/// How to read each kind of statement, by its name.
using StatementKinds = std::map<std::string_view, Stmt (*)(Syntax&)>;

template <class... Kinds>
StatementKinds statement_kinds() {
  return {{Kinds::kName, [](Syntax& s) {
             Location at = s.here();
             Kinds op{};
             s.record([&] { op.fields(s); });
             return Stmt(std::move(at), std::move(op));
           }}...};
}

/// Runs `rule` on all of `text` that follows the declarations. It knows the statements of this folder, and `more`.
void parse(std::string_view text, const std::string& file, const StatementKinds& more,
           const std::function<void(Syntax&)>& rule);

Function parse_function(std::string_view text, const std::string& file);

}  // namespace tileweave::ir
