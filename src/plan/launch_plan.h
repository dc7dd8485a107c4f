#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "plan/int_expr.h"
#include "plan/module_image.h"
#include "support/dtype.h"
#include "support/location.h"

/// Everything that one call does, as data. The compiler writes it and the launcher interprets it.
namespace tileweave::plan {

/// A size that is known only at the call. The launcher binds it from the first scalar parameter, dimension or stride
/// of an input that is linear in it alone, and checks it everywhere else.
struct Symbol {
  std::string name;
  DType dtype;
};

struct Parameter {
  enum class Kind : uint8_t { Tensor, Scalar, Pointer };
  /// The caller passes inputs. The launcher allocates the others, and returns the outputs.
  enum class Role : uint8_t { Input, Output, Scratch };

  std::string name;
  Kind kind = Kind::Tensor;
  Role role = Role::Input;
  DType dtype;
  std::vector<IntExpr> shape, strides;       // Of a tensor, in elements.
  int symbol = -1;                           // The symbol that an integer scalar defines.
  bool read = false, written = false;        // A tensor that is neither may be None. A pointer counts as read.
  int heaps = 0;                             // A bit for each `rank_table::Family` in whose heap it must be.
  IntExpr needed_if = IntExpr::constant(1);  // A tensor may also be None in a call that makes this false.
  bool host_mapped = false;                  // It is in the host's memory, pinned, where kernels access it directly.
  bool multicast = false;                    // It stands for all ranks' copies of a tensor in the heap.
};

/// A condition on the symbols that the user's source states; a call that breaks it is an error.
struct Check {
  IntExpr holds;
  std::string message;
  Location at;
};

/// What one compile of a function was told not to assume.
struct Variant {
  bool general = false;       // Nothing is assumed of addresses, pitches and sizes.
  std::set<int> may_alias;    // The parameters that may overlap any other.
  std::set<int> multicast{};  // Those that are multicast tensors, although the source does not say so.
  bool operator==(const Variant&) const = default;
};

/// What a variant takes for granted. A call that breaks one of these runs another.
struct Assumptions {
  struct AlignedBase {
    int parameter = 0;
    int bytes = 0;
  };
  /// Two tensors of one launch that share no memory. `second` is written. If they do overlap it is `first` that gets
  /// to alias, since a tensor that is only read then still does not get in the way of the others' loads.
  struct Disjoint {
    int first = 0, second = 0;
    bool operator==(const Disjoint&) const = default;
  };
  std::vector<AlignedBase> aligned_bases;
  std::vector<IntExpr> conditions;
  std::vector<Disjoint> disjoint;
};

/// A TMA descriptor, encoded at each call. Axes are listed fastest first.
struct TensorMap {
  int parameter = 0;
  DType dtype;
  std::vector<IntExpr> dims;
  std::vector<IntExpr> byte_strides;  // Of every axis but the first.
  std::vector<int> box;
  int swizzle_bytes = 0;  // 0, 32, 64 or 128.
  /// If `pixel_step` is set, this is an im2col descriptor of (channels, x, y, images), with a box of (channels, pixels,
  /// 1, 1). Its pixels are that far apart along x and y, from `first_pixel` to the last one plus `last_pixel`.
  int pixel_step = 0, first_pixel = 0, last_pixel = 0;
  /// The last axis steps through all of memory by `rank_table::kPage`, from the tensor's offset into the second page.
  bool spans_heaps = false;
};

struct KernelArgument {
  enum class Kind : uint8_t {
    Parameter,    // The address of a tensor or pointer, or the value of a scalar.
    Symbol,       // In the symbol's own type.
    TensorMap,    // 128 bytes, by value.
    ErrorRecord,  // The address of an `ErrorRecord` that the host can still read after a trap.
    GridBarrier,  // The address of a 32-bit counter that is zero when the kernel starts.
    RankTable,    // The address of that family's table; null if the kernel only waits, and there is no heap.
  };
  Kind kind = Kind::Parameter;
  int index = 0;
};

/// Written by the first thread whose assertion fails, before it traps.
struct ErrorRecord {
  uint32_t assertion;  // One more than the index into `LaunchPlan::assertions`; 0 while all is well.
  std::array<uint32_t, 3> block, thread;
};

struct Assertion {
  std::string message;
  Location at;
};

/// Keeps a share of a tensor in L2 for one launch.
struct L2Window {
  int parameter = 0;
  float hit_ratio = 0;
};

/// A launch whose grid is empty is skipped.
struct Launch {
  int kernel = 0;  // Index into `ModuleImage::kernels`.
  std::array<IntExpr, 3> grid;
  std::array<int, 3> block{1, 1, 1}, cluster{1, 1, 1};
  int shared_bytes = 0;
  bool cooperative = false;
  bool programmatic = false;  // May start before its predecessor ends.
  /// If positive, the kernel's blocks loop over the work, and grid x is cut to this many blocks for each SM.
  int resident_blocks_per_sm = 0;
  std::vector<KernelArgument> arguments;
  std::vector<L2Window> l2_windows;
  bool resident_together = false;  // Its blocks wait for each other, so a grid that does not fit would never end.
  /// If it has steps: what the shared buffers of run-time size add to `shared_bytes`. Together they may take up to
  /// `shared_limit`.
  IntExpr more_shared_bytes;
  int shared_limit = 0;
};

/// The SHMEM family's puts, gets, signals, waits and fences in the kernels.
struct ShmemCalls {
  bool any = false;
  bool deferred = false;         // Some put or get may outlast its call.
  bool through_library = false;  // They are calls of support/shmem_library.h, and not loads and stores.
};

struct LaunchPlan {
  std::string name;
  std::vector<Symbol> symbols;
  std::vector<Parameter> parameters;
  std::vector<int> results;  // The output parameters, in the order they are returned.
  std::vector<Check> checks;
  Assumptions assumptions;
  std::vector<TensorMap> tensor_maps;
  std::vector<Assertion> assertions;
  std::vector<Launch> launches;
  int heaps = 0;  // A bit for each `rank_table::Family` whose heap the kernels need.
  ShmemCalls shmem;
  Variant variant;
  bool has_side_effects = false;  // A call matters even if nothing uses its results or the tensors that it writes.
  int updated_heaps = 0;          // Like `heaps`, for those in which the kernels update other ranks' memory atomically.
  int ranks = 0;                  // If positive, the number of ranks that the SHMEM family's heap must have.
  bool multimem_instructions = false;  // Its kernels take a multicast tensor's own address, and not that of a copy.
};

/// A compiled function: all that is needed to call it.
struct Artifact {
  LaunchPlan plan;
  ModuleImage image;
  std::string source;  // The CUDA text that users read.
};

}  // namespace tileweave::plan
