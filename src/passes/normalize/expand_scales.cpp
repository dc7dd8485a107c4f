#include <algorithm>

#include "ir/annotations.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/scale_ops.h"
#include "ir/thread_ops.h"
#include "layout/distributed_ops.h"
#include "passes/normalize/serial_forms.h"
#include "passes/passes.h"

/// Each unit of whole warps gets a branch on the thread index, with buffers of its own. Threads need no branch.
namespace tileweave::passes {
namespace {

using layout::ThreadRange;

constexpr int kLastNamedBarrier = 15;
constexpr int kFirstSequence = 1 << 16;  // Beyond those that `check_uniformity` numbers.

class ScaleExpander {
 public:
  explicit ScaleExpander(ir::Kernel& kernel) : kernel_(kernel) {
    for (const Stmt& stmt : ir::extract<ir::DeclarePrivate>(kernel.body))
      widths_[stmt.as<ir::DeclarePrivate>()->buffer] = stmt.as<ir::DeclarePrivate>()->width;
    ir::walk(kernel.body, [&](const Stmt& stmt) {
      const auto* sync = stmt.as<ir::SyncThreads>();
      if (sync != nullptr && sync->id) taken_barriers_.insert(as_int(sync->id).value_or(0));
    });
  }

  Block run() && {
    find_common_fragments(kernel_.body, 0);
    return expand(moved(
                      kernel_.body, [&](const Buffer& storage) { return common_.contains(storage); }, 0, -1),
                  0);
  }

 private:
  int width_of(const Buffer& storage) const { return widths_.contains(storage) ? widths_.at(storage) : 0; }

  /// Those that smaller units than their owner use, each in its own way.
  void find_common_fragments(const Block& block, int width) {
    for (const Stmt& stmt : block) {
      for (const Buffer& buffer : ir::buffers_of({without_blocks(stmt)})) {
        if (buffer->scope == Scope::Fragment && width_of(storage_of(buffer)) != width)
          common_.insert(storage_of(buffer));
      }
      const int inner = stmt.is<ir::Scale>() ? stmt.as<ir::Scale>()->units.width : width;
      for_each_block(stmt, [&](const Block& nested) { find_common_fragments(nested, inner); });
    }
  }

  /// Gives the `chosen` buffers and their views the copies of the unit of `width` threads at `first`. A width of 0
  /// moves them to shared memory, and one of 1 to local memory.
  Block moved(const Block& block, const std::function<bool(const Buffer&)>& chosen, int width, int first) {
    std::map<Buffer, Buffer>& copies = copies_[{width, first}];
    const std::function<Buffer(const Buffer&)> copy_of = [&](const Buffer& buffer) {
      if (copies.contains(buffer)) return copies.at(buffer);
      ir::BufferNode node = *buffer;
      node.serial = ir::next_serial();
      if (node.view_of) node.view_of = copy_of(node.view_of);
      if (width <= 1) node.scope = width == 0 ? Scope::Shared : Scope::Local;
      node.internal = node.internal || width <= 1;
      const Buffer copy = make_buffer(std::move(node));
      if (width == 0 && widths_.contains(buffer)) widths_[copy] = widths_[buffer];
      return copies[buffer] = copy;
    };
    for (const Buffer& buffer : ir::buffers_of(block)) {
      if (chosen(storage_of(buffer))) copy_of(buffer);
    }
    return replace_buffers(block, copies);
  }

  /// `first` is the first thread of the unit, or block, that runs `block`.
  Block expand(const Block& block, int first) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const auto* scale = stmt.as<ir::Scale>()) {
        append(result, expand_scale(*scale, stmt.location(), first));
      } else {
        result.push_back(ir::map_blocks(stmt, [&](const Block& nested) { return expand(nested, first); }));
      }
    }
    return result;
  }

  Block expand_scale(const ir::Scale& scale, const Location& at, int first) {
    const auto [width, count, offset, span] = scale.units;
    const ThreadRange group{first + offset, width * count};
    const auto is_own = [&, own = width](const Buffer& storage) { return width_of(storage) == own; };
    int meetings = 0;
    const Block body = with_meetings(scale.body, group, width == 1, false, meetings);
    if (width == 1) return for_one_thread(moved(body, is_own, 1, 0));
    Block chain;
    for (int unit = count - 1; unit >= 0; --unit) {
      const int start = group.begin + unit * width;
      const auto numbered = [&](const Expr& part) { return equal(part, scale.unit) ? Expr(unit) : part; };
      const Block own = expand(moved(transform(with_fresh_bindings(body), numbered), is_own, width, start), start);
      chain = unit == count - 1 ? own : Block{{at, ir::If{kernel_.flat_thread_index() < start + width, own, chain}}};
    }
    return chain;
  }

  /// Where control flow decides which barrier a unit is at, the simulator checks that all are at the same one.
  Block with_meetings(const Block& block, ThreadRange group, bool are_threads, bool is_nested, int& meetings) {
    Block result;
    for (const Stmt& stmt : block) {
      const Location& at = stmt.location();
      if (stmt.is<ir::Collective>() && are_threads) {
        result.emplace_back(at, ir::RangeBarrier{});
      } else if (stmt.is<ir::Collective>()) {
        const int barrier = barrier_for(group, at);
        if (is_nested) result.emplace_back(at, layout::RequireUniform{kFirstSequence + barrier, group, ++meetings});
        result.emplace_back(at, barrier == 0
                                    ? ir::SyncThreads{.is_matched = true}
                                    : ir::SyncThreads{.id = barrier, .count = group.count, .is_matched = true});
      } else {
        const auto inside = [&](const Block& nested) {
          return with_meetings(nested, group, are_threads, true, meetings);
        };
        result.push_back(stmt.is<ir::Scale>() ? stmt : ir::map_blocks(stmt, inside));
      }
    }
    return result;
  }

  int barrier_for(ThreadRange group, const Location& at) {
    if (group.count == kernel_.thread_count()) return 0;
    if (barriers_.contains(group)) return barriers_.at(group);
    for (int barrier = kLastNamedBarrier; barrier > 0; --barrier) {
      if (taken_barriers_.insert(barrier).second) return barriers_[group] = barrier;
    }
    throw CompileError(at, "the kernel uses all {} named barriers, and this collective needs one", kLastNamedBarrier);
  }

  ir::Kernel& kernel_;
  std::map<Buffer, int> widths_;
  std::set<Buffer> common_;
  std::map<std::pair<int, int>, std::map<Buffer, Buffer>> copies_;
  std::set<int64_t> taken_barriers_;
  std::map<ThreadRange, int> barriers_;
};

}  // namespace

void expand_scales(CompilationUnit& unit, const Setup& /*setup*/) {
  if (contains(unit.kernel.body, &Stmt::is<ir::Scale>)) unit.kernel.body = ScaleExpander(unit.kernel).run();
}

}  // namespace tileweave::passes
