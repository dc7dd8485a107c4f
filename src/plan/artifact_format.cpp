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

template <class T, class Record>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Record>;

// One list of fields serves both directions. It is a structured binding, so that a field added to the struct and not
// to the list is a compile error.
#define TW_STORED(Type, ...)                     \
  template <class Archive, MaybeConst<Type> T>   \
  void each_field(Archive& archive, T& record) { \
    auto& [__VA_ARGS__] = record;                \
    archive.fields(__VA_ARGS__);                 \
  }

TW_STORED(IntExpr::Step, op, value)
TW_STORED(IntExpr, steps)
TW_STORED(Symbol, name, dtype)
TW_STORED(Check, holds, message, at)
TW_STORED(Assumptions::AlignedBase, parameter, bytes)
TW_STORED(Assumptions::Disjoint, first, second)
TW_STORED(TensorMap, parameter, dtype, dims, byte_strides, box, swizzle_bytes, pixel_step, first_pixel, last_pixel,
          spans_heaps)
TW_STORED(KernelArgument, kind, index)
TW_STORED(Assertion, message, at)
TW_STORED(L2Window, parameter, hit_ratio)
TW_STORED(ShmemCalls, any, deferred, through_library)
TW_STORED(SharedBufferInfo, name, offset, bytes)
TW_STORED(KernelInfo, name, shared_buffers)
TW_STORED(SourceEntry, at, shared_buffers)
TW_STORED(ModuleImage, arch, ptx, cubin, kernels, source_table)
TW_STORED(Artifact, plan, image, source)

#undef TW_STORED

template <class Archive, MaybeConst<Variant> T>
void each_field(Archive& archive, T& record) {
  auto& [general, may_alias, multicast] = record;
  archive.fields(general, may_alias);
  if (archive.version() >= 5) archive.fields(multicast);
}

template <class Archive, MaybeConst<Parameter> T>
void each_field(Archive& archive, T& record) {
  auto& [name, kind, role, dtype, shape, strides, symbol, read, written, heaps, needed_if, host_mapped, multicast] =
      record;
  archive.fields(name, kind, role, dtype, shape, strides, symbol, read, written, heaps);
  if (archive.version() >= 4) archive.fields(needed_if, host_mapped);
  if (archive.version() >= 5) archive.fields(multicast);
}

template <class Archive, MaybeConst<Assumptions> T>
void each_field(Archive& archive, T& record) {
  auto& [aligned_bases, conditions, disjoint] = record;
  archive.fields(aligned_bases, conditions);
  if (archive.version() >= 3) archive.fields(disjoint);
}

template <class Archive, MaybeConst<Launch> T>
void each_field(Archive& archive, T& record) {
  auto& [kernel, grid, block, cluster, shared_bytes, cooperative, programmatic, resident_blocks_per_sm, arguments,
         l2_windows, resident_together, more_shared_bytes, shared_limit] = record;
  archive.fields(kernel, grid, block, cluster, shared_bytes, cooperative, programmatic, resident_blocks_per_sm,
                 arguments, l2_windows, resident_together);
  if (archive.version() >= 4) archive.fields(more_shared_bytes, shared_limit);
}

template <class Archive, MaybeConst<LaunchPlan> T>
void each_field(Archive& archive, T& record) {
  auto& [name, symbols, parameters, results, checks, assumptions, tensor_maps, assertions, launches, heaps, shmem,
         variant, has_side_effects, updated_heaps, ranks, multimem_instructions] = record;
  archive.fields(name, symbols, parameters, results, checks, assumptions, tensor_maps, assertions, launches, heaps,
                 shmem);
  if (archive.version() >= 3) archive.fields(variant, has_side_effects);
  if (archive.version() >= 5) archive.fields(updated_heaps, ranks, multimem_instructions);
}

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
  static uint64_t version() { return kArtifactVersion; }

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
  void put(const std::set<int>& items) { put(std::vector(items.begin(), items.end())); }
  void put(const ArtifactPtr& artifact) { put(*artifact); }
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
  explicit Reader(std::string_view& bytes, uint64_t version = kArtifactVersion) : bytes_(bytes), version_(version) {}

  uint64_t version() const { return version_; }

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
  void get(std::set<int>& items) {
    for (const int item : next<std::vector<int>>()) items.insert(item);
  }
  void get(ArtifactPtr& artifact) { artifact = std::make_shared<const Artifact>(next<Artifact>()); }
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
  uint64_t version_;
};

struct Record {
  uint64_t version;
  std::string_view body;
};

Record take_record(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic)) throw FormatError("this is not a tileweave artifact");
  Reader header(bytes);
  header.take(kMagic.size());
  const auto version = header.next<uint64_t>();
  if (version < kOldestArtifactVersion || version > kArtifactVersion) {
    throw FormatError(format("the artifact has format version {}; this build reads {} to {}", version,
                             kOldestArtifactVersion, kArtifactVersion));
  }
  const auto expected = header.next<uint64_t>();
  const std::string_view body = header.take(header.next<uint64_t>());
  if (checksum(body) != expected) throw FormatError("the artifact is damaged: its checksum is wrong");
  return {version, body};
}

void assume_all_disjoint(LaunchPlan& plan) {
  std::vector<int> tensors;
  for (int index = 0; index < std::ssize(plan.parameters); ++index) {
    const Parameter& parameter = plan.parameters[index];
    if (parameter.kind != Parameter::Kind::Tensor || !(parameter.read || parameter.written)) continue;
    for (const int earlier : tensors) {
      assume_disjoint(plan.assumptions, earlier, plan.parameters[earlier].written, index, parameter.written);
    }
    tensors.push_back(index);
  }
}

/// Version 2 says nothing of pointers or side effects, so the worst is assumed of each. Its only record of overlap is
/// that code which allows it has no `__restrict__`.
ArtifactPtr from_version_2(std::string_view body, bool general) {
  auto artifact = Reader(body, 2).next<Artifact>();
  LaunchPlan& plan = artifact.plan;
  plan.variant.general = general;
  plan.has_side_effects = true;
  for (Parameter& parameter : plan.parameters) {
    if (parameter.kind == Parameter::Kind::Pointer) parameter.read = parameter.written = true;
  }
  if (artifact.source.find("__restrict__") != std::string::npos) assume_all_disjoint(plan);
  return std::make_shared<const Artifact>(std::move(artifact));
}

/// In version 2 a record held one variant, and the general one followed if the first assumed anything.
std::vector<ArtifactPtr> variants_of_version_2(std::string_view first, std::string_view rest) {
  std::vector variants{from_version_2(first, false)};
  if (!assumes_alignment(variants.front()->plan)) return variants;
  if (rest.empty()) throw FormatError("the artifact is truncated");
  variants.push_back(from_version_2(take_record(rest).body, true));
  return variants;
}

}  // namespace

std::string to_bytes(const std::vector<ArtifactPtr>& variants) {
  Writer body;
  body.fields(variants);
  Writer whole;
  whole.fields(kArtifactVersion, checksum(body.bytes()), body.bytes());
  return std::string(kMagic) + whole.bytes();
}

std::vector<ArtifactPtr> from_bytes(std::string_view bytes) {
  auto [version, body] = take_record(bytes);
  if (version == 2) return variants_of_version_2(body, bytes);
  auto variants = Reader(body, version).next<std::vector<ArtifactPtr>>();
  if (variants.empty()) throw FormatError("the artifact holds no code");
  return variants;
}

}  // namespace tileweave::plan
