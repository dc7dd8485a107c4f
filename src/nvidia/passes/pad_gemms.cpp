#include <utility>

#include "ir/manual_ops.h"
#include "ir/sparse_gemm.h"
#include "ir/visit.h"
#include "nvidia/ops/gemm_tiling.h"
#include "nvidia/passes/passes.h"
#include "support/math.h"

/// An operand that is no whole number of instructions is copied into a larger fragment of zeros. A ragged end of K gets
/// a gemm of its own, so that only that end is copied.
namespace tileweave::nvidia {
namespace {

using ir::Gemm;

constexpr int64_t kStepM = 16;
constexpr int64_t kStepN = 8;

/// `count` steps from `first` along one axis of the tile.
Region slice(Region region, int tile_axis, int64_t first, int64_t count) {
  const int axis = region.axes[tile_axis];
  region.origin[axis] = region.origin[axis] + first;
  region.extents[axis] = count;
  return region;
}

Gemm slice_depth(Gemm gemm, int64_t first, int64_t count) {
  gemm.a = slice(gemm.a, gemm.transpose_a ? 0 : 1, first, count);
  gemm.b = slice(gemm.b, gemm.transpose_b ? 1 : 0, first, count);
  if (first > 0) gemm.clear = ir::bool_constant(false);
  return gemm;
}

/// The part of `padded` that holds `original`.
Region corner(const Region& padded, const Region& original) {
  Region part = padded;
  part.extents = original.tile_shape();
  return part;
}

class Padder {
 public:
  Padder(const Stmt& stmt, layout::ThreadRange threads, const target::Target& target)
      : original_(*stmt.as<Gemm>()), at_(stmt.location()), threads_(threads), target_(target) {}

  std::optional<Block> run() {
    const int64_t step_k = kInstructionDepthBytes * 8 / original_.a.buffer->dtype.bits();
    const int64_t rest = original_.k() % step_k;
    const int64_t whole = original_.k() - rest;
    Gemm gemm = original_;
    gemm.completion = Gemm::Completion::InOrder;
    gemm.c = padded(gemm.c, round_up(gemm.m(), kStepM), round_up(gemm.n(), kStepN), false);
    const bool pads_result = gemm.c.buffer != original_.c.buffer;
    if (!pads_result && rest == 0) return std::nullopt;
    if (whole > 0 && !multiply(slice_depth(gemm, 0, whole), whole)) return std::nullopt;
    if (rest > 0 && !multiply(slice_depth(gemm, whole, rest), step_k)) return std::nullopt;
    if (pads_result) block_.emplace_back(at_, ir::Copy{corner(gemm.c, original_.c), original_.c});
    // Its parts are no group, which would upset its author's count of those under way.
    if (original_.completion != gemm.completion) block_.emplace_back(at_, ir::GemmWait{0});
    return block_;
  }

  const std::vector<Buffer>& fragments() const { return fragments_; }

 private:
  /// The gemm's result is padded already.
  bool multiply(Gemm gemm, int64_t depth) {
    const std::vector<int64_t> result = constants_of(gemm.c.tile_shape());
    const Buffer a = gemm.a.buffer;
    const Buffer b = gemm.b.buffer;
    gemm.a = padded(gemm.a, result[0], depth, gemm.transpose_a);
    gemm.b = padded(gemm.b, depth, result[1], gemm.transpose_b);
    const std::optional<GemmTiling> tiling = tile_for_mma_sync(gemm, threads_, target_);
    if (!tiling) return false;
    block_.emplace_back(at_, gemm);
    const int64_t elements = (gemm.a.buffer != a ? tiling->a_layout(gemm.transpose_a).registers() : 0) +
                             (gemm.b.buffer != b ? tiling->b_layout(gemm.transpose_b).registers() : 0);
    return gemm.a.buffer->dtype.bytes(elements) <= target_.tuning.most_padded_bytes_per_thread;
  }

