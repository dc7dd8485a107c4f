#include "nvidia/lower/timeline.h"

#include <algorithm>
#include <utility>

#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/lower/context.h"
#include "nvidia/lower/waits.h"
#include "nvidia/ops/machine_ops.h"

namespace tileweave::lower {
namespace {

constexpr int kWarpgroup = 128;
/// A line that touches less than this share of the largest fragment takes about as long as its record would.
constexpr int kBriefShare = 8;
/// The special function units are that much slower than a multiply-add.
constexpr int kMathOperations = 8;

constexpr const char* kOpen = R"(template <unsigned kFirst, unsigned kBlocks, unsigned kBlockWords, unsigned kWords>
TW_INLINE void open_track(void* buffer, unsigned* cursor, int track) {
  cursor[0] = cursor[1] = 0;
  if (track < 0) return;
  const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  const unsigned stride = (gridDim.x * gridDim.y * gridDim.z - 1) / kBlocks + 1;
  if (block % stride != 0 || block / stride >= kBlocks) return;
  const unsigned start = (kFirst + block / stride) * kBlockWords + track * kWords;
  unsigned* header = (unsigned*)buffer + 2ull * start;
  unsigned long long time;
  unsigned clock, sm;
  asm volatile("mov.u64 %0, %%globaltimer; mov.u32 %1, %%clock; mov.u32 %2, %%smid;" : "=l"(time), "=r"(clock), "=r"(sm));
  *(unsigned long long*)header = time;
  header[4] = clock;
  header[6] = block;
  header[7] = sm;
  cursor[0] = start + 5;
  cursor[1] = start + kWords;
})";

constexpr const char* kBeginRun = R"(template <unsigned kSpan, int kLength>
TW_INLINE void begin_run(void* buffer, unsigned* cursor) {
  const bool has_room = cursor[0] + kLength <= cursor[1];
  cursor[0] += has_room ? kLength : 0;
  cursor[1] = has_room ? cursor[1] : 0;
  asm volatile("{ .reg .pred p; .reg .u32 now; mov.u32 now, %%clock; setp.ne.u32 p, %0, 0; "
               "@p st.global.v2.u32 [%1+%2], {now, %3}; }"
               :: "r"(cursor[1]), "l"((unsigned long long*)buffer + cursor[0]), "n"(-8 * kLength), "r"(kSpan + 1));
})";

constexpr const char* kContinueRun = R"(template <int kLeft>
TW_INLINE void continue_run(void* buffer, unsigned* cursor) {
  asm volatile("{ .reg .pred p; .reg .u32 now; mov.u32 now, %%clock; setp.ne.u32 p, %0, 0; @p st.global.u32 [%1+%2], now; }"
               :: "r"(cursor[1]), "l"((unsigned long long*)buffer + cursor[0]), "n"(-8 * kLeft));
})";

constexpr const char* kClose = R"(template <unsigned kBlockWords, unsigned kWords, unsigned kTag>
TW_INLINE void close_track(void* buffer, unsigned* cursor) {
  if (cursor[0] == 0) return;
  const unsigned last = cursor[0] - 1, start = last - last % kBlockWords % kWords;
  unsigned* header = (unsigned*)buffer + 2ull * start;
  unsigned long long time;
  unsigned clock;
  asm volatile("mov.u64 %0, %%globaltimer; mov.u32 %1, %%clock;" : "=l"(time), "=r"(clock));
  ((unsigned long long*)header)[1] = time;
  header[5] = clock;
  header[8] = (cursor[0] - start - 5) | (cursor[1] == 0 ? 1u << 31 : 0);
  header[9] = kTag + 1;
})";
static_assert(kTrackHeaderWords == 5);

bool waits(const Stmt& stmt) { return !awaited_by(stmt).empty(); }

int64_t operations_in(const Expr& expr) {
  if (expr->op == ir::Op::Load || expr->args.empty()) return 0;
  int64_t count = expr->op == ir::Op::Math ? kMathOperations : 1;
  for (const Expr& operand : expr->args) count += operations_in(operand);
  return count;
}

int64_t register_operations(const Stmt& stmt);

/// Half of those of both arms, if they are all arithmetic of the branch's own line, as a skipped mask is. Otherwise 0.
int64_t operations_of_branch(const ir::If& branch, const Location& at) {
  int64_t total = 0;
  for (const Block* arm : {&branch.then, &branch.otherwise}) {
    for (const Stmt& stmt : *arm) {
      const int64_t own = stmt.location() == at ? register_operations(stmt) : 0;
      if (own == 0) return 0;
      total += own;
    }
  }
  return total / 2;
}

