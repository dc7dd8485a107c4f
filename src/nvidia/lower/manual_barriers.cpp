#include "ir/visit.h"
#include "nvidia/lower/manual.h"

namespace tileweave::lower {
namespace {

using Kind = ir::MbarrierOp::Kind;

constexpr const char* kLocal = R"(TW_INLINE void {}(unsigned barrier, unsigned value) {{
  asm volatile("{}" ::"r"(barrier), "r"(value) : "memory");
}})";

constexpr const char* kRemote = R"(TW_INLINE void {}(unsigned barrier, unsigned value, unsigned rank) {{
  asm volatile("{{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %2; "
               "mbarrier.arrive{}.shared::cluster.b64 _, [remote], %1; }}"
               ::"r"(barrier), "r"(value), "r"(rank) : "memory");
}})";

constexpr const char* kWait = R"(TW_INLINE void {}(unsigned barrier, unsigned parity) {{
  unsigned done;
  do {{
    asm volatile("{{ .reg .pred p; mbarrier.{}.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }}"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  }} while (!done);
}})";

Stmt local(const Location& at, const std::string& name, std::string_view text, const Expr& barrier, const Expr& value) {
  return invoke(at, name, format(kLocal, name, text), {barrier, value});
}

Stmt wait(const ir::MbarrierOp& op, const Location& at, const target::Target& target) {
  const char* name = op.orders_cluster ? "await_phase_in_cluster" : "await_phase";
  const char* form = op.orders_cluster ? "try_wait.parity.acquire.cluster"
                     : target.has.tma  ? "try_wait.parity"
                                       : "test_wait.parity";
  return invoke(at, name, format(kWait, name, form), {shared_address_of(op.barrier), op.operand});
}

Stmt arrive_on_peer(const ir::MbarrierOp& op, const Location& at) {
  const bool expects = op.kind == Kind::ArriveExpecting;
  const std::string name =
      format("arrive_on_peer{}{}", expects ? "_expecting" : "", op.orders_cluster ? "_releasing" : "");
  const std::string form = format("{}{}", expects ? ".expect_tx" : "", op.orders_cluster ? ".release.cluster" : "");
  return invoke(at, name, format(kRemote, name, form),
                {shared_address_of(op.barrier), expects ? op.operand : 1, op.block});
}

Buffer last_initialized(const ir::Kernel& kernel) {
  Buffer last;
  ir::walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* init = stmt.as<ir::MbarrierInit>()) last = init->barriers;
  });
  return last;
}

}  // namespace

Stmt plain_instruction(const Location& at, const std::string& name, std::string_view text) {
  return invoke(at, name, format(R"(TW_INLINE void {}() {{ asm volatile("{};" ::: "memory"); }})", name, text));
}

Stmt publish_mbarriers(const Location& at) {
  return plain_instruction(at, "publish_mbarriers", "fence.mbarrier_init.release.cluster");
}

Block lower_mbarrier_init(const ir::MbarrierInit& init, const Location& at, const ir::Kernel& kernel) {
  Block block;
  for (int i = 0; i < static_cast<int>(init.arrivals.size()); ++i) {
    block.push_back(local(at, "initialize_mbarrier", "mbarrier.init.shared.b64 [%0], %1;",
                          shared_address(init.barriers, {i}), init.arrivals[i]));
  }
  // A block's own barrier needs no fence, not even for TMA's sake.
  if (kernel.cluster && init.barriers == last_initialized(kernel)) block.push_back(publish_mbarriers(at));
  return block;
}

Stmt lower_mbarrier_op(const ir::MbarrierOp& op, const Location& at, const target::Target& target) {
  if (op.block) return arrive_on_peer(op, at);
  const Expr barrier = shared_address_of(op.barrier);
  switch (op.kind) {
    case Kind::Arrive:
      return local(at, "arrive", "{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }", barrier, 0);
    case Kind::Expect: return local(at, "expect_bytes", "mbarrier.expect_tx.shared.b64 [%0], %1;", barrier, op.operand);
    case Kind::ArriveExpecting:
      return local(at, "arrive_expecting", "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", barrier, op.operand);
    case Kind::ArriveAfterCopies:
      return local(at, "arrive_after_copies", "cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", barrier, 0);
    case Kind::Wait: break;
  }
  return wait(op, at, target);
}

// Not `.aligned`, since roles and the producer each arrive from code of their own.
Block lower_cluster_barrier(const ir::ClusterBarrier& barrier, const Location& at) {
  using enum ir::ClusterBarrier::Kind;
  if (barrier.kind == ArriveRelaxed)
    return {plain_instruction(at, "cluster_arrive_relaxed", "barrier.cluster.arrive.relaxed")};
  Block block;
  if (barrier.kind != Wait) block.push_back(plain_instruction(at, "cluster_arrive", "barrier.cluster.arrive"));
  if (barrier.kind != Arrive) block.push_back(plain_instruction(at, "cluster_wait", "barrier.cluster.wait"));
  return block;
}

Block with_cluster_barriers(const ir::Roles& roles, const Block& work) {
  Block before;
  Block after;
  bool has_loaded = false;
  for (const Stmt& stmt : roles.users) {
    has_loaded = has_loaded || ir::contains({stmt}, &Stmt::is<ir::ChannelAcquire>);
    if (const auto* barrier = stmt.as<ir::ClusterBarrier>())
      append(has_loaded ? after : before, lower_cluster_barrier(*barrier, stmt.location()));
  }
  append(before, work);
  if (!after.empty()) before.push_back(sync_warp(after.front().location()));
  append(before, after);
  return before;
}

}  // namespace tileweave::lower
