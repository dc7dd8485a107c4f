#include <algorithm>
#include <bit>
#include <functional>
#include <tuple>

#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/tensor_memory_ops.h"
#include "ir/visit.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

class CellAllocator {
 public:
  CellAllocator(CompilationUnit& unit, const std::vector<ir::ChannelRef>& channels)
      : unit_(unit),
        at_(unit.kernel.at),
        slot_(ir::make_on_chip_buffer("tensor_memory_address", kInt32, Scope::Shared, {1}, at_)) {
    int used = 0;
    for (const auto& [token, columns] : columns_of_tokens(unit.kernel.body)) {
      const auto channel = std::ranges::find(channels, std::vector{token}, &ir::Channel::buffers);
      const int slots = channel != channels.end() ? (*channel)->slots : 1;
      offsets_[token] = slots > 1 ? load((*channel)->slot, {}) * columns + used : Expr(used);
      used += slots * columns;
    }
    columns_ = static_cast<int>(std::bit_ceil<unsigned>(used));
    paired_ = std::ranges::any_of(channels, &ir::Channel::paired);
  }

  /// `meetings` make the allocation known to the issuers of a block that has no partner.
  Block for_users(const Block& code, const Block& meetings) {
    const ir::Var base = ir::make_var("tensor_memory");
    const Stmt barrier = paired_ ? Stmt(at_, ir::ClusterBarrier{}) : Stmt(at_, ir::RangeBarrier{});
    Block body = with_addresses(code, base);
    Block opening;
    if (paired_) opening.push_back(barrier);
    append(opening,
           {{at_, ir::TensorMemoryAllocation{slot_, {}, columns_, paired_}}, {at_, ir::TensorMemoryFence{false}}});
    opening.push_back(barrier);
    append(opening, meetings);
    opening.emplace_back(at_, ir::Let{base, load(slot_, {0})});
    body.insert(start_of_work(body), opening.begin(), opening.end());
    body.insert(body.begin(), setup_.begin(), setup_.end());
    append(body, {barrier, {at_, ir::TensorMemoryAllocation{slot_, base, columns_, paired_}}});
    return body;
  }

  Block for_issuer(const Block& code, Block meeting) {
    const ir::Var base = ir::make_var("tensor_memory");
    meeting.emplace_back(at_, ir::Let{base, load(slot_, {0})});
    append(meeting, with_addresses(code, base));
    return paired_ ? Block{{at_, ir::If{equals(Expr(unit_.hardware_block[0]) % 2, 0), meeting}}} : meeting;
  }

 private:
  /// After the cluster's opening barriers, which the issuer joins before all else.
  static Block::iterator start_of_work(Block& body) {
    const auto is_work = [](const Stmt& stmt) {
      return stmt.is<ir::ChannelAcquire>() || stmt.is<CellStore>() || stmt.is<CellGemm>();
    };
    const auto work = std::ranges::find_if(body, [&](const Stmt& stmt) { return ir::contains({stmt}, is_work); });
    return std::find_if(std::make_reverse_iterator(work), body.rend(), std::mem_fn(&Stmt::is<ir::ClusterBarrier>))
        .base();
  }

  Block with_addresses(const Block& code, const ir::Var& base) {
    const auto place = [&](Cells& cells) {
      if (cells) cells.address = Expr(base) + offsets_.at(cells.token);
    };
    const auto placed = [&]<class Op>(Op op, const Location& at, auto... members) {
      (place(op.*members), ...);
      return Block{{at, std::move(op)}};
    };
    return rewrite(code, Site::at_start(unit_), [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
      const Location& at = stmt.location();
      if (const auto* op = stmt.as<CellStore>()) return placed(*op, at, &CellStore::cells);
      if (const auto* op = stmt.as<CellLoad>()) return placed(*op, at, &CellLoad::cells);
      if (const auto* op = stmt.as<CellGemm>()) return placed(*op, at, &CellGemm::a_cells, &CellGemm::sums);
      if (!stmt.is<CellWait>()) return std::nullopt;
      CellWait wait = *stmt.as<CellWait>();
      std::tie(wait.barrier, wait.parity) = barrier_of(site.threads);
      return Block{{at, wait}};
    });
  }

  const std::pair<Buffer, Buffer>& barrier_of(layout::ThreadRange threads) {
    const auto [entry, is_new] = barriers_.try_emplace(threads);
    if (!is_new) return entry->second;
    auto& [barrier, parity] = entry->second;
    barrier = ir::make_on_chip_buffer("gemms_done", kUInt64, Scope::Shared, {1}, at_);
    parity = ir::make_on_chip_buffer("gemms_parity", kInt32, Scope::Local, {}, at_);
    append(setup_, {{at_, ir::If{equals(unit_.thread, 0), {{at_, ir::MbarrierInit{barrier, {1}}}}}},
                    {at_, ir::Store{parity, {}, 0}}});
    return entry->second;
  }

  CompilationUnit& unit_;
  Location at_;
  Buffer slot_;  // Where the hardware puts the address.
  std::map<Buffer, Expr> offsets_;
  int columns_ = 0;
  bool paired_ = false;
  std::map<layout::ThreadRange, std::pair<Buffer, Buffer>> barriers_;
  Block setup_;
};

ir::Roles allocate_for(ir::Roles roles, CompilationUnit& unit) {
  const Location& at = unit.kernel.at;
  CellAllocator allocator(unit, roles.channels);
  Block meetings;
  for (int issuer = 1; issuer <= std::ssize(roles.added); ++issuer) {
    Block& code = roles.added[issuer - 1];
    if (!contains(code, &Stmt::is<CellGemm>)) continue;
    Block issuers_meeting;
    if (!roles.paired_axis) {
      ir::Channel barrier = ir::make_channel("issuer_barrier", 1, unit.threads().count / layout::kWarpSize, at);
      barrier.producer = issuer;
      const ir::ChannelRef channel =
          roles.channels.emplace_back(std::make_shared<const ir::Channel>(std::move(barrier)));
      meetings.emplace_back(at, ir::RoleBarrier{channel});
      issuers_meeting.emplace_back(at, ir::RoleBarrier{.channel = channel, .as_producer = true});
    }
    code = allocator.for_issuer(code, issuers_meeting);
  }
  roles.users = allocator.for_users(roles.users, meetings);
  return roles;
}

}  // namespace

void allocate_cells(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  if (!contains(body, &Stmt::is<CellGemm>)) return;
  const auto split = std::ranges::find_if(body, &Stmt::is<ir::Roles>);
  if (split != body.end()) {
    *split = {split->location(), allocate_for(*split->as<ir::Roles>(), unit)};
  } else {
    body = CellAllocator(unit, {}).for_users(body, {});
  }
}

int allocated_columns(const CompilationUnit& unit) {
  int columns = 0;
  if (!contains(unit.kernel.body, &Stmt::is<CellGemm>)) return columns;
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    if (const auto* allocation = stmt.as<ir::TensorMemoryAllocation>()) columns = allocation->columns;
  });
  return columns;
}

}  // namespace tileweave::nvidia
