#include "ir/launch_control_ops.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/tcgen05.h"

namespace tileweave::lower {
namespace {

constexpr const char* kCancel = R"(TW_INLINE void {}(unsigned answer, unsigned barrier) {{
  asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes{}.b128 [%0], [%1];"
               ::"r"(answer), "r"(barrier) : "memory");
}})";

constexpr const char* kQuery = R"(TW_INLINE {} {}(unsigned answer) {{
  unsigned result;
  asm volatile("{{ .reg .b128 answer; .reg .pred p; ld.shared.b128 answer, [%1]; "
               "clusterlaunchcontrol.query_cancel.{}; }}" : "=r"(result) : "r"(answer) : "memory");
  return result;
}})";

}  // namespace

std::optional<Block> lower_launch_control(const Stmt& stmt) {
  const Location& at = stmt.location();
  if (const auto* op = stmt.as<ir::CancelCluster>()) {
    const char* name = op->multicast ? "cancel_for_cluster" : "cancel_for_block";
    return Block{invoke(at, name, format(kCancel, name, op->multicast ? ".multicast::cluster::all" : ""),
                        {shared_address_of(op->answer), shared_address_of(op->barrier)})};
  }
  const auto* op = stmt.as<ir::CancelQuery>();
  if (op == nullptr) return std::nullopt;
  const bool is_index = op->kind != ir::CancelQuery::Kind::Succeeded;
  const std::string axis(1, "xyz"[is_index ? static_cast<int>(op->kind) : 0]);
  const std::string name = is_index ? "cancelled_" + axis : "is_cancelled";
  const std::string text = is_index ? format("get_first_ctaid::{}.b32.b128 %0, answer", axis)
                                    : "is_canceled.pred.b128 p, answer; selp.u32 %0, 1, 0, p";
  return Block{invoke(at, name, format(kQuery, is_index ? "unsigned" : "int", name, text),
                      {shared_address_of(op->answer)}, {}, op->result)};
}

}  // namespace tileweave::lower
