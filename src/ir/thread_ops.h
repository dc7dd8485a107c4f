#pragma once

#include "ir/tile_ops.h"

/// What single threads do besides storing. These are statements so that no rewrite can repeat or move them.
namespace tileweave::ir {

enum class MemoryOrder : uint8_t { Relaxed, Acquire, Release, AcquireRelease, Sequential };
/// The threads to which an access is atomic and ordered. In shared memory that is always the block.
enum class MemoryScope : uint8_t { Block, Device, System };

/// As PTX spells it.
std::string to_text(MemoryScope scope);

/// An atomic operation on one element of global or shared memory, or on a run as long as `value` has lanes.
/// A tile atomic is a `Parallel` loop of these.
struct Atomic {
  static constexpr std::string_view kName = "atomic";
  enum class Kind : uint8_t { Add, Max, Min, And, Or, Xor, Load, Store, Exchange, CompareExchange };
  Kind kind = Kind::Add;
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;  // Not set for `Load`.
  Var result;  // Optional: the value before the operation.
  MemoryOrder order = MemoryOrder::Relaxed;
  MemoryScope scope = MemoryScope::Device;
  Expr expected;  // `CompareExchange` stores only over these bits.

  /// Of what it accesses, which may be a run of elements.
  DType type() const { return value ? value->type : buffer->dtype; }
  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

/// `T.sync_threads`: waits for all of the user's threads in the block, or for `count` threads on barrier `id`.
struct SyncThreads {
  static constexpr std::string_view kName = "sync_threads";
  Expr id, count;            // Both optional.
  bool arrive_only = false;  // `T.named_barrier_arrive`.
  /// Optional, and only for the whole block: `votes`, an int32, counts the threads in which `vote` holds. Tile IR only.
  Expr vote;
  Var votes;
  /// All the threads that it counts get to it within one branch on the thread index, so none waits for later code.
  bool is_matched = false;

  void fields(Fields& f);
  static void effects(Effects& e) { e.synchronizes = true; }
};

/// `T.sync_grid`: waits for every thread of every block, and shows each the others' earlier writes. All blocks of the
/// kernel must then be resident together. Tile IR only.
struct SyncGrid {
  static constexpr std::string_view kName = "sync_grid";

  static void fields(Fields& /*f*/) {}
  static void effects(Effects& e) { e.synchronizes = true; }
};

/// Lets a kernel start before the one ahead of it in the stream has ended. Tile IR only.
struct LaunchDependency {
  static constexpr std::string_view kName = "launch_dependency";
  enum class Kind : uint8_t {
    Wait,     // `T.pdl_sync`: until that kernel has ended and its writes are visible.
    Release,  // `T.pdl_trigger`: the next kernel may start.
  };
  Kind kind = Kind::Wait;

  void fields(Fields& f) { f.data("kind", kind); }
  void effects(Effects& e) const { (kind == Kind::Wait ? e.synchronizes : e.opaque) = true; }
};

/// An exchange among the lanes of a warp that `mask` names.
struct WarpExchange {
  static constexpr std::string_view kName = "warp_exchange";
  enum class Kind : uint8_t {
    Sync,
    ShuffleIndex,
    ShuffleXor,
    ShuffleUp,
    ShuffleDown,
    Any,
    All,
    Ballot,
    MatchAny,    // The lanes whose value is this lane's.
    MatchAll,    // `mask` if they all have one value, else 0.
    ActiveMask,  // The lanes that happen to run it together. It waits for none, whatever `mask` says.
    Sum,         // These fold an int32 or a uint32 over the lanes.
    Max,
    Min,
  };
  Kind kind = Kind::Sync;
  Expr mask;         // uint32.
  Expr value;        // What is shuffled, the bool that is voted on, or the uint32 or uint64 that is matched.
  Expr lane, width;  // Of a shuffle; int32.
  Var result;        // Like `value` for a shuffle or a fold, bool for `Any` and `All`, else uint32.

  /// The kind that folds such values in this way, if there is one.
  static std::optional<Kind> fold_for(Combiner combiner, DType type);

  void fields(Fields& f);
  static void effects(Effects& e) { e.opaque = true; }
};

/// Asks for the cache line of an element of global memory, which need not lie within its tensor.
struct Prefetch {
  static constexpr std::string_view kName = "prefetch";
  enum class Cache : uint8_t { L1, UniformL1, L2, L2EvictNormal, L2EvictLast };
  Expr address;  // An `AddressOf`.
  Cache cache = Cache::L2;

  void fields(Fields& f);
  void effects(Effects& e) const { e.read(Region::element(address->buffer, address->args)); }
  void verify(const Location& at) const;
};

/// `T.call_extern`: calls CUDA code that the user supplies, or a CUDA built-in.
struct ExternCall {
  static constexpr std::string_view kName = "call_extern";
  std::string callee;
  std::vector<Expr> args;
  Var result;  // Optional.

  void fields(Fields& f);
  /// It may read and write all of any buffer whose address it is given, and may synchronise.
  void effects(Effects& e) const;
};

/// Prints one line: `texts[0]`, `values[0]`, `texts[1]` and so on. There is one more text than there are values.
struct Print {
  static constexpr std::string_view kName = "print";
  std::vector<std::string> texts;
  std::vector<Expr> values;

  void fields(Fields& f);
  static void effects(Effects& e) { e.opaque = true; }
};

}  // namespace tileweave::ir