/// About how many operations each thread runs for `stmt`; 0 unless it only computes on tiles in registers.
int64_t register_operations(const Stmt& stmt) {
  if (const auto* branch = stmt.as<ir::If>()) return operations_of_branch(*branch, stmt.location());
  const auto* loop = stmt.as<layout::DistributedLoop>();
  const auto is_in_registers = [](const ir::Access& access) {
    return access.region.buffer->scope == Scope::Fragment || access.region.buffer->scope == Scope::Local;
  };
  if (loop == nullptr || !std::ranges::all_of(effects_of(stmt).accesses, is_in_registers)) return 0;
  int64_t count = 0;
  ir::walk(loop->body, [&](const Stmt& inner) {
    if (const auto* store = inner.as<ir::Store>()) count += operations_in(store->value);
    if (const auto* let = inner.as<ir::Let>()) count += operations_in(let->value);
  });
  return std::max<int64_t>(count, 1) * loop->layout.registers();
}

/// A loop of one thread's own is a single span, since a record in each iteration would swamp its work.
bool has_spans_inside(const Stmt& stmt) {
  if (stmt.is<ir::If>()) return register_operations(stmt) == 0;
  if (stmt.is<layout::ThreadScope>() || stmt.is<ir::AssembleTile>() || stmt.is<ir::AsyncCopies>()) return true;
  return (stmt.is<ir::For>() || stmt.is<ir::While>()) && (has_collective(stmt) || contains(Block{stmt}, waits));
}

bool is_arithmetic(const Span& span) { return span.lines[0].operations > 0; }

void add_line(Span& span, const Span::Line& line) {
  if (span.lines.back().at == line.at) {
    span.lines.back().operations += line.operations;
  } else {
    span.lines.push_back(line);
  }
}

}  // namespace

TimelineRecorder::TimelineRecorder(const analysis::CompilationUnit& unit, TimelineRequest request, ir::Var buffer,
                                   int kernel)
    : unit_(unit),
      request_(request),
      buffer_(std::move(buffer)),
      kernel_(kernel),
      cursor_(ir::make_on_chip_buffer("track_cursor", kUInt32, Scope::Local, {2}, unit.kernel.at)),
      layout_{.at = unit.kernel.at, .waits_for_flags = contains(unit.kernel.body, &Stmt::is<ir::Wait>)} {
  for (const auto& [fragment, held] : unit.fragment_layouts)
    largest_fragment_ = std::max(largest_fragment_, held.registers());
  const auto split = std::ranges::find_if(unit.kernel.body, &Stmt::is<ir::Roles>);
  const ir::Roles* roles = split != unit.kernel.body.end() ? split->as<ir::Roles>() : nullptr;
  add_users_tracks(roles != nullptr ? roles->users : unit.kernel.body);
  std::map<std::string, int> seen;
  for (int role = 0; roles != nullptr && role < std::ssize(roles->added); ++role) {
    const std::string kind = contains(roles->added[role], &Stmt::is<ir::ChannelPublish>) ? "issuer" : "producer";
    const int number = ++seen[kind];
    layout_.tracks.push_back(
        {number == 1 ? kind : format("{} {}", kind, number), unit.threads().count + role * layout::kWarpSize});
  }
  if (track_words() <= kTrackHeaderWords) {
    throw CompileError(unit.kernel.at, "{} records a block are too few for this kernel, which needs at least {}",
                       request.block_words, std::ssize(layout_.tracks) * (kTrackHeaderWords + 1));
  }
}

/// One for each warpgroup, and for each branch on the thread index that has a loop of its own.
void TimelineRecorder::add_users_tracks(const Block& code) {
  std::vector<layout::ThreadRange> branches;
  ir::walk(code, [&](const Stmt& stmt) {
    const auto* scope = stmt.as<layout::ThreadScope>();
    if (scope == nullptr || scope->threads == unit_.threads()) return;
    if (contains(scope->body, [](const Stmt& inner) { return analysis::is_loop(inner) && has_spans_inside(inner); }))
      branches.push_back(scope->threads);
  });
  std::set<int> threads;
  for (int thread = 0; thread < unit_.threads().count; thread += kWarpgroup) threads.insert(thread);
  for (const layout::ThreadRange& branch : branches) threads.insert(branch.begin);
  for (const int thread : threads) {
    std::string role = unit_.producer_threads > 0 ? "consumers" : branches.empty() ? "all threads" : "other threads";
    // The innermost branch comes last.
    for (const layout::ThreadRange& branch : branches) {
      if (branch.begin <= thread && thread < branch.end())
        role = format("threads {}..{}", branch.begin, branch.end() - 1);
    }
    layout_.tracks.push_back({role, thread});
  }
  users_tracks_ = static_cast<int>(threads.size());
}

