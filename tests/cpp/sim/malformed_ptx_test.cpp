#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "launching.h"

namespace tileweave::sim {
namespace {

/// A kernel that is right, and uses every part of the grammar and every family of instructions.
constexpr std::string_view kPtx = R"(.version 8.0
.target sm_90a
.address_size 64
.extern .func (.param .b32 status) vprintf (.param .b64 pattern, .param .b64 values);
.global .align 1 .b8 text[4] = {37, 100, 10};
.const .align 8 .u64 pointer = generic(text)+1;
.extern .shared .align 128 .b8 arena[];
.func (.param .b32 result) twice (.param .b32 x) {
  .reg .f32 %f<3>;
  ld.param.f32 %f1, [x]; fma.rn.ftz.f32 %f2, %f1, 0f40000000, -1.5e0; st.param.f32 [result+0], %f2; ret;
}
.visible .entry kernel (.param .u64 .ptr .global .align 4 data) .maxntid 128, 1, 1 {
  .local .align 16 .b8 depot[32];
  .shared .align 8 .u64 full;
  .reg .pred %p<3>; .reg .b16 %h<3>; .reg .b32 %r<12>; .reg .b64 %d<6>;
  .loc 1 2 3
  .loc 1 7 1, function_name $name+4, inlined_at 1 2 3
  ld.param.u64 %d1, [data]; mov.u32 %r1, %tid.x; mad.wide.u32 %d2, %r1, 16, %d1; /* own row */
  ld.global.nc.v4.u32 {%r2, %r3, %r4, %r5}, [%d2]; st.local.v2.u32 [depot+8], {%r2, %r3};
  setp.eq.u32 %p1|%p2, %r1, 0; @%p1 mbarrier.init.shared::cta.b64 [full], 1; bar.sync 0;
  @!%p1 bra wait;
  mbarrier.arrive.expect_tx.shared.b64 _, [full], 2048;
  cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [arena], [%d1], 2048, [full];
wait:
  { .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [full], 0; @!p bra again; }
  mov.u32 %r6, arena; shr.u32 %r7, %r6, 4; cvt.u64.u32 %d3, %r7;
  ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r8, %r9}, [%r6+16];
  mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r2, %r3, %r4, %r5}, {%r8, %r9}, {%r8}, {%r2, %r3, %r4, %r5};
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r2, %r3, %r4, %r5}, %d3, %d3, 1, 1, -1, 0, 1;
  wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; fence.proxy.async; barrier.sync 1, 128;
  shfl.sync.bfly.b32 %r10|%p2, %r2, 1, 31, -1; cvt.rn.satfinite.e4m3x2.f32 %h1, %r10, %r3; mov.b32 %r10, {%h1, %h1};
  bfe.s32 %r10, %r10, 3, 0x10; redux.sync.max.u32 %r10, %r10, -1; add.cc.u32 %r10, %r10, 010; div.s32 %r10, %r10, %r1;
  and.b32 %r11, %r1, 1; table: .branchtargets even, odd;
  brx.idx %r11, table;
odd:
  { .param .b32 in; .param .b32 out; st.param.b32 [in], %r10; call.uni (out), twice, (in); ld.param.b32 %r10, [out]; }
even:
  atom.relaxed.gpu.global.cas.b32 %r11, [%d2+4], 0, %r10; mad.lo.u32 %r7, %r1, 16, %r6;
  cp.async.cg.shared.global [%r7], [%d2], 16, 4; cp.async.wait_all;
  { .param .b64 a; .param .b64 b; .param .b32 c; cvta.global.u64 %d4, text; cvta.local.u64 %d5, depot;
    st.param.b64 [a], %d4; st.param.b64 [b], %d5; @%p1 call (c), vprintf, (a, b); }
  ret;
}
.file 1 "kernel.cu"
.section .debug_str { $name: .b8 102, 0 }
)";

std::string run(const std::string& ptx) {
  int polls = 0;
  const auto simulator =
      make_simulator({.interrupted = [&] { return ++polls > 2; }, .print = [](const std::string&) {}});
  std::vector<uint32_t> data(512);
  try {
    return report_of([&] {
      launch_on(*simulator, {.ptx = ptx, .kernels = {{"kernel"}}}, data, {.block = {128, 1, 1}, .shared_bytes = 2048});
    });
  } catch (const Interrupted&) {
    return "endless";
  }
}

