#include "sim/check/register_holds.h"

#include <algorithm>

#include "sim/check/report.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

[[noreturn]] void report_held(const Warp& warp, Mask lanes, const RegisterHold& hold, bool writes) {
  Access wgmma = access_by(warp, kAllLanes);
  wgmma.pc = hold.pc;
  fail(
      warp.launch,
      format("race on the {} of a wgmma{}{}\n  no wait for the wgmma comes between them",
             hold.accumulator ? "accumulator" : "A operand's registers", party_text(warp.launch, "wgmma issued", wgmma),
             party_text(warp.launch, writes ? "write" : "read", access_by(warp, lane_bit(first_lane(lanes))))));
}

bool same_shape(const Instruction& a, const Instruction& b) {
  return a.count == b.count && a.source_type.bits == b.source_type.bits;
}

void warn_of_missing_fence(Warp& warp, const Instruction& wgmma) {
  const auto [warning, is_new] = warp.launch.output.warnings.try_emplace({wgmma.site, wgmma.site});
  if (!is_new) return;
  warning->second =
      signed_report(warp.launch, "no wgmma.fence comes between a wgmma and other code that uses its registers" +
                                     party_text(warp.launch, "wgmma issued", access_by(warp, kAllLanes)));
}

}  // namespace

void hold_registers(Warp& warp, const Instruction& wgmma) {
  if (!warp.launch.options.check_races) return;
  const std::vector<Instruction>& code = warp.launch.program.code;
  bool fenced = warp.wgmma_fences > 0;
  const auto hold = [&](const Operand& operand, bool accumulator) {
    RegisterHold& current = warp.register_holds[operand.slot];
    if (!accumulator && current.accumulator && current.until > warp.wgmmas.completed) {
      report_held(warp, kAllLanes, current, false);
    }
    // Two wgmmas need none between them only if both read the register, or both accumulate in the same shape.
    const bool follows_alike =
        accumulator == current.accumulator && (!accumulator || same_shape(wgmma, code[current.pc]));
    fenced = fenced && std::max(current.needs_fence, follows_alike ? 0 : current.next_fence) <= warp.wgmma_fences;
    current = {
        .until = warp.wgmmas.issued, .pc = warp.pc, .accumulator = accumulator, .next_fence = warp.wgmma_fences + 1};
  };
  for (size_t i = wgmma.inputs.size() - wgmma.data_inputs; i < wgmma.inputs.size(); ++i) {
    if (!wgmma.inputs[i].constant) hold(wgmma.inputs[i], false);
  }
  for (const Operand& output : wgmma.outputs) hold(output, true);
  if (!fenced) warn_of_missing_fence(warp, wgmma);
}

void check_register_holds(Warp& warp, const Instruction& instruction, Mask lanes) {
  std::vector<RegisterHold>& holds = warp.register_holds;
  if (instruction.is_move) {
    const Operand& source = instruction.inputs[0];
    holds[instruction.outputs[0].slot] =
        source.constant ? RegisterHold{.needs_fence = warp.wgmma_fences + 1} : holds[source.slot];
    return;
  }
  const uint32_t completed = warp.wgmmas.completed;
  for (const Operand& input : instruction.inputs) {
    if (input.constant) continue;
    RegisterHold& hold = holds[input.slot];
    if (hold.accumulator && hold.until > completed) report_held(warp, lanes, hold, false);
    hold.needs_fence = warp.wgmma_fences + 1;
  }
  for (const Operand& output : instruction.outputs) {
    RegisterHold& hold = holds[output.slot];
    if (hold.until > completed) report_held(warp, lanes, hold, true);
    hold.needs_fence = warp.wgmma_fences + 1;
  }
}

}  // namespace tileweave::sim
