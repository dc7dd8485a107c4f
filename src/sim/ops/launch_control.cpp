#include <algorithm>
#include <cstring>

#include "sim/check/report.h"
#include "sim/decoder.h"
#include "sim/ops/mbarrier.h"

/// `clusterlaunchcontrol`, by which a running cluster takes over the work of one that has not started.
namespace tileweave::sim {
namespace {

/// The index of the cancelled cluster's first block, then whether there is one.
using Answer = std::array<uint32_t, 4>;

/// Which cluster is granted, and whether any is, depends on the seed.
Answer cancel_a_cluster(Cluster& asking) {
  Launch& launch = asking.launch;
  const uint64_t unstarted = launch.first_cluster + volume(launch.cluster_grid()) - launch.next_cluster;
  // A kernel may have asked again before it sees a refusal, and would drop a cluster that was granted then.
  asking.was_refused = asking.was_refused || unstarted == launch.cancelled.size() || asking.random.below(8) == 0;
  if (asking.was_refused) return {~0U, ~0U, ~0U, 0};
  uint64_t choice = asking.random.below(unstarted);
  while (!launch.cancelled.insert(launch.next_cluster + choice).second) choice = (choice + 1) % unstarted;
  const Dim3 first = launch.block_index(launch.next_cluster + choice, 0);
  return {first[0], first[1], first[2], 1};
}

void send(Warp& warp, int lane, const Answer& answer, Space space, uint64_t address, uint64_t mbarrier_address) {
  const Place place = locate(warp, lane, {space, address, sizeof answer, sizeof answer, true});
  if (place.space != Space::Shared) fail_at(warp, lane_bit(lane), "out of bounds: the answer must go to shared memory");
  AccessRecorder use = mbarrier_use(warp, lane_bit(lane));
  Mbarrier& mbarrier = mbarrier_at(warp, lane, space, mbarrier_address, use);
  auto writer = AccessRecorder(warp, lane_bit(lane), true, Scope::None, Unit::Cancel).by(mbarrier.party, mbarrier.time);
  writer.touch(place, sizeof answer, lane);
  begin_transaction(warp, mbarrier, writer.access());
  Cluster& cluster = warp.cluster;
  cluster.transfers.push_back(
      {cluster.round + cluster.random.below(32), [place, answer, &mbarrier, &launch = warp.launch] {
         std::memcpy(place.data, answer.data(), sizeof answer);
         std::memcpy(place.second_data, answer.data(), sizeof answer);
         complete_transaction(launch, mbarrier, sizeof answer);
       }});
}

/// `mode` says whether every block of the cluster gets the answer.
void try_cancel(Warp& warp, const Instruction& instruction, Mask lanes) {
  // PTX forbids this to the whole block, whichever of its warps has looked at the answer.
  if (std::ranges::any_of(warp.block.warps, &Warp::has_seen_refusal))
    fail_at(warp, lanes, "invalid clusterlaunchcontrol.try_cancel: the block has already seen one fail");
  for (const int lane : LanesOf{lanes}) {
    const Answer answer = cancel_a_cluster(warp.cluster);
    const uint64_t to = warp.address(instruction.inputs[0], lane), mbarrier = warp.address(instruction.inputs[1], lane);
    if (instruction.mode == 0) {
      send(warp, lane, answer, instruction.space, to, mbarrier);
      continue;
    }
    for (const Block& block : warp.cluster.blocks)
      send(warp, lane, answer, Space::Shared, in_block(block.rank, to), in_block(block.rank, mbarrier));
  }
}

/// The outputs are the words of the answer from `mode` on.
void query(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const auto answer =
        std::bit_cast<Answer>(std::array{warp.get(instruction.inputs[0], lane), warp.get(instruction.inputs[1], lane)});
    for (size_t i = 0; i < instruction.outputs.size(); ++i)
      warp.set(instruction.outputs[i], lane, answer[instruction.mode + i]);
    if (answer[3] == 0) warp.has_seen_refusal = true;
  }
}

}  // namespace

bool decode_launch_control(Decoder& decoder) {
  if (decoder.opcode() != "clusterlaunchcontrol") return false;
  Instruction& instruction = decoder.instruction;
  decoder.require(decoder.take("b128"));
  if (decoder.take("try_cancel")) {
    decoder.require(decoder.take("async") && decoder.take("mbarrier::complete_tx::bytes"));
    decoder.program().blocks_communicate = true;
    instruction.run = try_cancel;
    instruction.space = decoder.take_space();
    instruction.mode = decoder.take("multicast::cluster::all") ? 1 : 0;
    decoder.address();
    decoder.address();
    return true;
  }
  decoder.require(decoder.take("query_cancel"));
  const bool gives_all = decoder.take("get_first_ctaid") && decoder.take("v4");
  if (!gives_all)
    instruction.mode =
        decoder.take_one({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z", "is_canceled"});
  decoder.require(decoder.take(instruction.mode == 3 ? "pred" : "b32"));
  instruction.run = query;
  decoder.outputs(gives_all ? 4 : 1);
  decoder.halves(instruction.inputs);
  return true;
}

}  // namespace tileweave::sim