/// Words, with dotted modifiers apart, and single other characters.
std::vector<std::string> pieces_of(std::string_view text) {
  std::vector<std::string> pieces{""};
  const auto in_word = [](char c) { return std::isalnum(c) != 0 || c == '%' || c == '_'; };
  for (size_t i = 0; i < text.size(); ++i) {
    if (i > 0 && !(in_word(text[i]) && in_word(text[i - 1]))) pieces.emplace_back();
    pieces.back() += text[i];
  }
  return pieces;
}

std::string mutated(std::vector<std::string> pieces, std::mt19937& random) {
  static const std::vector<std::string> kExtremes{"0",        "-1",   "255", "4294967295", "18446744073709551615",
                                                  "99999999", "\xff", "_"};
  const auto any = [&]() -> std::string& { return pieces[random() % pieces.size()]; };
  // A word of the same sort mostly keeps the text well formed, and so gets further than the parser.
  const auto like = [&](const std::string& piece) {
    while (true) {
      const std::string& other = any();
      if (other[0] == piece[0] || (std::isalpha(other[0]) != 0 && std::isalpha(piece[0]) != 0)) return other;
    }
  };
  for (uint32_t edits = 1 + random() % 2; edits > 0; --edits) {
    std::string* piece = &any();
    const uint32_t kind = random() % 8;
    while (kind > 2 && std::isalnum(static_cast<unsigned char>((*piece)[0])) == 0 && (*piece)[0] != '%') piece = &any();
    *piece = kind == 0   ? " "
             : kind == 1 ? *piece + any()
             : kind == 2 ? any()
             : kind == 3 ? kExtremes[random() % kExtremes.size()]
                         : like(*piece);
  }
  std::string text;
  for (const std::string& piece : pieces) text += piece;
  return text;
}

TEST(MalformedPtx, TheOriginalIsWellFormed) { EXPECT_EQ(run(std::string(kPtx)), ""); }

TEST(MalformedPtx, MutationsRunOrGiveAnError) {
  const char* wanted = std::getenv("FUZZ_RUNS");
  const int runs = wanted != nullptr ? std::stoi(wanted) : 3000;
  const std::vector<std::string> pieces = pieces_of(kPtx);
  std::mt19937 random(1);
  int rejected = 0, executed = 0;
  for (int i = 0; i < runs; ++i) {
    const std::string report = run(mutated(pieces, random));
    ++(report.starts_with("invalid PTX") || report.starts_with("cannot simulate") ? rejected : executed);
  }
  EXPECT_GT(rejected, runs / 10);
  EXPECT_GT(executed, runs / 10);
}

TEST(MalformedPtx, TextThatEndsEarlyIsAnError) {
  for (size_t length = 0; length < kPtx.rfind("ret;"); ++length) {
    EXPECT_TRUE(run(std::string(kPtx.substr(0, length))).starts_with("invalid PTX")) << length;
  }
}

TEST(MalformedPtx, DeepNestingIsAnError) {
  for (const char bracket : {'{', '[', '('}) {
    EXPECT_NE(run(".entry kernel() { mov " + std::string(100000, bracket)).find("nested too deeply"),
              std::string::npos);
  }
  EXPECT_NE(run(".entry kernel() " + std::string(100000, '{')).find("nested too deeply"), std::string::npos);
}

TEST(MalformedPtx, WhatIsNotSimulatedIsNamed) {
  EXPECT_NE(run(".entry kernel() { .reg .b32 a; add.s32.shiny a, a, a; }").find("`add.s32.shiny` is not supported"),
            std::string::npos);
  EXPECT_NE(run(".func f() { call f; } .entry kernel(.param .u64 data) { call f; }").find("stack overflow"),
            std::string::npos);
  EXPECT_NE(run(".entry kernel() { call malloc; }").find("`malloc`, which is not defined"), std::string::npos);
}

}  // namespace
}  // namespace tileweave::sim
