#include "ffi/own_segments.h"

#include <dlfcn.h>
#include <link.h>

#include <span>

#include "support/error.h"

namespace tileweave::ffi {

std::vector<std::string_view> own_segments(uint32_t type) {
  Dl_info library{};
  TW_INVARIANT(dladdr(reinterpret_cast<void*>(&own_segments), &library) != 0);
  const auto* base = static_cast<const char*>(library.dli_fbase);
  const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(base);
  std::vector<std::string_view> segments;
  for (const auto& segment : std::span(reinterpret_cast<const ElfW(Phdr)*>(base + header->e_phoff), header->e_phnum)) {
    if (segment.p_type == type) segments.emplace_back(base + segment.p_vaddr, segment.p_filesz);
  }
  return segments;
}

}  // namespace tileweave::ffi
