#include "ir/channel.h"

#include <algorithm>

#include "support/math.h"

namespace tileweave::ir {
int64_t Channel::bytes() const {
  int64_t total = 0;
  for (const Buffer& buffer : buffers) total += buffer->dtype.bytes(product(constants_of(buffer->shape)));
  return total;
}

Channel make_channel(const std::string& name, int slots, int consumer_warps, const Location& at) {
  const auto barriers = [&](const char* role) {
    return make_on_chip_buffer(name + role, kUInt64, Scope::Shared, {slots}, at);
  };
  const auto variable = [&](const char* role) {
    return make_on_chip_buffer(name + role, kInt32, Scope::Local, {}, at);
  };
  return {.slots = slots,
          .consumer_warps = consumer_warps,
          .full = barriers("_full"),
          .empty = barriers("_empty"),
          .slot = variable("_slot"),
          .phase = variable("_phase"),
          .next_release = variable("_next_release")};
}

void spell(Syntax& s, ChannelRef& ref) {
  Channel channel = ref ? *ref : Channel();
  s.item(channel.full);
  std::shared_ptr<const void>& known = s.shared[channel.full];
  if (!known) {
    s.record([&] {
      s.data("buffers", channel.buffers);
      s.data("slots", channel.slots, 1);
      s.data("producer", channel.producer, 1);
      s.data("consumer", channel.consumer);
      s.data("consumer_warps", channel.consumer_warps);
      s.data("read_by_lanes", channel.read_by_lanes);
      s.data("is_computed", channel.is_computed);
      s.data("carries_requests", channel.carries_requests);
      s.data("paired", channel.paired);
      s.data("multicast", channel.multicast);
      s.data("empty", channel.empty);
      s.data("slot", channel.slot);
      s.data("phase", channel.phase);
      s.data("next_release", channel.next_release);
    });
    known = s.parses ? std::make_shared<const Channel>(channel) : ref;
  }
  if (s.parses) ref = std::static_pointer_cast<const Channel>(known);
  TW_INVARIANT(ref == known);
}

bool Roles::pairs_gemms() const { return std::ranges::any_of(channels, &Channel::paired); }

void Roles::fields(Fields& f) {
  f.data("channels", channels);
  f.blocks("added", added);
  f.block("users", users);
  f.data("paired_axis", paired_axis);
}

void ChannelReserve::fields(Fields& f) {
  f.data("channel", channel);
  f.data("is_first", is_first);
}

void ChannelAcquire::effects(Effects& e) const {
  for (const Buffer& buffer : channel->buffers) e.hand_over(buffer);
}

void ChannelRelease::fields(Fields& f) {
  f.data("channel", channel);
  f.data("is_late", is_late);
}

void ChannelRelease::effects(Effects& e) const {
  for (const Buffer& buffer : channel->buffers) e.hand_over(buffer);
}

void RoleBarrier::fields(Fields& f) {
  f.data("channel", channel);
  f.data("as_producer", as_producer);
}

}  // namespace tileweave::ir
