#include "runtime/turn_check.h"

namespace tileweave::runtime {
namespace {

// `own` counts the rank's steps, so it is odd inside a call. `common` holds the furthest step of any rank, above the
// name of its call. No rank passes a barrier alone, so whoever comes second to a call that has one finds the first.
constexpr const char* kPtx = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry check_turn(.param .u64 own, .param .u64 common, .param .u64 record, .param .u32 is_inside,
                           .param .u32 name) {
  .reg .pred %overlaps, %same_step, %other_call, %fails;
  .reg .b32 %expected, %name, %step, %parity, %seen_name, %seen_step;
  .reg .b64 %address, %steps, %claim, %seen;
  ld.param.u32 %expected, [is_inside];
  ld.param.u32 %name, [name];

  ld.param.u64 %address, [own];
  atom.global.add.u64 %steps, [%address], 1;
  cvt.u32.u64 %step, %steps;
  and.b32 %parity, %step, 1;
  setp.ne.u32 %overlaps, %parity, %expected;

  add.u32 %step, %step, 1;
  mov.b64 %claim, {%name, %step};
  ld.param.u64 %address, [common];
  atom.global.max.u64 %seen, [%address], %claim;
  mov.b64 {%seen_name, %seen_step}, %seen;
  setp.eq.u32 %same_step, %seen_step, %step;
  setp.ne.and.u32 %other_call, %seen_name, %name, %same_step;

  or.pred %fails, %overlaps, %other_call;
  @!%fails ret;
  ld.param.u64 %address, [record];
  st.volatile.global.u32 [%address], 1;
  membar.sys;
  trap;
}
)";

plan::Artifact checking_kernel() {
  plan::Artifact artifact;
  artifact.image = {.arch = "sm_70", .ptx = kPtx, .kernels = {{"check_turn"}}};
  artifact.plan.assertions = {
      {"calls with device scales ran out of turn. Ranks that are partitions of a GPU must all replay the same graphs, "
       "each on its own stream"}};
  return artifact;
}

}  // namespace

TurnCheck::TurnCheck(std::shared_ptr<Device> device, uint64_t* own, uint64_t* common)
    : loaded_(std::make_shared<LoadedModule>(std::move(device), checking_kernel())), own_(own), common_(common) {}

void TurnCheck::around(Stream stream, const std::function<void()>& queue) {
  const bool is_captured = loaded_->device()->is_capturing(stream);
  if (is_captured) keep_for_ever(loaded_);
  // Other calls keep their order among themselves, so one name serves them all.
  const uint32_t name = is_captured ? ++captured_calls_ : 0;
  enter(name, stream);
  try {
    queue();
  } catch (...) {
    leave(name, stream);
    throw;
  }
  leave(name, stream);
}

void TurnCheck::step(uint32_t is_inside, uint32_t name, Stream stream) {
  plan::ErrorRecord* record = loaded_->error_record();
  const std::array<void*, 5> arguments{&own_, &common_, &record, &is_inside, &name};
  const std::array<MemorySpan, 3> memory{{{"the rank's turn", own_, sizeof(*own_)},
                                          {"the ranks' turn", common_, sizeof(*common_)},
                                          {"the error record", record, sizeof(*record)}}};
  loaded_->module().launch({.arguments = arguments, .memory = memory, .stream = stream});
}

}  // namespace tileweave::runtime
