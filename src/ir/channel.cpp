#include "ir/channel.h"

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

void Roles::fields(Fields& f) {
  for (Block& role : added) f.block("added", role);
  f.block("users", users);
}

void ChannelReserve::fields(Fields& f) const {
  f.data("barrier", channel->empty->name);
  f.data("is_first", is_first);
}

void ChannelAcquire::fields(Fields& f) const { f.data("barrier", channel->full->name); }
void ChannelAcquire::effects(Effects& e) const {
  for (const Buffer& buffer : channel->buffers) e.hand_over(buffer);
}

void ChannelRelease::fields(Fields& f) const {
  f.data("barrier", channel->empty->name);
  f.data("is_late", is_late);
}

void ChannelRelease::effects(Effects& e) const {
  for (const Buffer& buffer : channel->buffers) e.hand_over(buffer);
}

}  // namespace tileweave::ir
