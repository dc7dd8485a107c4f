#include "ir/annotations.h"
#include "ir/control.h"
#include "passes/passes.h"

namespace tileweave::passes {

void initialize_statics(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  for (const Stmt& stmt : ir::extract<ir::DeclareStatic>(body)) {
    const Buffer& variable = stmt.as<ir::DeclareStatic>()->variable;
    body.emplace(body.begin(), stmt.location(), ir::Store{variable, {}, ir::constant(variable->dtype, 0)});
  }
}

}  // namespace tileweave::passes
