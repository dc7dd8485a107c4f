#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "plan/launch_plan.h"

/// An artifact as bytes: a magic word, the format's version, the checksum and length of the fields, and the fields.
namespace tileweave::plan {

/// Goes up whenever a stored field or enumerator is added, removed or moved.
inline constexpr uint64_t kArtifactVersion = 2;

/// The bytes are no artifact, are damaged, or have another version.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::string to_bytes(const Artifact& artifact);

/// Whether some calls need a general variant. Wherever the artifact is shipped, that one's bytes then follow its own.
bool has_assumptions(const Artifact& artifact);

/// Takes one artifact off the front of `bytes`.
Artifact read_artifact(std::string_view& bytes);

}  // namespace tileweave::plan
