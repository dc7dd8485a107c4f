#include "sim/check/ordering.h"
#include "sim/check/report.h"
#include "sim/decoder.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

enum class Form : uint8_t { CountVotes, AllVote, AnyVotes, Sync, Arrive };

void warp_barrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (lanes == warp.live) return warp.synchronize_lanes();
  Mask members = 0;
  for (const int lane : LanesOf{lanes}) members |= warp.get32(instruction.inputs[0], lane);
  warp.suspend(lanes, Wait::WarpBarrier).members = members;
  warp.release_warp_barriers();
}

void deliver_votes(Warp& warp, const Strand& strand, const NamedBarrier& barrier) {
  const Instruction& instruction = warp.launch.program.code[strand.waiting_at];
  if (instruction.outputs.empty()) return;
  const std::array<uint32_t, 3> results{barrier.votes, barrier.votes == barrier.voters ? 1U : 0U,
                                        barrier.votes != 0 ? 1U : 0U};
  for (const int lane : LanesOf{strand.lanes}) warp.set(instruction.outputs[0], lane, results[instruction.mode]);
}

void complete_if_full(Block& block, int id) {
  NamedBarrier& barrier = block.barriers[id];
  const uint32_t expected = barrier.expected != 0 ? barrier.expected : block.live_warps * kWarpSize;
  if (barrier.arrived == 0 || barrier.arrived < expected) return;
  if (barrier.expected == 0) barrier.clock.join(block.exited);
  for (const int index : LanesOf{barrier.warps}) {
    Warp& warp = block.warps[index];
    for (Strand& strand : warp.strands) {
      if (strand.wait != Wait::Barrier || strand.barrier != id) continue;
      strand.wait = Wait::None;
      deliver_votes(warp, strand, barrier);
      warp.clock.join(barrier.clock);
      warp.synchronize_lanes();
    }
  }
  barrier = {};
}

/// Barriers count whole warps: a warp arrives when all its lanes that have not exited have.
void arrive_if_whole(Warp& warp, int id) {
  if (warp.at_barrier[id] == 0 || (warp.live & ~warp.at_barrier[id]) != 0) return;
  NamedBarrier& barrier = warp.block.barriers[id];
  warp.at_barrier[id] = 0;
  barrier.arrived += kWarpSize;
  barrier.warps |= lane_bit(warp.index);
  release_into(barrier.clock, warp);
}

void named_barrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int lane = first_lane(lanes);
  const uint32_t id = warp.get32(instruction.inputs[0], lane), expected = warp.get32(instruction.inputs[1], lane);
  if (id >= warp.block.barriers.size() || expected % kWarpSize != 0) {
    fail_at(warp, lanes,
            format("invalid barrier {} for {} threads: there are barriers 0 to 15, for whole warps", id, expected));
  }
  NamedBarrier& barrier = warp.block.barriers[id];
  const auto count_of = [&](uint32_t count) { return count != 0 ? count : warp.launch.warps_per_block() * kWarpSize; };
  if (barrier.voters == 0) {
    barrier.expected = expected;
    barrier.first_arrival = access_by(warp, lanes);
  } else if (count_of(barrier.expected) != count_of(expected)) {
    fail(warp.launch,
         format("invalid barrier: threads disagree on how many arrive at barrier {}{}{}", id,
                party_text(warp.launch, format("{} expected", count_of(barrier.expected)), barrier.first_arrival),
                party_text(warp.launch, format("{} expected", count_of(expected)), access_by(warp, lanes))));
  }
  barrier.voters += std::popcount(lanes);
  if (!instruction.outputs.empty()) barrier.votes += std::popcount(lanes & warp.holds(instruction.inputs[2]));
  if (static_cast<Form>(instruction.mode) != Form::Arrive)
    warp.suspend(lanes, Wait::Barrier).barrier = static_cast<int>(id);
  warp.at_barrier[id] |= lanes;
  arrive_if_whole(warp, static_cast<int>(id));
  complete_if_full(warp.block, static_cast<int>(id));
}

void complete_if_full(Cluster& cluster) {
  if (cluster.barrier.arrived == 0 || cluster.barrier.arrived < cluster.live_threads) return;
  cluster.barrier.arrived = 0;
  ++cluster.barrier.phase;
  cluster.barrier.completed = cluster.barrier.arrivals;
  for (Warp* warp : cluster.warps) {
    for (Strand& strand : warp->strands) {
      if (strand.wait == Wait::ClusterBarrier) strand.wait = Wait::None;
    }
  }
}

void cluster_arrive(Warp& warp, const Instruction& instruction, Mask lanes) {
  auto& barrier = warp.cluster.barrier;
  for (const int lane : LanesOf{lanes}) {
    if (warp.cluster_phase[lane] != 0) {
      fail_at(warp, lane_bit(lane), "invalid barrier: a thread arrives at the cluster barrier twice without waiting");
    }
    warp.cluster_phase[lane] = barrier.phase + 1;
  }
  barrier.arrived += std::popcount(lanes);
  if (instruction.release) {
    release_into(barrier.arrivals, warp);
  } else {
    barrier.arrivals.learn(warp.fenced[Scope::Cluster], warp.cluster.number);
  }
  complete_if_full(warp.cluster);
}

void cluster_wait(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  const auto& barrier = warp.cluster.barrier;
  for (const int lane : LanesOf{lanes}) {
    if (warp.cluster_phase[lane] != 0 && warp.cluster_phase[lane] <= barrier.phase) continue;
    warp.suspend(lanes, Wait::ClusterBarrier).pc = warp.pc;
    return;
  }
  for (const int lane : LanesOf{lanes}) warp.cluster_phase[lane] = 0;
  warp.clock.join(barrier.completed);
  warp.clock.advance(Cluster::kStart, 1);
  warp.synchronize_lanes();
}

void decode_named_barrier(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  instruction.run = named_barrier;
  decoder.take("cta");
  const bool reduces = decoder.take("red");
  instruction.mode = reduces ? decoder.take_one({"popc", "and", "or"}) : 3 + decoder.take_one({"sync", "arrive"});
  if (reduces) {
    decoder.take_type();
    decoder.output();
  }
  decoder.input();
  decoder.operands_left() > (reduces ? 1 : 0) ? decoder.input() : decoder.input_constant(0);
  if (reduces) decoder.input();
}

}  // namespace

void release_barriers_after_exit(Warp& warp, Mask exited) {
  if (warp.live == 0) warp.block.exited.join(warp.clock);
  for (int id = 0; id < static_cast<int>(warp.at_barrier.size()); ++id) {
    if (warp.block.barriers[id].voters == 0) continue;
    arrive_if_whole(warp, id);
    complete_if_full(warp.block, id);
  }
  Cluster& cluster = warp.cluster;
  for (const int lane : LanesOf{exited})
    cluster.barrier.arrived -= warp.cluster_phase[lane] > cluster.barrier.phase ? 1 : 0;
  complete_if_full(cluster);
}

bool decode_barrier(Decoder& decoder) {
  if (decoder.opcode() != "bar" && decoder.opcode() != "barrier") return false;
  Instruction& instruction = decoder.instruction;
  decoder.take("aligned");
  if (decoder.take("warp")) {
    decoder.require(decoder.take("sync"));
    instruction.run = warp_barrier;
    decoder.input();
  } else if (decoder.take("cluster")) {
    instruction.run = decoder.take_one({"arrive", "wait"}) == 0 ? cluster_arrive : cluster_wait;
    instruction.release = true;
    decoder.take_memory_order();
  } else {
    decode_named_barrier(decoder);
  }
  return true;
}

}  // namespace tileweave::sim
