#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iterator>
#include <system_error>

#include "api/runtime/states.h"
#include "plan/artifact_format.h"
#include "plan/plan_text.h"
#include "plan/without_folders.h"
#include "support/replace_file.h"

namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

ArtifactError file_error(Where at, std::string_view verb, const std::string& path, int code) {
  return error<ArtifactError>(at, "cannot {} {}: {}", verb, path, std::generic_category().message(code));
}

}  // namespace

plan::ArtifactPtr ArtifactState::variant(const plan::Variant& wanted) {
  if (!compile) return plan::find_variant(stored, wanted);
  const std::scoped_lock lock(mutex);
  const auto found = std::ranges::find_if(compiled, [&](const auto& each) { return each->plan.variant == wanted; });
  return found != compiled.end() ? *found : compiled.emplace_back(compile(wanted));
}

std::vector<plan::ArtifactPtr> ArtifactState::variants_to_store() {
  if (!compile) return stored;
  std::vector variants{fast};
  for (const plan::Variant& wanted : plan::variants_to_store(fast->plan)) variants.push_back(variant(wanted));
  return variants;
}

Artifact Artifact::from_bytes(std::string_view bytes, Where at) {
  const auto state = std::make_shared<ArtifactState>();
  state->stored = translating<ArtifactError>(at, [&] { return plan::from_bytes(bytes); });
  state->fast = state->stored.front();
  return Artifact(state);
}

std::string Artifact::to_bytes(Where at) const {
  return translating<CompileError>(at, [&] {
    std::vector<plan::ArtifactPtr> variants = state_of(*this)->variants_to_store();
    for (plan::ArtifactPtr& variant : variants)
      variant = std::make_shared<const plan::Artifact>(plan::without_folders(*variant));
    return plan::to_bytes(variants);
  });
}

Artifact Artifact::load(const std::string& path, Where at) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw file_error(at, "read", path, errno);
  const auto contents = [&] { return std::string(std::istreambuf_iterator<char>(file), {}); };
  return from_bytes(translating<ArtifactError>(at, contents), at);
}

void Artifact::save(const std::string& path, Where at) const {
  const std::string bytes = to_bytes(at);
  try {
    tileweave::replace_file(path, bytes);
  } catch (const std::system_error& failure) {
    throw file_error(at, "write", path, failure.code().value());
  }
}

const std::string& Artifact::name() const { return state_of(*this)->fast->plan.name; }
const std::string& Artifact::arch() const { return state_of(*this)->fast->image.arch; }
const std::string& Artifact::source() const { return state_of(*this)->fast->source; }
std::string Artifact::describe() const { return plan::describe_call(*state_of(*this)->fast); }

}  // namespace tw
