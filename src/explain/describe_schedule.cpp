#include <algorithm>

#include "explain/describe.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/ops/manual_ops.h"
#include "support/math.h"

namespace tileweave::explain {
namespace {

using analysis::CompilationUnit;
using ir::Buffer;
using ir::Stmt;
using Kind = Remark::Kind;

std::string quoted(const std::vector<Buffer>& buffers) {
  std::vector<std::string> names;
  for (const Buffer& buffer : buffers) names.push_back(format("`{}`", buffer->name));
  return join(names);
}

std::string boxes_of(const nvidia::TmaTransfer& transfer) {
  const int64_t count = product(transfer.tile) / product(transfer.box);
  return format("{} {} of {}{}", count, count == 1 ? "box" : "boxes", join(transfer.box, " x "),
                transfer.window ? " in im2col mode" : "");
}

void remark_on_gemm(const nvidia::TensorGemm& op, const Location& at, Remarks& remarks) {
  const nvidia::GemmTiling& tiling = op.tiling;
  const int64_t teams = tiling.threads.count / tiling.team_size();
  const int64_t useful = tiling.teams_m * tiling.teams_n;
  const char* team = tiling.is_wgmma() ? "warpgroup" : "warp";
  remarks.add(
      Kind::Instruction, at, "{} m{}n{}k{}, {} to {}: {} for {}{}", tiling.mnemonic(), tiling.step_m, tiling.step_n,
      tiling.step_k, nvidia::operand_type_name(op.gemm.a.buffer->dtype),
      nvidia::accumulator_type_name(op.gemm.c.buffer->dtype), tiling.steps(),
      useful == 1 ? format("one {}", team) : format("each of {} x {} {}s", tiling.teams_m, tiling.teams_n, team),
      op.gemm.a.buffer->scope == ir::Scope::Fragment ? ", with A in registers" : "");
  if (useful == teams) return;
  remarks
      .add(Kind::Missed, at, "a {} x {} result has work for {} of the {} {}s, and the others repeat it", tiling.m,
           tiling.n, useful, teams, team)
      .help("use larger tiles or fewer threads");
}

void remark_on_gemm(const nvidia::CellGemm& op, const Location& at, Remarks& remarks) {
  const nvidia::GemmTiling& tiling = op.tiling;
  remarks.add(Kind::Instruction, at, "{} m{}n{}k{} of {}: {} from {}{}", tiling.mnemonic(),
              tiling.step_m * (op.paired ? 2 : 1), tiling.step_n, tiling.step_k, nvidia::operand_type_name(op.a_type),
              tiling.steps(), op.by_issuer ? "the issuer" : "the first thread",
              op.a_cells ? ", with A in tensor memory" : "");
}

void remark_on(const Stmt& stmt, Remarks& remarks) {
  const Location& at = stmt.location();
  if (const auto* gemm = stmt.as<nvidia::TensorGemm>()) remark_on_gemm(*gemm, at, remarks);
  if (const auto* gemm = stmt.as<nvidia::CellGemm>()) remark_on_gemm(*gemm, at, remarks);
  if (const auto* publish = stmt.as<ir::ChannelPublish>()) {
    const int slots = publish->channel->slots;
    remarks.add(Kind::Schedule, at, "{} {} of tensor memory",
                publish->channel->carries_requests ? "the threads hand its A to the issuer through"
                                                   : "the issuer puts its sums into",
                slots == 1 ? "one slot" : format("{} slots", slots));
  }
  if (const auto* wait = stmt.as<nvidia::WgmmaWait>(); wait != nullptr && !wait->accumulators.empty())
    remarks.add(Kind::Schedule, at, "waits for the wgmma into {}", quoted(wait->accumulators));
  if (const auto* load = stmt.as<nvidia::ChannelLoad>()) {
    remarks.add(Kind::Instruction, at, "TMA load: {}{}", boxes_of(load->transfer),
                load->to_both ? ", for both blocks of a pair" : "");
    const int slots = load->channel->slots;
    remarks.add(Kind::Schedule, at, "the producer runs it ahead, into {}",
                slots == 1 ? "one slot" : format("a ring of {} slots", slots));
  }
  if (const auto* acquire = stmt.as<ir::ChannelAcquire>(); acquire != nullptr && !acquire->channel->is_computed)
    remarks.add(Kind::Schedule, at, "waits for the producer's {}", quoted(acquire->channel->buffers));
  if (const auto* store = stmt.as<nvidia::TmaStore>()) {
    remarks.add(Kind::Instruction, at, "TMA {} from `{}`: {}", store->adds ? "atomic addition" : "store",
                store->transfer.shared->name, boxes_of(store->transfer));
  }
  if (const auto* copy = stmt.as<nvidia::BoxedTmaCopy>())
    remarks.add(Kind::Instruction, at, "TMA copy: {}", boxes_of(copy->transfer));
  if (const auto* fence = stmt.as<nvidia::ProxyFence>()) {
    remarks.add(Kind::Inserted, at, "proxy fence, so that {}",
                fence->written.empty() ? "TMA does not overwrite what is being read"
                                       : "TMA and wgmma see the writes to " + quoted(fence->written));
  }
  if (const auto* barrier = stmt.as<ir::RoleBarrier>();
      barrier != nullptr && !barrier->as_producer && barrier->channel->producer == 1)
    remarks.add(Kind::Inserted, at,
                "barrier with the producer, whose reads must keep their order with waits and signals");
}

void list_roles(const CompilationUnit& unit, KernelReport& report) {
  const int threads = unit.threads().count;
  if (unit.producer_threads > 0) {
    const int kept = unit.registers.producer;
    report.roles.push_back({unit.kernel.at, "producer", threads, unit.producer_threads, kept});
    report.roles.push_back({unit.kernel.at, "consumers", 0, threads, kept > 0 ? unit.registers.available : 0});
  }
  std::set<layout::ThreadRange> seen;
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    const auto* scope = stmt.as<layout::ThreadScope>();
    if (scope != nullptr && seen.insert(scope->threads).second)
      report.roles.push_back({stmt.location(), "branch", scope->threads.begin, scope->threads.count});
  });
}

void list_pipelines(const CompilationUnit& unit, KernelReport& report) {
  std::set<Buffer> cursors_of_channels;
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    if (const auto* load = stmt.as<nvidia::ChannelLoad>()) cursors_of_channels.insert(load->channel->slot);
  });
  std::map<Buffer, Pipeline> by_cursor;
  for (const auto& [buffer, ring] : unit.rings) {
    Pipeline& pipeline = by_cursor[ring.slot];
    pipeline.buffers.push_back(buffer->name);
    pipeline.slots = ring.slots;
    pipeline.slot_bytes += unit.slot_bytes(buffer);
    pipeline.by_producer = cursors_of_channels.contains(ring.slot);
  }
  for (const auto& [cursor, pipeline] : by_cursor) report.pipelines.push_back(pipeline);
}

}  // namespace

void describe_schedule(const CompilationUnit& unit, KernelReport& report) {
  list_roles(unit, report);
  list_pipelines(unit, report);
  for (const auto& [at, steps] : unit.schedules) report.schedules.push_back({at, steps});
  Remarks remarks{.wanted = true};
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) { remark_on(stmt, remarks); });
  report.remarks.insert(report.remarks.end(), remarks.list.begin(), remarks.list.end());
}

}  // namespace tileweave::explain
