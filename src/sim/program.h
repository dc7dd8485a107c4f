#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "plan/module_image.h"
#include "sim/ptx/type.h"
#include "support/number_formats.h"

namespace tileweave::sim {

class Warp;
struct Instruction;

inline constexpr int kWarpSize = 32;

/// A set of a warp's lanes.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

/// 32 bits of each lane. A 64-bit value takes two slots, low half first; a predicate is 0 or 1.
struct alignas(64) Slot {
  std::array<uint32_t, kWarpSize> lane;
};

/// Executes an instruction for the given lanes, of which there is at least one.
using Handler = void (*)(Warp&, const Instruction&, Mask);

struct Operand {
  uint32_t slot = 0;
  bool constant = false;  // The slot is one of `Program::constants`, not a register.
  bool wide = false;
  bool negated = false;
  int64_t offset = 0;  // Of an address.
};

/// The threads among which an access or a fence orders. A weak access has none.
enum class Scope : uint8_t { None, Block, Cluster, Device, System };

/// Which lanes must have reached an instruction before any of them executes it.
enum class Convergence : uint8_t { None, WholeWarp, Members /* named by the last input */ };

struct Instruction {
  Handler run = nullptr;
  std::vector<Operand> outputs, inputs;
  Operand guard;
  bool guarded = false;
  Convergence convergence = Convergence::None;

  /// It computes its outputs from its inputs, and does nothing else.
  bool pure = false;
  /// It only copies bits between registers.
  bool is_move = false;
  bool is_load = false;
  /// It is no wgmma, but uses a register that one may hold.
  bool watched = false;
  bool is_wgmma = false;
  /// Its results may reach a branch or a guard.
  bool steers = false;
  /// The last so many inputs are data that it passes on. All others steer it, and must be initialised.
  uint16_t data_inputs = 0;

  // Modifiers. Each family of instructions uses those that it needs.
  Type type, source_type, second_type;
  Space space = Space::Generic;
  Scope scope = Scope::None;
  Rounding rounding = Rounding::NearestEven;
  bool acquire = false, release = false;
  bool flush_subnormals = false, saturate = false, relu = false;
  uint32_t mode = 0;   // An enumerator or flags of the family's own.
  uint32_t count = 0;  // A rank, a width or a number of groups.
  std::vector<uint32_t> targets;
  struct {
    uint32_t start = 0, bytes = 0;
  } local_array;  // That it has to stay in; empty if unknown.

  uint32_t site = 0;  // Index into `Program::sites`.
  /// It is the site's own code: not inlined into it, nor merged with another's. So it keeps to the site's buffers.
  bool belongs_to_site = false;
};

/// A register that the hardware fills in.
struct SpecialRegister {
  enum class Kind : uint8_t {
    Thread,
    BlockSize,
    Block,
    GridSize,
    Cluster,
    ClusterCount,
    BlockInCluster,
    ClusterSize,
    RankInCluster,
    BlocksInCluster,
    Lane,
    Warp,
    LanesEqual,
    LanesBelow,
    LanesUpTo,
    LanesAbove,
    LanesFrom,
    Multiprocessor,
    MultiprocessorCount,
    DynamicSharedBytes,
  };

  Kind kind;
  int axis = 0;
  uint32_t slot = 0;
};

/// Shared addresses start here, as on the hardware, so that 0 is never valid.
inline constexpr uint32_t kSharedStart = 1024;

/// One kernel, decoded, with its calls expanded.
struct Program {
  struct Parameter {
    uint32_t offset, bytes;
  };

  std::string name;
  std::vector<Instruction> code;
  std::vector<Slot> constants;
  std::vector<SpecialRegister> special_registers;
  uint32_t register_slots = 0;

  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  uint32_t local_bytes = 0;
  uint32_t dynamic_shared_start = kSharedStart;
  std::vector<plan::SharedBufferInfo> shared_buffers;  // At their shared addresses.
  std::vector<plan::SourceEntry> sites;
  std::vector<std::vector<uint32_t>> site_buffers;  // For each site, indices into `shared_buffers`.

  uint64_t max_threads = 0;
  uint32_t min_blocks = 1;
  std::array<uint32_t, 3> cluster{};
  /// It has atomic or volatile accesses that may reach global memory, so one block may wait for another.
  bool blocks_communicate = false;
  bool uses_wgmma = false;
  uint32_t cta_group = 0;  // The blocks that share each `tcgen05` instruction; 0 if there is none.
};

}  // namespace tileweave::sim
