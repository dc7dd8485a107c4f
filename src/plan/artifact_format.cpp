#include "plan/artifact_format.h"

#include <bit>
#include <concepts>
#include <type_traits>

#include "support/text.h"

namespace tileweave::plan {
namespace {

constexpr std::string_view kMagic = "tileweave artifact\n";

/// FNV-1a.
uint64_t checksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

// One list of fields serves both directions. It is a structured binding, so that a field added to the struct and not
// to the list is a compile error.
#define TW_STORED(Type, ...)                          \
  template <class Archive, class T>                   \
  requires std::same_as<std::remove_const_t<T>, Type> \
  void each_field(Archive& archive, T& record) {      \
    auto& [__VA_ARGS__] = record;                     \
    archive.fields(__VA_ARGS__);                      \
  }

TW_STORED(IntExpr::Step, op, value)
TW_STORED(IntExpr, steps)
TW_STORED(Symbol, name, dtype)
TW_STORED(Parameter, name, kind, role, dtype, shape, strides, symbol, read, written, heaps)
TW_STORED(Check, holds, message, at)
TW_STORED(Assumptions::AlignedBase, parameter, bytes)
TW_STORED(Assumptions, aligned_bases, conditions)
TW_STORED(TensorMap, parameter, dtype, dims, byte_strides, box, swizzle_bytes, pixel_step, first_pixel, last_pixel,
          spans_heaps)
TW_STORED(KernelArgument, kind, index)
TW_STORED(Assertion, message, at)
TW_STORED(L2Window, parameter, hit_ratio)
TW_STORED(Launch, kernel, grid, block, cluster, shared_bytes, cooperative, programmatic, resident_blocks_per_sm,
          arguments, l2_windows, resident_together)
TW_STORED(ShmemCalls, any, deferred, through_library)
TW_STORED(LaunchPlan, name, symbols, parameters, results, checks, assumptions, tensor_maps, assertions, launches, heaps,
          shmem)
TW_STORED(SharedBufferInfo, name, offset, bytes)
TW_STORED(KernelInfo, name, shared_buffers)
TW_STORED(SourceEntry, at, shared_buffers)
TW_STORED(ModuleImage, arch, ptx, cubin, kernels, source_table)
TW_STORED(Artifact, plan, image, source)

#undef TW_STORED

template <class T>
concept Integer = std::integral<T> || std::is_enum_v<T>;

/// Every integer takes eight bytes, least significant first.
class Writer {
 public:
  template <class... T>
  void fields(const T&... values) {
    (put(values), ...);
  }
  const std::string& bytes() const { return bytes_; }

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (Integer<T>) {
      for (int shift = 0; shift < 64; shift += 8) bytes_ += static_cast<char>(static_cast<uint64_t>(value) >> shift);
    } else {
      each_field(*this, value);
    }
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }
  template <class T, size_t N>
  void put(const std::array<T, N>& items) {
    for (const T& item : items) put(item);
  }
  void put(float value) { put(std::bit_cast<uint32_t>(value)); }
  void put(DType type) { put(to_text(type)); }
  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }
  void put(const Location& at) {
    put(static_cast<bool>(at));
    if (at) fields(at.file(), at.line(), at.text(), at.caller());
  }

  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view& bytes) : bytes_(bytes) {}

  template <class... T>
  void fields(T&... values) {
    (get(values), ...);
  }
  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }
  std::string_view take(uint64_t count) {
    const std::string_view front = bytes_.substr(0, available(count));
    bytes_.remove_prefix(count);
    return front;
  }

 private:
  uint64_t available(uint64_t count) const {
    if (count > bytes_.size()) throw FormatError("the artifact is truncated");
    return count;
  }

  template <class T>
  void get(T& value) {
    if constexpr (Integer<T>) {
      const std::string_view digits = take(8);
      uint64_t word = 0;
      for (size_t i = 0; i < 8; ++i) word |= uint64_t{static_cast<uint8_t>(digits[i])} << (8 * i);
      value = static_cast<T>(word);
    } else {
      each_field(*this, value);
    }
  }
  template <class T>
  void get(std::vector<T>& items) {
    items.resize(available(next<uint64_t>()));
    for (T& item : items) get(item);
  }
  template <class T, size_t N>
  void get(std::array<T, N>& items) {
    for (T& item : items) get(item);
  }
  void get(float& value) { value = std::bit_cast<float>(next<uint32_t>()); }
  void get(std::string& text) { text = take(next<uint64_t>()); }
  void get(DType& type) {
    const auto name = next<std::string>();
    const std::optional<DType> parsed = parse_dtype(name);
    if (!parsed) throw FormatError(format("the artifact has the unknown type `{}`", name));
    type = *parsed;
  }
  void get(Location& at) {
    if (!next<bool>()) return;
    at = Location{next<std::string>(), next<int>(), next<std::string>(), next<Location>()};
  }

  std::string_view& bytes_;
};

}  // namespace

std::string to_bytes(const Artifact& artifact) {
  Writer body;
  body.fields(artifact);
  Writer whole;
  whole.fields(kArtifactVersion, checksum(body.bytes()), body.bytes());
  return std::string(kMagic) + whole.bytes();
}

bool has_assumptions(const Artifact& artifact) {
  return !artifact.plan.assumptions.aligned_bases.empty() || !artifact.plan.assumptions.conditions.empty();
}

Artifact read_artifact(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic)) throw FormatError("this is not a tileweave artifact");
  Reader header(bytes);
  header.take(kMagic.size());
  if (const auto version = header.next<uint64_t>(); version != kArtifactVersion) {
    throw FormatError(format("the artifact has format version {}; this build reads {}", version, kArtifactVersion));
  }
  const auto expected = header.next<uint64_t>();
  std::string_view body = header.take(header.next<uint64_t>());
  if (checksum(body) != expected) throw FormatError("the artifact is damaged: its checksum is wrong");
  return Reader(body).next<Artifact>();
}

}  // namespace tileweave::plan
