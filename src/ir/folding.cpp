#include "ir/folding.h"

#include "ir/visit.h"

namespace tileweave::ir {

Expr folded(const Expr& expr) {
  return transform(expr, [](const Expr& part) {
    const std::vector<Expr>& args = part->args;
    const bool is_whole = part->type.lanes == 1 && (part->type.is_int() || part->type.is_bool());
    if (!is_whole || args.empty() || part->buffer) return part;
    if (part->op == Op::Not) return logical_not(args[0]);
    if (part->op == Op::Select) return select(args[0], args[1], args[2]);
    if (part->op == Op::Cast) return as_int(args[0]) ? cast(part->type, args[0]) : part;
    return args.size() == 2 && part->op >= Op::Add && part->op < Op::Select ? binary(part->op, args[0], args[1]) : part;
  });
}

}  // namespace tileweave::ir