int TimelineRecorder::track_words() const { return request_.block_words / static_cast<int>(layout_.tracks.size()); }

Block TimelineRecorder::instrument(const Block& code, int role) {
  Expr track = role == 0 ? -1 : users_tracks_ + role - 1;
  for (int i = 0; role == 0 && i < users_tracks_; ++i)
    track = select(equals(unit_.thread, layout_.tracks[i].thread), i, track);
  Block result{invoke(unit_.kernel.at, "open_track", kOpen, {buffer_, address_of(cursor_, {0}), track},
                      {int64_t{kernel_} * request_.blocks, request_.blocks, request_.block_words, track_words()})};
  std::optional<Span> current;
  append(result, ir::rewrite(with_marks(code, current), [&](const Stmt& stmt) {
           return is_return(stmt) ? std::optional(Block{close(), stmt}) : std::nullopt;
         }));
  result.push_back(close());
  return result;
}

Block TimelineRecorder::with_marks(const Block& block, std::optional<Span>& current) {
  Block result;
  Run run;
  for (const Stmt& stmt : block) {
    if (has_spans_inside(stmt)) {
      const size_t before = layout_.spans.size();
      result.push_back(map_blocks(stmt, [&](const Block& nested) {
        std::optional<Span> inside = analysis::is_loop(stmt) ? std::nullopt : current;
        return with_marks(nested, inside);
      }));
      if (layout_.spans.size() != before) {
        current.reset();
        mark(std::exchange(run, {}), result);
      }
    } else {
      const Span span{{{stmt.location(), register_operations(stmt)}}, awaited_by(stmt)};
      if (current != span && (!span.waits_for.empty() || !is_brief(stmt))) {
        if (is_arithmetic(span) && !run.empty() && is_arithmetic(run.back().second)) {
          add_line(run.back().second, span.lines[0]);
        } else {
          run.emplace_back(result.size(), span);
        }
        current = span;
      }
      result.push_back(stmt);
    }
    if (effects_of(stmt).jumps) mark(std::exchange(run, {}), result);
  }
  mark(run, result);
  return result;
}

bool TimelineRecorder::is_brief(const Stmt& stmt) const {
  if (stmt.is<ir::ChannelRelease>() || stmt.is<nvidia::ProxyFence>() || stmt.is<layout::RequireUniform>()) return true;
  if (stmt.is<ir::For>() || stmt.is<ir::While>() || stmt.is<ir::ExternCall>() || stmt.is<ir::Transfer>() ||
      stmt.is<ir::Fence>()) {
    return false;
  }
  return std::ranges::none_of(effects_of(stmt).accesses, [&](const ir::Access& access) {
    const Buffer& buffer = access.region.buffer;
    const auto fragment = unit_.fragment_layouts.find(buffer);
    if (fragment != unit_.fragment_layouts.end())
      return has_collective(stmt) && fragment->second.registers() * kBriefShare >= largest_fragment_;
    return buffer->scope != Scope::Local;
  });
}

void TimelineRecorder::mark(const Run& run, Block& block) {
  const int64_t length = std::ssize(run);
  const std::vector<Expr> args{buffer_, address_of(cursor_, {0})};
  for (int64_t made = 0; const auto& [position, span] : run) {
    const Location& at = span.lines[0].at;
    const Stmt record = made == 0 ? invoke(at, "begin_run", kBeginRun, args, {std::ssize(layout_.spans), length})
                                  : invoke(at, "continue_run", kContinueRun, args, {length - made});
    block.insert(block.begin() + static_cast<int64_t>(position) + made++, record);
    layout_.spans.push_back(span);
  }
}

Stmt TimelineRecorder::close() const {
  return invoke(unit_.kernel.at, "close_track", kClose, {buffer_, address_of(cursor_, {0})},
                {request_.block_words, track_words(), request_.tag});
}

}  // namespace tileweave::lower
