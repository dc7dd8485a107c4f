#include "nvidia/codegen/assembler_faults.h"

#include <elf.h>

#include <algorithm>
#include <bitset>
#include <cstring>
#include <map>
#include <set>
#include <vector>

#include "support/error.h"

namespace tileweave::codegen {
namespace {

/// Earlier and later GPUs have neither `VIMNMX.RELU` nor `VIMNMX3`.
constexpr int kFirstThatFuses = 90, kLastThatFuses = 119;
constexpr int kFirstThatSwaps = 100;

struct Instruction {
  uint64_t low, high;

  uint64_t field(int first, int count) const {
    return (first < 64 ? low >> first : high >> (first - 64)) & ((uint64_t{1} << count) - 1);
  }
  uint64_t destination() const { return field(16, 8); }

  /// `VIMNMX.RELU`, with one of its two predicate results kept.
  bool is_fused_clamp() const { return field(0, 9) == 0x48 && field(76, 1) == 1 && field(81, 6) != 0x3f; }
  /// `PRMT`, of a constant selector.
  bool is_permutation() const { return field(0, 12) == 0x816; }
  bool keeps_lower_half() const { return is_permutation() && field(32, 8) == 0x10 && field(24, 8) == destination(); }
  /// `STL.S16`, which only spills use, to the upper half of a word.
  bool spills_upper_half() const { return field(0, 12) == 0x387 && field(73, 3) == 3 && field(40, 2) == 2; }
  uint64_t stored() const { return field(32, 8); }
};

template <class T>
T read(std::string_view bytes, uint64_t offset) {
  TW_INVARIANT(offset <= bytes.size() && sizeof(T) <= bytes.size() - offset);
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::vector<Instruction> instructions_of(std::string_view cubin) {
  std::vector<Instruction> code;
  const auto header = read<Elf64_Ehdr>(cubin, 0);
  for (uint64_t index = 0; index < header.e_shnum; ++index) {
    const auto section = read<Elf64_Shdr>(cubin, header.e_shoff + index * header.e_shentsize);
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_EXECINSTR) == 0) continue;
    for (uint64_t offset = 0; offset + sizeof(Instruction) <= section.sh_size; offset += sizeof(Instruction))
      code.push_back(read<Instruction>(cubin, section.sh_offset + offset));
  }
  return code;
}

/// A store takes the lower half of its register, so it is wrong where the value has just gone into the upper.
bool spills_wrong_half(const std::vector<Instruction>& code) {
  std::bitset<256> has_new_upper_half;
  for (const Instruction& instruction : code) {
    if (instruction.spills_upper_half() && has_new_upper_half[instruction.stored()]) return true;
    // An instruction without a result has zero in its place.
    if (instruction.destination() != 0 || instruction.is_permutation())
      has_new_upper_half[instruction.destination()] = instruction.keeps_lower_half();
  }
  return false;
}

/// The opcode and the operands of a line of PTX.
std::vector<std::string_view> words_of(std::string_view line) {
  constexpr std::string_view kSeparators = " \t,;";
  std::vector<std::string_view> words;
  for (size_t end = 0, start = 0; (start = line.find_first_not_of(kSeparators, end)) != std::string_view::npos;) {
    end = line.find_first_of(kSeparators, start);
    words.push_back(line.substr(start, end - start));
  }
  return words;
}

/// Whether a negation goes into a signed minimum or maximum, and that into another.
bool has_negated_chain(std::string_view ptx) {
  if (ptx.find("\tneg.s") == std::string_view::npos) return false;
  // Each register is listed with the number of extrema that lie between it and a negation.
  std::set<std::pair<std::string_view, int>> seen;
  std::vector<std::pair<std::string_view, int>> open;
  std::multimap<std::string_view, std::pair<std::string_view, int>> uses;
  for (size_t start = 0, end = 0; start < ptx.size(); start = end + 1) {
    end = std::min(ptx.find('\n', start), ptx.size());
    const std::vector<std::string_view> words = words_of(ptx.substr(start, end - start));
    if (words.size() < 3) continue;
    const auto is = [&](std::string_view start_of_opcode) { return words[0].starts_with(start_of_opcode); };
    if (is("neg.s16") || is("neg.s32")) open.emplace_back(words[1], 0);
    const bool is_extremum = is("min.s") || is("max.s");
    if (!is_extremum && !is("mov.") && !is("cvt.s")) continue;
    for (size_t i = 2; i < words.size(); ++i) uses.emplace(words[i], std::pair(words[1], is_extremum ? 1 : 0));
  }
  while (!open.empty()) {
    const auto [name, extrema] = open.back();
    open.pop_back();
    if (extrema == 2) return true;
    if (!seen.emplace(name, extrema).second) continue;
    for (auto [use, end] = uses.equal_range(name); use != end; ++use)
      open.emplace_back(use->second.first, extrema + use->second.second);
  }
  return false;
}

}  // namespace

std::optional<AssemblerFault> find_assembler_fault(std::string_view ptx, std::string_view cubin, int compute_capability,
                                                   bool is_optimized) {
  if (cubin.empty()) return std::nullopt;
  const std::vector<Instruction> code = instructions_of(cubin);
  if (compute_capability >= kFirstThatFuses && compute_capability <= kLastThatFuses) {
    if (std::ranges::any_of(code, &Instruction::is_fused_clamp)) return AssemblerFault::FusedClamp;
    if (is_optimized && has_negated_chain(ptx)) return AssemblerFault::DroppedNegation;
  }
  if (spills_wrong_half(code)) return AssemblerFault::WrongHalfSpilled;
  return std::nullopt;
}

bool may_confuse_words(std::string_view ptx, int compute_capability) {
  if (compute_capability < kFirstThatSwaps) return false;
  for (size_t start = 0; (start = ptx.find("prmt.b32", start)) != std::string_view::npos; ++start) {
    const std::string_view selector = words_of(ptx.substr(start, ptx.find(';', start) - start)).back();
    if (selector == "0x123U" || selector == "0x0123" || selector == "291") return true;
  }
  return false;
}

}  // namespace tileweave::codegen
