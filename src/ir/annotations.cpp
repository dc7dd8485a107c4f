#include "ir/annotations.h"

#include "ir/scale_ops.h"
#include "ir/verifier.h"

namespace tileweave::ir {

LayoutFunction LayoutFunction::of(const IndexMap& map, const Location& at) {
  // One map may serve several statements, and a variable is bound only once.
  std::vector<Var> inputs = map.inputs;
  for (Var& input : inputs) input = make_var(input->name, input->type);
  return {inputs, map.shape, {{at, Yield{map.apply({inputs.begin(), inputs.end()})}}}};
}

bool is_annotation(const Stmt& stmt) {
  return stmt.is<AnnotateMemory>() || stmt.is<AnnotateThreads>() || stmt.is<DeclareReducer>() ||
         stmt.is<DeclareStatic>() || stmt.is<DeclarePrivate>() || stmt.is<DeclarePart>();
}

void verify_annotated(Function function) {
  std::erase_if(function.kernels, [](Kernel& kernel) { return !extract<AnnotateThreads>(kernel.body).empty(); });
  verify(function);
}

}  // namespace tileweave::ir
