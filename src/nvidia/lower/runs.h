#pragma once

#include "ir/visit.h"
#include "nvidia/lower/context.h"

/// Runs: elements that are neighbours in memory, which one instruction can move.
namespace tileweave::lower {

inline bool in_memory(const Buffer& buffer) { return buffer->scope == Scope::Global || buffer->scope == Scope::Shared; }

/// Whether each `width` consecutive values of `lane`, starting from a multiple of `width`, index an aligned run.
/// `lane` ranges over `lanes` values.
bool is_run(const Buffer& buffer, const std::vector<Expr>& indices, const ir::Var& lane, int64_t lanes, int64_t width,
            const Site& site, Context& context, const Refusal& refuse = {});

/// The greatest such width that one instruction can move; 1 if there is none. `refuse` hears why it is not wider.
int64_t widest_run(const Buffer& buffer, const std::vector<Expr>& indices, const ir::Var& lane, int64_t lanes,
                   const Site& site, Context& context, const Refusal& refuse = {});

/// Whether the `width` elements from `indices` on lie inside a tensor; true where guards are off or needless.
Expr is_inside(const Buffer& buffer, const std::vector<Expr>& indices, int64_t width, const Site& site,
               const Context& context);

/// Whether `value` is a conversion that the hardware makes for two elements at once.
bool is_packing(const Expr& value);

std::vector<Expr> substitute_all(std::vector<Expr> exprs, const ir::Substitution& values);

}  // namespace tileweave::lower
