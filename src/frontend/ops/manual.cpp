#include "frontend/ops/manual.h"

#include <algorithm>
#include <bit>

#include "frontend/ops/clusters.h"
#include "frontend/ops/copy.h"
#include "frontend/ops/threads.h"
#include "frontend/ops/tiles.h"
#include "ir/scalar.h"
#include "support/math.h"

namespace tileweave::frontend {
namespace {

constexpr int kMostInPhase = (1 << 20) - 1;  // Arrivals, and bytes.
constexpr int kMostPendingGemms = 7;
constexpr int kMostPendingCopies = 63;

void check_pending(const Builder& b, int pending, int most) {
  if (pending < 0 || pending > most) throw b.error("a wait may leave 0 to {} groups under way, not {}", most, pending);
}

void check_registers(const Builder& b, int registers) {
  if (registers >= 24 && registers <= 256 && registers % 8 == 0) return;
  throw b.error("a thread's registers are a multiple of 8 from 24 to 256, not {}", registers);
}

void check_not_empty(const Builder& b, const Region& tile) {
  if (std::ranges::none_of(tile.extents, [](const Expr& size) { return is_int(size, 0); })) return;
  throw b.error("TMA cannot copy `{}`, which has no elements", tile);
}

Region run_at(const Builder& b, const Expr& address, int elements) {
  if (address->op != Op::AddressOf || address->args.empty()) {
    throw b.error("T.ptx_cp_async needs the address of an element, not `{}`", address)
        .help("write T.access_ptr(...) in the call itself");
  }
  Region run = Region::element(address->buffer, address->args);
  run.extents.back() = elements;
  return run;
}

/// For a run that is shorter than any that cp.async takes.
void copy_run_at_once(Builder& b, const AsyncRunCopy& op, int elements) {
  const DType type = op.dst.buffer->dtype;
  const auto element = [](const Region& run, int number) {
    std::vector<Expr> indices = run.origin;
    indices.back() = indices.back() + number;
    return indices;
  };
  for (int i = 0; i < elements; ++i) {
    const Expr value = reinterpret(type, load(op.src.buffer, element(op.src, i)));
    b.emit(Store{op.dst.buffer, element(op.dst, i), select(op.wanted, value, scalar::convert(type, 0))});
  }
}

}  // namespace

void check_direction(const Builder& b, const Buffer& from, const Buffer& to, std::string_view operation) {
  if (from->scope == Scope::Global && to->scope == Scope::Shared) return;
  throw b.error("{} copies from global to shared memory, but `{}` is {} and `{}` is {}", operation, from->name,
                from->scope, to->name, to->scope);
}

Buffer allocate_mbarriers(Builder& b, const std::vector<int>& arrivals, std::string name) {
  b.current_kernel("T.alloc_barrier");
  if (arrivals.empty()) throw b.error("T.alloc_barrier needs at least one count of arrivals");
  for (const int count : arrivals) {
    if (count < 1 || count > kMostInPhase)
      throw b.error("a barrier counts 1 to {} arrivals, not {}", kMostInPhase, count);
  }
  Buffer barriers = b.allocate(Scope::Shared, {static_cast<int>(arrivals.size())}, kUInt64, std::move(name));
  b.emit(MbarrierInit{barriers, arrivals});
  return barriers;
}

Region one_mbarrier(const Builder& b, const Operand& barrier) {
  const Buffer& buffer = barrier.buffer();
  if (buffer->scope != Scope::Shared || buffer->dtype != kUInt64)
    throw b.error("`{}` is not a barrier", buffer->name).help("make it with T.alloc_barrier");
  return Region::element(buffer, barrier.region.origin);
}

void use_mbarrier(Builder& b, MbarrierOp::Kind kind, const Operand& barrier, const Expr& operand, const Expr& block) {
  MbarrierOp op{.kind = kind, .barrier = one_mbarrier(b, barrier)};
  if (kind == MbarrierOp::Kind::Wait) {
    const Expr parity = operand->type.is_bool() ? operand : scalar::index(operand, "a parity");
    op.operand = binary(Op::BitAnd, cast(kInt32, parity), 1);
  } else if (operand) {
    const Expr bytes = scalar::index(operand, "a number of bytes");
    if (const int64_t known = as_int(bytes).value_or(0); known < 0 || known > kMostInPhase)
      throw b.error("a barrier can expect 0 to {} bytes, not {}", kMostInPhase, known);
    op.operand = cast(kInt32, bytes);
  }
  if (block) op.block = peer_rank(b, block, "an arrival on another block's barrier");
  b.emit(std::move(op));
}

void start_tma_load(Builder& b, const TmaCopy& load) {
  const std::vector<Expr>& extents = load.dst.extents;
  if (!std::all_of(extents.begin(), extents.end(), as_int))
    throw b.error("TMA cannot copy to `{}`: the tile must have a constant shape", load.dst);
  check_not_empty(b, load.dst);
  const Expr bytes = load.dst.buffer->dtype.packed().bytes(product(constants_of(extents)));
  use_mbarrier(b, MbarrierOp::Kind::Expect, {Operand::Form::Element, load.barrier}, bytes);

  const TmaCopy own{load.src, load.dst, load.barrier};
  const auto mask = static_cast<unsigned>(load.cluster_mask);
  if (mask != 0) check_cluster_mask(b, load.cluster_mask);
  if (std::popcount(mask) < 2) return b.emit(own);
  b.branch(equals(block_rank_in_cluster(b), std::countr_zero(mask)), [&] { b.emit(load); });
  b.branch(logical_not(is_in_mask(b, load.cluster_mask)), [&] { b.emit(own); });
}

void tma_copy(Builder& b, const Operand& src, const Operand& dst, const TmaOptions& options) {
  b.current_kernel("T.tma_copy");
  const auto [from, to] = pair_up(b, src, dst, "T.tma_copy");
  const bool stores = from.buffer->scope == Scope::Shared && to.buffer->scope == Scope::Global;
  if (!stores) check_direction(b, from.buffer, to.buffer, "unless it stores a shared tile, T.tma_copy");
  if (stores && (options.barrier || options.cluster_mask != 0))
    throw b.error("a TMA store takes no barrier and no cluster_mask").help("T.tma_store_wait waits for it");
  if (!stores && !options.barrier) throw b.error("a TMA load needs a barrier").help("T.copy needs none");
  if (stores && !std::all_of(to.extents.begin(), to.extents.end(), as_int)) {
    throw b.error("TMA cannot stop at the end of `{}`, which is known only at run time", dst.region)
        .help("use T.copy, or give just the corner of a whole tile");
  }
  if (stores) check_not_empty(b, from);
  if (stores && from.buffer->dtype.is_unpacked())
    throw b.error("TMA cannot store the unpacked `{}`", from.buffer->name);
  const int group = options.leader_scope_threads;
  if (group < 0 || group % kLanesPerWarp != 0)
    throw b.error("leader_scope_threads must be a positive multiple of {}, not {}", kLanesPerWarp, group);

  b.begin_aside();
  stores ? b.emit(TmaCopy{from, to})
         : start_tma_load(b, {from, to, one_mbarrier(b, *options.barrier), options.cluster_mask});
  if (!stores && options.arrives) use_mbarrier(b, MbarrierOp::Kind::Arrive, *options.barrier);
  Block work = b.end_aside();
  group == 0 ? b.emit(OneThread{std::move(work)}) : b.emit(If{is_elected(b, group), std::move(work), {}});
}

void async_copy(Builder& b, const Operand& src, const Operand& dst, int vector_width) {
  check_direction(b, src.buffer(), dst.buffer(), "T.async_copy");
  b.begin_aside();
  copy(b, src, dst, {.allow_tma = false, .vector_width = vector_width});
  b.emit(AsyncTileCopy{b.end_aside()});
  use_copy_groups(b, CopyGroupOp::Kind::CommitLoads);
}

void async_copy_run(Builder& b, const Expr& dst, const Expr& src, int elements, const Expr& wanted) {
  const AsyncRunCopy op{run_at(b, src, elements), run_at(b, dst, elements), scalar::condition(wanted)};
  check_direction(b, op.src.buffer, op.dst.buffer, "T.ptx_cp_async");
  const DType type = op.dst.buffer->dtype;
  if (op.src.buffer->dtype.bits() != type.bits())
    throw b.error("T.ptx_cp_async cannot convert from {} to {}", op.src.buffer->dtype, type);
  const int64_t bits = int64_t{elements} * type.bits();
  if (bits > 0 && bits < 32) return copy_run_at_once(b, op, elements);
  if (bits != 32 && bits != 64 && bits != 128)
    throw b.error("T.ptx_cp_async copies 4, 8 or 16 bytes, not {} elements of {}", elements, type);
  b.emit(op);
}

void use_copy_groups(Builder& b, CopyGroupOp::Kind kind, int pending) {
  check_pending(b, pending, kMostPendingCopies);
  b.emit(CopyGroupOp{kind, pending});
}

void wait_for_gemms(Builder& b, int pending) {
  check_pending(b, pending, kMostPendingGemms);
  b.emit(GemmWait{pending});
}

void order_wgmmas(Builder& b, WarpgroupOp::Kind kind, int pending) {
  if (b.in_parallel())
    throw b.error("whole warp groups order their wgmmas together, so this cannot be inside T.Parallel");
  if (kind == WarpgroupOp::Kind::Wait) wait_for_gemms(b, pending);
  b.emit(WarpgroupOp{kind, pending});
}

void request_registers(Builder& b, int registers, bool grows) {
  check_registers(b, registers);
  b.emit(RegisterRequest{registers, grows});
}

void hint_registers(Builder& b, int registers, bool for_producer) {
  check_registers(b, registers);
  RegisterHints& hints = b.hints().register_hints;
  (for_producer ? hints.producer : hints.consumer) = registers;
}

}  // namespace tileweave::frontend
