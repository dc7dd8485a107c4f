#include <tileweave/tileweave.h>

#include "api_compiler/states.h"
#include "api_runtime/states.h"
#include "compiler/compile.h"
#include "plan/artifact_format.h"

namespace tw {

Artifact compile(const Function& function, const CompileOptions& options, Where at) {
  const auto variant = [source = state_of(function), options](bool general) {
    const tileweave::compiler::Options settings{.arch = options.arch,
                                                .outputs = source->outputs,
                                                .general_variant = general,
                                                .fast_math = options.fast_math,
                                                .flags = options.flags};
    return std::make_shared<const detail::plan::Artifact>(
        tileweave::compiler::compile(source->function, settings).artifact);
  };
  const auto state = std::make_shared<detail::ArtifactState>();
  state->fast = detail::translating<CompileError>(at, [&] { return variant(false); });
  if (has_assumptions(*state->fast)) state->make_general = [variant] { return variant(true); };
  return Artifact(state);
}

}  // namespace tw
