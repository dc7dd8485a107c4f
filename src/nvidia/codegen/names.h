#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tileweave::codegen {

/// Hands out C++ identifiers that stay as close to the user's names as is safe. None hides another, a keyword, a macro
/// or anything that generated code calls.
class Names {
 public:
  /// Keeps clear of every identifier in `text`.
  void avoid(std::string_view text);
  std::string claim(std::string_view wanted);

  /// Names claimed after a mark are free again once it is released, as at the end of a block.
  size_t mark() const { return claims_.size(); }
  void release(size_t mark);

 private:
  struct Claim {
    std::string name, stem;
    int previous_suffix = 0;
  };

  std::unordered_map<std::string, int> taken_;  // With the last suffix that was added to each.
  std::vector<Claim> claims_;
};

/// The identifiers and numbers of C++ text, in order.
std::vector<std::string_view> words_of(std::string_view text);

}  // namespace tileweave::codegen
