#include "sim/ranks/streams.h"

#include <algorithm>
#include <utility>

#include "support/text.h"

namespace tileweave::sim {
namespace {

using Step = Work::Step;

/// Half of all work starts up to this many rounds late, so that one rank can get far ahead of another.
constexpr uint64_t kLongestDelay = 64;

void complete_first(SimulatedStream& stream, const Knowledge& learnt, const Timeline& timeline) {
  Clock over;
  over.advance(stream.party, ++stream.completed);
  stream.known = timeline.condensed(merged(merged(stream.known, learnt), over.publish(Timeline::kStreams)));
  stream.items.pop_front();
}

}  // namespace

Streams::Streams(int first_rank, int ranks, uint64_t seed)
    : first_rank_(first_rank), streams_(ranks * 2), random_(seed) {
  for (int i = 0; i < ranks * 2; ++i) {
    streams_[i].rank = first_rank + i / 2;
    streams_[i].party = first_rank * 2 + i;
    streams_[i].is_side = i % 2 != 0;
    order_.push_back(&streams_[i]);
  }
}

bool Streams::are_empty() const {
  return std::ranges::all_of(streams_, [](const SimulatedStream& stream) { return stream.items.empty(); });
}

Step Streams::take_turn(SimulatedStream& stream, CommonMemory& common) {
  SimulatedStream::Item& item = stream.items.front();
  stream.known = merged(stream.known, std::exchange(item.known, nullptr));
  if (!item.work) {
    if (item.other->completed < item.other_position) return Step::Stuck;
    complete_first(stream, item.other->known, common.timeline);
    return Step::Changed;
  }
  if (!std::exchange(item.started, true)) {
    item.work->start({common, stream.rank, stream.party, stream.completed + 1, stream.known});
    item.delay = random_.below(2) * random_.below(kLongestDelay);
  }
  if (item.delay > 0) {
    --item.delay;
    return Step::Busy;
  }
  const Step step = item.work->step();
  if (step != Step::Done) return step;
  complete_first(stream, item.work->learnt(), common.timeline);
  return Step::Changed;
}

Step Streams::run_round(CommonMemory& common) {
  Step liveliest = Step::Stuck;
  for (size_t i = 0; i < order_.size(); ++i) {
    std::swap(order_[i], order_[i + random_.below(order_.size() - i)]);
    current_rank_ = order_[i]->rank;
    if (!order_[i]->items.empty()) liveliest = std::min(liveliest, take_turn(*order_[i], common));
  }
  if (liveliest >= Step::Waiting) ++common.signals.idle_rounds;
  if (liveliest != Step::Changed) return liveliest;
  for (SimulatedStream& stream : streams_) {
    if (!stream.items.empty() && stream.items.front().work) stream.items.front().work->wake();
  }
  return liveliest;
}

std::string Streams::complaints() const {
  std::string text;
  for (const SimulatedStream& stream : streams_) {
    if (stream.items.empty()) continue;
    const auto& work = stream.items.front().work;
    text += format("\nrank {}{}:{}", stream.rank, stream.is_side ? ", side stream" : "",
                   work ? work->complaint() : "\n  waits for the rank's other stream");
  }
  return text;
}

void Streams::clear() {
  for (SimulatedStream& stream : streams_) stream.items.clear();
}

}  // namespace tileweave::sim
