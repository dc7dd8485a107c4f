#include "passes/schedule/roles.h"

#include <gtest/gtest.h>

#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"

namespace tileweave::passes {
namespace {

using ir::Block;
using ir::Region;
using ir::Stmt;

Region tile(const char* name, ir::Scope scope) {
  return Region::whole(ir::make_on_chip_buffer(name, kFloat32, scope, {64}, {}));
}

ir::ChannelRef channel_for(const Region& tile, int producer, int consumer) {
  ir::Channel channel = ir::make_channel(tile.buffer->name, 2, 1, {});
  channel.buffers = {tile.buffer};
  channel.producer = producer;
  channel.consumer = consumer;
  return std::make_shared<const ir::Channel>(channel);
}

std::string outline(const Block& role) {
  std::vector<std::string_view> names;
  ir::walk(role, [&](const Stmt& stmt) { names.push_back(stmt.name()); });
  return join(names, " ");
}

TEST(RolesTest, ARoleCanConsumeOneChannelAndProduceTheNext) {
  const Region input = Region::whole(ir::make_buffer({.name = "input", .dtype = kFloat32, .shape = {64}}));
  const Region first = tile("first", ir::Scope::Shared);
  const Region second = tile("second", ir::Scope::Shared);
  const Stmt load({}, ir::Copy{input, first});
  const Stmt relay({}, ir::Copy{first, second});
  const Stmt use({}, ir::Copy{second, tile("result", ir::Scope::Fragment)});
  const analysis::CompilationUnit unit{.kernel = {.body = {{{}, ir::For{ir::make_var("k"), 8, {load, relay, use}}}}},
                                       .thread = ir::make_var("thread")};

  RoleAssignment assignment{.channels = {channel_for(first, 1, 2), channel_for(second, 2, 0)}};
  assignment.handoffs.emplace(load.identity(), Handoff{assignment.channels[0], {load}, input.buffer, 1, 1});
  assignment.handoffs.emplace(relay.identity(), Handoff{assignment.channels[1], {relay}, first.buffer, 2, 2});
  const ir::Roles roles = split_into_roles(unit.kernel.body, assignment, unknown_to_added_roles(unit));

  ASSERT_EQ(roles.added.size(), 2U);
  EXPECT_EQ(outline(roles.added[0]), "for channel_reserve copy");
  EXPECT_EQ(outline(roles.added[1]), "for channel_acquire channel_reserve copy channel_release");
  EXPECT_EQ(outline(roles.users), "for channel_acquire copy channel_release");
}

}  // namespace
}  // namespace tileweave::passes