  Region padded(const Region& region, int64_t rows, int64_t columns, bool transposed) {
    const std::vector<int64_t> shape = transposed ? std::vector{columns, rows} : std::vector{rows, columns};
    if (shape == constants_of(region.tile_shape())) return region;
    const Buffer& buffer = region.buffer;
    fragments_.push_back(ir::make_on_chip_buffer(buffer->name + "_padded", buffer->dtype, Scope::Fragment, shape, at_));
    Region larger = Region::whole(fragments_.back());
    block_.emplace_back(at_, ir::Fill{larger, ir::constant(buffer->dtype, 0)});
    block_.emplace_back(at_, ir::Copy{region, corner(larger, region)});
    return larger;
  }

  const Gemm& original_;
  Location at_;
  layout::ThreadRange threads_;
  const target::Target& target_;
  std::vector<Buffer> fragments_;
  Block block_;
};

std::optional<Block> pad_gemm(CompilationUnit& unit, const Stmt& stmt, layout::ThreadRange threads,
                              const target::Target& target) {
  const Gemm& gemm = *stmt.as<Gemm>();
  const auto is_result = [&](const Region& operand) { return storage_of(operand.buffer) == storage_of(gemm.c.buffer); };
  // Tensor cores would round wider operands, which the plain loop does not.
  const int bits = gemm.a.buffer->dtype.bits();
  if (gemm.is_sparse() || (bits != 8 && bits != 16) || is_result(gemm.a) || is_result(gemm.b) ||
      gemm.m() * gemm.n() * gemm.k() < target.tuning.least_padded_products_per_thread * threads.count) {
    return std::nullopt;
  }
  Padder padder(stmt, threads, target);
  std::optional<Block> block = padder.run();
  if (!block) return std::nullopt;
  unit.temporaries.insert(padder.fragments().begin(), padder.fragments().end());
  unit.remarks.add(Remark::Kind::Inserted, stmt.location(),
                   "pads the {} x {} x {} gemm with zeros, to whole tensor-core instructions", gemm.m(), gemm.n(),
                   gemm.k());
  return block;
}

/// wgmma takes nothing that `mma.sp` does not, once the operands are widened where it lacks their type.
bool has_sparse_instruction(Gemm gemm, layout::ThreadRange threads, const target::Target& target,
                            const Refusal& refuse) {
  if (gemm.metadata.buffer->dtype.bits() < 8) return refuse("the metadata is in words of less than a byte");
  if (tile_for_mma_sync(gemm, threads, target, refuse)) return true;
  for (Region* operand : {&gemm.a, &gemm.b}) {
    ir::BufferNode wide = *operand->buffer;
    wide.dtype = wider_operand_type(wide.dtype).value_or(wide.dtype);
    operand->buffer = make_buffer(std::move(wide));
  }
  return tile_for_mma_sync(gemm, threads, target).has_value();
}

std::optional<Block> densify(CompilationUnit& unit, const Stmt& stmt, layout::ThreadRange threads,
                             const target::Target& target) {
  Gemm gemm = *stmt.as<Gemm>();
  const Location& at = stmt.location();
  if (!gemm.is_sparse() || has_sparse_instruction(gemm, threads, target, unit.remarks.against(at, "mma.sp")))
    return std::nullopt;
  const Buffer& a = gemm.a.buffer;
  const Buffer dense = unit.add_temporary(a->name + "_dense", a->dtype, Scope::Shared, {gemm.m(), gemm.k()}, at);
  unit.remarks.add(Remark::Kind::Inserted, at, "writes `{}` out with its zeros, for a dense gemm", a->name);
  // Its author cannot know when that buffer is free again.
  const bool is_detached = std::exchange(gemm.completion, Gemm::Completion::InOrder) != Gemm::Completion::InOrder;
  Block block = densified(gemm, dense, at);
  if (is_detached) block.emplace_back(at, ir::GemmWait{0});
  return block;
}

}  // namespace

void pad_gemms(CompilationUnit& unit, const Setup& setup) {
  for (const auto step : {densify, pad_gemm}) {
    unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
      return stmt.is<Gemm>() ? step(unit, stmt, site.threads, setup.target) : std::nullopt;
    });
  }
}

}  // namespace tileweave::nvidia
