#include "support/enumerators.h"

#include "support/error.h"

namespace tileweave {

std::vector<std::string_view> names_in_signatures(std::initializer_list<const char*> signatures) {
  std::vector<std::string_view> names;
  for (std::string_view signature : signatures) {
    signature.remove_suffix(1);
    const size_t before = signature.find_last_of(":) ");
    if (signature[before] != ':') break;
    names.push_back(signature.substr(before + 1));
  }
  TW_INVARIANT(!names.empty() && names.size() < signatures.size());
  return names;
}

}  // namespace tileweave
