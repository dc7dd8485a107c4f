#include "target/channel.h"

#include "support/math.h"

namespace tileweave::target {
namespace {

/// The buffers change hands here. The channel's own barriers order that, so it asks for no others.
void hand_over(const std::vector<ir::Buffer>& buffers, ir::Effects& e) {
  for (const ir::Buffer& buffer : buffers) {
    e.accesses.push_back(
        {.region = ir::Region::whole(buffer), .kind = ir::Access::Kind::Write, .begins = false, .ends = false});
  }
}

}  // namespace

int64_t Channel::bytes() const {
  int64_t total = 0;
  for (const ir::Buffer& buffer : buffers) total += buffer->dtype.bytes(product(constants_of(buffer->shape)));
  return total;
}

Channel make_channel(const std::string& name, int slots, int consumer_warps, const Location& at) {
  const auto barriers = [&](const char* role) {
    return ir::make_on_chip_buffer(name + role, kUInt64, ir::Scope::Shared, {slots}, at);
  };
  const auto variable = [&](const char* role) {
    return ir::make_on_chip_buffer(name + role, kInt32, ir::Scope::Local, {}, at);
  };
  return {.slots = slots,
          .consumer_warps = consumer_warps,
          .full = barriers("_full"),
          .empty = barriers("_empty"),
          .slot = variable("_slot"),
          .phase = variable("_phase"),
          .next_release = variable("_next_release")};
}

void Roles::fields(ir::Fields& f) {
  f.block("producer", producer);
  f.block("consumer", consumer);
}

void ChannelReserve::fields(ir::Fields& f) const {
  f.data("barrier", channel->empty->name);
  f.data("is_first", is_first);
}

void ChannelLoad::fields(ir::Fields& f) { transfer.fields(f); }

void ChannelLoad::effects(ir::Effects& e) const {
  e.accesses.push_back({.region = transfer.global, .begins = false, .ends = false});
  hand_over({transfer.shared}, e);
}

void ChannelAcquire::fields(ir::Fields& f) const { f.data("barrier", channel->full->name); }
void ChannelAcquire::effects(ir::Effects& e) const { hand_over(channel->buffers, e); }

void ChannelRelease::fields(ir::Fields& f) const { f.data("barrier", channel->empty->name); }
void ChannelRelease::effects(ir::Effects& e) const { hand_over(channel->buffers, e); }

}  // namespace tileweave::target
