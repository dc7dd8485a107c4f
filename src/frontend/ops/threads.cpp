#include "frontend/ops/threads.h"

#include <algorithm>
#include <optional>

#include "ir/scalar.h"
#include "support/math.h"

namespace tileweave::frontend {
namespace {

constexpr int kHardwareBarriers = 16;

using Fold = std::function<Expr(const Expr&, const Expr&)>;

Expr as_int32(const Expr& value, std::string_view role) { return cast(kInt32, scalar::index(value, role)); }

Expr as_mask(const Expr& mask) { return cast(kUInt32, scalar::index(mask, "a lane mask")); }

Expr as_vote(const Builder& b, const Expr& predicate) {
  if (predicate->type.lanes == 1) return scalar::condition(predicate);
  throw b.error("a vote takes one condition, but `{}` is {}", predicate, predicate->type);
}

/// A uint32 or uint64 that is equal in two lanes exactly if the bits of `value` are.
Expr as_word(const Builder& b, const Expr& value) {
  const DType type = value->type;
  if (type.lanes == 1 && type.bits() < 32 && !type.is_float()) return cast(kUInt32, value);
  const std::optional<DType> word = parse_dtype(format("uint{}", type.bits()));
  if (!word) throw b.error("a match compares 8, 16, 32 or 64 bits, but `{}` is {}", value, type);
  return cast(type.bits() == 64 ? kUInt64 : kUInt32, reinterpret(*word, value));
}

/// Folds over the `count` lanes that are `stride` apart; both are powers of two.
Expr butterfly(Builder& b, const Expr& value, int count, int stride, const Fold& fold) {
  Expr total = b.let("", value);
  for (int distance = count / 2 * stride; distance >= stride; distance /= 2) {
    const Expr other = shuffle(b, WarpExchange::Kind::ShuffleXor, total, distance, kLanesPerWarp, -1);
    total = b.let("", scalar::convert(value->type, fold(total, other)));
  }
  return total;
}

/// The same over a whole warp, where the block's last has fewer than 32 lanes. Before the step of each `distance`, the
/// lanes that are equal modulo twice that hold the same total, so the lowest of them answers, if there is one.
Expr ragged_butterfly(Builder& b, const Expr& value, int threads, const Fold& fold) {
  const Expr thread = b.flat_thread_index();
  Expr total = b.let("", value);
  for (int distance = kLanesPerWarp / 2; distance >= 1; distance /= 2) {
    const Expr partner = b.let("partner", (thread ^ distance) % (2 * distance));
    const Expr other = shuffle(b, WarpExchange::Kind::ShuffleIndex, total, partner, kLanesPerWarp, -1);
    const Expr exists = thread / kLanesPerWarp * kLanesPerWarp + partner < threads;
    total = b.let("", select(exists, scalar::convert(value->type, fold(total, other)), total));
  }
  return total;
}

}  // namespace

void begin_warp_groups(Builder& b, std::vector<int> groups) {
  const int threads = b.current_kernel("T.ws").thread_count();
  if (groups.empty()) throw b.error("T.ws needs at least one warp group");
  if (groups == std::vector{-1}) return b.begin_if(bool_constant(true));
  std::sort(groups.begin(), groups.end());
  if (groups.front() < 0 || groups.back() >= ceil_div(threads, kThreadsPerWarpGroup)) {
    throw b.error("a block of {} threads has no warp group {}", threads,
                  groups.front() < 0 ? groups[0] : groups.back());
  }
  const Expr thread = b.flat_thread_index();
  Expr chosen = bool_constant(false);
  for (size_t first = 0, last = 0; first < groups.size(); first = ++last) {
    while (last + 1 < groups.size() && groups[last + 1] <= groups[last] + 1) ++last;
    chosen = logical_or(chosen, logical_and(thread >= groups[first] * kThreadsPerWarpGroup,
                                            thread < (groups[last] + 1) * kThreadsPerWarpGroup));
  }
  b.begin_if(chosen);
}

Expr begin_hardware_loop(Builder& b, bool of_threads, int axis, const Expr& extent) {
  if (!b.in_kernel()) b.begin_shapeless_kernel();
  const Kernel& kernel = b.current_kernel("T.thread_binding");
  TW_INVARIANT(axis >= 0 && axis < 3);
  const Expr wanted = scalar::index(extent, "the extent of a thread binding");
  b.offer_extent(of_threads, axis, wanted);
  const Expr available = of_threads ? Expr(kernel.threads[axis]) : kernel.grid[axis];
  if (as_int(available) && as_int(wanted) > available->int_value) {
    throw b.error("this binding needs {} {} along {}, but the kernel has {}", wanted, of_threads ? "threads" : "blocks",
                  std::string(1, "xyz"[axis]), available);
  }
  Expr index = of_threads ? kernel.thread_index[axis] : kernel.block_index[axis];
  b.begin_if(equal(wanted, available) ? bool_constant(true) : index < wanted);
  return index;
}

Expr is_elected(Builder& b, const Expr& group) {
  const Expr size = as_int32(group, "the size of a group");
  const Expr thread = b.flat_thread_index();
  const bool is_block = is_int(size, 0) || as_int(size) >= b.current_kernel("T.shuffle_elect").thread_count();
  return equals(is_block ? thread : thread % size, 0);
}

void sync_threads(Builder& b, const Expr& id, const Expr& count, bool arrive_only) {
  const int threads = b.current_kernel("a barrier").thread_count();
  SyncThreads op{.arrive_only = arrive_only};
  if (id) op.id = as_int32(id, "a barrier id");
  if (count) op.count = as_int32(count, "a thread count");
  if (count && !id) throw b.error("a barrier for some of the threads needs a barrier_id");
  if (const auto number = id ? as_int(op.id) : std::nullopt; number && (*number < 0 || *number >= kHardwareBarriers)) {
    throw b.error("barrier ids run from 0 to {}, so there is no barrier {}", kHardwareBarriers - 1, *number);
  }
  const int64_t most = round_up(threads, kLanesPerWarp);
  if (const auto n = count ? as_int(op.count) : std::nullopt; n && (*n <= 0 || *n % kLanesPerWarp != 0 || *n > most)) {
    throw b.error("a barrier counts whole warps of the block's {} threads, so it cannot count {}", threads, *n);
  }
  b.emit(std::move(op));
}

Expr count_in_block(Builder& b, const Expr& predicate) {
  if (b.in_parallel())
    throw b.error("a vote of the block needs all threads together, so it cannot be inside T.Parallel");
  const Var votes = b.fresh(kInt32, "votes");
  b.emit(SyncThreads{.vote = as_vote(b, predicate), .votes = votes});
  return votes;
}

void sync_warp(Builder& b, const Expr& mask) { b.emit(WarpExchange{.mask = as_mask(mask)}); }

Expr shuffle(Builder& b, WarpExchange::Kind kind, const Expr& value, const Expr& lane, const Expr& width,
             const Expr& mask) {
  const Expr span = as_int32(width, "the width of a shuffle");
  if (as_int(span) && (!is_power_of_two(span->int_value) || span->int_value > kLanesPerWarp)) {
    throw b.error("the width of a shuffle is a power of two up to {}, not {}", kLanesPerWarp, span);
  }
  const Var result = b.fresh(value->type, "shuffled");
  b.emit(WarpExchange{kind, as_mask(mask), value, as_int32(lane, "a lane"), span, result});
  return result;
}

Expr vote(Builder& b, WarpExchange::Kind kind, const Expr& predicate, const Expr& mask) {
  const bool is_ballot = kind == WarpExchange::Kind::Ballot;
  const Var result = b.fresh(is_ballot ? kUInt32 : kBool, "vote");
  b.emit(WarpExchange{.kind = kind, .mask = as_mask(mask), .value = as_vote(b, predicate), .result = result});
  return is_ballot ? cast(kUInt64, result) : Expr(result);
}

Expr match(Builder& b, WarpExchange::Kind kind, const Expr& value, const Expr& mask) {
  const Var result = b.fresh(kUInt32, "matching");
  b.emit(WarpExchange{.kind = kind, .mask = as_mask(mask), .value = as_word(b, value), .result = result});
  return result;
}

Expr active_mask(Builder& b) {
  const Var result = b.fresh(kUInt32, "active");
  b.emit(WarpExchange{.kind = WarpExchange::Kind::ActiveMask, .mask = as_mask(-1), .result = result});
  return cast(kUInt64, result);
}

Expr warp_reduce(Builder& b, Combiner combiner, const Expr& value) {
  verify_combiner(combiner, value->type, "a warp reduction", b.location());
  const Fold fold = [=](const Expr& x, const Expr& y) { return combine(combiner, x, y); };
  const int threads = b.current_kernel("a warp reduction").thread_count();
  if (threads % kLanesPerWarp != 0) return ragged_butterfly(b, value, threads, fold);
  const std::optional<WarpExchange::Kind> kind = WarpExchange::fold_for(combiner, value->type);
  if (!kind) return butterfly(b, value, kLanesPerWarp, 1, fold);
  const Var folded = b.fresh(value->type, "folded");
  b.emit(WarpExchange{.kind = *kind, .mask = as_mask(-1), .value = value, .result = folded});
  return folded;
}

Expr all_reduce(Builder& b, const Expr& value, const Expr& axis, const Fold& fold) {
  const Kernel& kernel = b.current_kernel("T.tvm_thread_allreduce");
  const auto* const found = std::ranges::find(kernel.thread_index, axis->var);
  if (found == kernel.thread_index.end()) throw b.error("an all-reduce runs along a thread index, not `{}`", axis);
  const auto dim = static_cast<size_t>(found - kernel.thread_index.begin());
  const int count = kernel.threads[dim];
  int stride = 1;
  for (size_t lower = 0; lower < dim; ++lower) stride *= kernel.threads[lower];

  // Shuffles fold what lies within a warp, and shared memory the rest.
  int in_warp = 1;
  if (is_power_of_two(stride)) {
    while (count % (in_warp * 2) == 0 && in_warp * 2 * stride <= kLanesPerWarp) in_warp *= 2;
  }
  Expr partial = butterfly(b, value, in_warp, stride, fold);
  if (in_warp == count) return partial;

  const Buffer partials =
      make_on_chip_buffer("partials", value->type, Scope::Shared, {kernel.thread_count()}, b.location());
  const Expr first = b.flat_thread_index() - axis * stride;
  b.emit(Store{partials, {b.flat_thread_index()}, partial});
  const Buffer total = b.variable(value->type, load(partials, {first}), "total");
  b.loop(count / in_warp - 1, {}, [&](const Expr& i) {
    const Expr next = load(partials, {first + (i + 1) * (in_warp * stride)});
    b.emit(Store{total, {}, scalar::convert(value->type, fold(load(total, {}), next))});
  });
  return b.let("", load(total, {}));
}

}  // namespace tileweave::frontend
