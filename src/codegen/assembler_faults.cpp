#include "codegen/assembler_faults.h"

#include <elf.h>

#include <cstring>

#include "support/error.h"

namespace tileweave::codegen {
namespace {

/// Earlier and later GPUs have no such instruction.
constexpr int kFirstAffected = 90, kLastAffected = 119;

struct Instruction {
  uint64_t low, high;

  bool is_faulty() const {
    constexpr uint64_t kOpcode = 0x1ff, kVimnmx = 0x48;
    constexpr uint64_t kRelu = uint64_t{1} << 12;
    constexpr uint64_t kPredicates = uint64_t{0x3f} << 17;  // Two results; all ones discards them.
    return (low & kOpcode) == kVimnmx && (high & kRelu) != 0 && (high & kPredicates) != kPredicates;
  }
};

template <class T>
T read(std::string_view bytes, uint64_t offset) {
  TW_INVARIANT(offset <= bytes.size() && sizeof(T) <= bytes.size() - offset);
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

}  // namespace

bool has_faulty_instruction(std::string_view cubin, int compute_capability) {
  if (cubin.empty() || compute_capability < kFirstAffected || compute_capability > kLastAffected) return false;
  const auto header = read<Elf64_Ehdr>(cubin, 0);
  for (uint64_t index = 0; index < header.e_shnum; ++index) {
    const auto section = read<Elf64_Shdr>(cubin, header.e_shoff + index * header.e_shentsize);
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_EXECINSTR) == 0) continue;
    for (uint64_t offset = 0; offset + sizeof(Instruction) <= section.sh_size; offset += sizeof(Instruction)) {
      if (read<Instruction>(cubin, section.sh_offset + offset).is_faulty()) return true;
    }
  }
  return false;
}

}  // namespace tileweave::codegen
