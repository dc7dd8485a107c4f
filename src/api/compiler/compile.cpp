#include <tileweave/tileweave.h>

#include "api/compiler/states.h"
#include "api/runtime/states.h"
#include "compiler/compile.h"

namespace tw {

Artifact compile(const Function& function, const CompileOptions& options, Where at) {
  const auto state = std::make_shared<detail::ArtifactState>();
  state->compile = [source = state_of(function), options](const detail::plan::Variant& variant) {
    const tileweave::compiler::Options settings{.arch = options.arch,
                                                .outputs = source->outputs,
                                                .general_variant = variant.general,
                                                .may_alias = variant.may_alias,
                                                .multicast = variant.multicast,
                                                .switches = {.fast_math = options.fast_math},
                                                .flags = options.flags};
    return std::make_shared<const detail::plan::Artifact>(
        tileweave::compiler::compile(source->function, settings).artifact);
  };
  state->fast = detail::translating<CompileError>(at, [&] { return state->compile({}); });
  return Artifact(state);
}

}  // namespace tw
