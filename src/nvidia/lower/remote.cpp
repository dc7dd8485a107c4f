#include "nvidia/lower/remote.h"

#include <cstddef>

#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "nvidia/lower/context.h"
#include "nvidia/lower/multimem.h"
#include "nvidia/lower/table_reads.h"

namespace tileweave::lower {
namespace {

using Relation = ir::Wait::Relation;

constexpr const char* kTransfer =
    R"(// Returns how many bytes it has covered. All loads of a batch start before its first store.
template <class Word, int kThreads, int kBatch>
TW_INLINE long long move_words(void* to, const void* from, long long bytes, int thread) {
  const long long words = (unsigned long long)bytes / sizeof(Word);
  long long i = thread;
#pragma unroll 1
  for (; i + (kBatch - 1) * kThreads < words; i += kBatch * kThreads) {
    Word batch[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) batch[j] = ((const Word*)from)[i + j * kThreads];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) ((Word*)to)[i + j * kThreads] = batch[j];
  }
#pragma unroll 1
  for (; kBatch > 1 && i < words; i += kThreads) ((Word*)to)[i] = ((const Word*)from)[i];
  return words * sizeof(Word);
}

template <int kThreads, int kBatch>
TW_INLINE void transfer(void* to, const void* from, long long bytes, int thread) {
  if (bytes <= 0) return;
  const unsigned low = (unsigned)(unsigned long long)to | (unsigned)(unsigned long long)from;
  const long long done = low % 16 == 0  ? move_words<::uint4, kThreads, kBatch>(to, from, bytes, thread)
                         : low % 8 == 0 ? move_words<unsigned long long, kThreads, 1>(to, from, bytes, thread)
                         : low % 4 == 0 ? move_words<unsigned, kThreads, 1>(to, from, bytes, thread)
                         : low % 2 == 0 ? move_words<unsigned short, kThreads, 1>(to, from, bytes, thread)
                                        : 0;
  move_words<unsigned char, kThreads, 1>((char*)to + done, (const char*)from + done, bytes - done, thread);
})";

enum Verdict : uint8_t { kGoOn, kAbandoned, kTimedOut };

constexpr const char* kCheckWait =
    R"(// 0: go on waiting. 1: the host has given up. 2: the time has run out, and this thread is to report that.
TW_INLINE int check_wait(long long* table, unsigned long long* start, long long awaited, long long seen) {{
  const long long timeout = table ? table[{}] : {}ll;
  if (timeout == 0) return 0;
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  if (*start == 0) *start = now;
  volatile long long* record = table ? (long long*)table[{}] : nullptr;
  if (record && record[0]) return 1;
  if ((long long)(now - *start) < timeout) return 0;
  if (!record) return 2;
  if (atomicExch((unsigned long long*)table + {}, 1ull)) return 0;
  record[2] = awaited;
  record[3] = seen;
  record[1] = 1;
  __threadfence_system();
  return 2;
}})";
static_assert(offsetof(rank_table::WaitRecord, timed_out) == 8 && offsetof(rank_table::WaitRecord, seen) == 24);

/// Reading the clock and the host's record would slow a short wait, so it happens once in this many looks.
constexpr int kLooksPerCheck = 1024;

Expr holds(Relation relation, const Expr& seen, const Expr& expected) {
  switch (relation) {
    case Relation::Equal: return equals(seen, expected);
    case Relation::NotEqual: return logical_not(equals(seen, expected));
    case Relation::GreaterEqual: return seen >= expected;
    case Relation::LessEqual: return seen <= expected;
    case Relation::Greater: return seen > expected;
    case Relation::Less: return seen < expected;
    case Relation::SignDiffers: break;
  }
  return reinterpret(kInt32, seen ^ expected) < 0;
}

std::string timeout_message(const ir::Wait& wait) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"equal", "differ from", "be at least", "be at most", "exceed", "be less than"});
  const Buffer& flag = storage_of(wait.buffer);
  if (wait.relation == Relation::SignDiffers) return "timed out waiting for the other blocks of the grid";
  if (ir::is_rank_table(flag)) return "timed out waiting for the other ranks at a barrier";
  return format("timed out waiting for `{}` to {} the awaited value", flag->name,
                kWords.at(static_cast<size_t>(wait.relation)));
}

Block lower_wait(const ir::Wait& wait, const Location& at) {
  const DType type = wait.buffer->dtype;
  const auto variable = [&](const char* name, DType dtype) {
    return ir::make_on_chip_buffer(name, dtype, Scope::Local, {1}, at);
  };
  const Buffer latest = variable("flag", type);
  const Buffer looks = variable("looks", kUInt32);
  const Buffer start = variable("wait_start", kUInt64);
  const ir::Var seen = ir::make_var("now", type);
  const ir::Var verdict = ir::make_var("verdict");
  const Block leave{{at, ir::Jump{ir::Jump::Kind::Break}}};

  const std::string definition = format(kCheckWait, rank_table::kTimeout, rank_table::kDefaultTimeout,
                                        rank_table::kWaitRecord, rank_table::kExpired);
  const Block check{invoke(at, "check_wait", definition,
                           {address_of(ir::rank_table_of(wait.family), {0}), address_of(start, {0}),
                            cast(kInt64, wait.expected), cast(kInt64, seen)},
                           {}, verdict),
                    {at, ir::Assert{Expr(verdict) < int{kTimedOut}, timeout_message(wait)}},
                    {at, ir::If{equals(verdict, int{kAbandoned}), leave}}};
  const Block look{
      {at, ir::Atomic{ir::Atomic::Kind::Load, wait.buffer, wait.indices, {}, seen, wait.order, wait.scope}},
      {at, ir::Store{latest, {0}, seen}},
      {at, ir::If{holds(wait.relation, seen, wait.expected), leave}},
      {at, ir::Store{looks, {0}, load(looks, {0}) + 1}},
      {at, ir::If{equals(load(looks, {0}) % kLooksPerCheck, 0), check}}};
  Block result{{at, ir::Store{latest, {0}, ir::int_constant(type, 0)}},
               {at, ir::Store{looks, {0}, ir::int_constant(kUInt32, 0)}},
               {at, ir::Store{start, {0}, ir::int_constant(kUInt64, 0)}},
               {at, ir::While{ir::bool_constant(true), look}}};
  if (wait.result) result.emplace_back(at, ir::Let{wait.result, load(latest, {0})});
  return result;
}

Stmt lower_fence(const ir::Fence& fence, const Location& at) {
  const std::string name = "fence_" + to_text(fence.scope);
  return invoke(
      at, name,
      format(R"(TW_INLINE void {}() {{ asm volatile("fence.acq_rel.{};" ::: "memory"); }})", name, fence.scope));
}

}  // namespace

Block lower_remote_ops(const Block& block) {
  return ir::rewrite(hoist_table_reads(block), [](const Stmt& stmt) -> std::optional<Block> {
    const Location& at = stmt.location();
    if (const auto* wait = stmt.as<ir::Wait>()) return lower_wait(*wait, at);
    if (const auto* fence = stmt.as<ir::Fence>()) return Block{lower_fence(*fence, at)};
    if (const auto* access = stmt.as<ir::MultimemAccess>()) return lower_multimem(*access, at);
    const auto* transfer = stmt.as<ir::Transfer>();
    if (transfer == nullptr) return std::nullopt;
    return Block{invoke(at, "transfer", kTransfer, {transfer->to, transfer->from, transfer->bytes, transfer->thread},
                        {transfer->threads, transfer->unroll})};
  });
}

}  // namespace tileweave::lower
