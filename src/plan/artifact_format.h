#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "plan/variants.h"

/// A compiled function as bytes: a magic word, the format's version, the checksum and length of the fields, and the
/// fields of each variant.
namespace tileweave::plan {

/// Goes up whenever a stored field or enumerator is added, removed or moved.
inline constexpr uint64_t kArtifactVersion = 5;
/// Every version since this one is read, and migrated.
inline constexpr uint64_t kOldestArtifactVersion = 2;

/// The bytes are no artifact, are damaged, or have a version that is not read.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// There is at least one variant, and calls begin with the first.
std::string to_bytes(const std::vector<ArtifactPtr>& variants);
std::vector<ArtifactPtr> from_bytes(std::string_view bytes);

}  // namespace tileweave::plan
