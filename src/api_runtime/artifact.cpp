#include <cerrno>
#include <fstream>
#include <iterator>
#include <system_error>

#include "api_runtime/states.h"
#include "plan/artifact_format.h"
#include "plan/plan_text.h"
#include "plan/without_folders.h"

// A stored artifact is the fast variant, followed by the general one if the first assumes anything.
namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

ArtifactError file_error(Where at, std::string_view verb, const std::string& path) {
  return error<ArtifactError>(at, "cannot {} {}: {}", verb, path, std::generic_category().message(errno));
}

}  // namespace

ArtifactState::Variant ArtifactState::general() {
  const std::scoped_lock lock(mutex);
  if (!made_general) made_general = make_general();
  return made_general;
}

Artifact Artifact::from_bytes(std::string_view bytes, Where at) {
  return translating<ArtifactError>(at, [&] {
    const auto state = std::make_shared<ArtifactState>();
    state->fast = std::make_shared<const plan::Artifact>(plan::read_artifact(bytes));
    if (plan::has_assumptions(*state->fast)) {
      if (bytes.empty()) throw plan::FormatError("the artifact is truncated");
      state->make_general = [general = std::make_shared<const plan::Artifact>(plan::read_artifact(bytes))] {
        return general;
      };
    }
    return Artifact(state);
  });
}

std::string Artifact::to_bytes(Where at) const {
  ArtifactState& state = *state_of(*this);
  const auto stored = [](const plan::Artifact& variant) { return plan::to_bytes(plan::without_folders(variant)); };
  return translating<CompileError>(
      at, [&] { return stored(*state.fast) + (state.make_general ? stored(*state.general()) : ""); });
}

Artifact Artifact::load(const std::string& path, Where at) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw file_error(at, "read", path);
  const auto contents = [&] { return std::string(std::istreambuf_iterator<char>(file), {}); };
  return from_bytes(translating<ArtifactError>(at, contents), at);
}

void Artifact::save(const std::string& path, Where at) const {
  const std::string bytes = to_bytes(at);
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) throw file_error(at, "write", path);
}

const std::string& Artifact::name() const { return state_of(*this)->fast->plan.name; }
const std::string& Artifact::arch() const { return state_of(*this)->fast->image.arch; }
const std::string& Artifact::source() const { return state_of(*this)->fast->source; }
std::string Artifact::describe() const { return plan::describe_call(*state_of(*this)->fast); }

}  // namespace tw
