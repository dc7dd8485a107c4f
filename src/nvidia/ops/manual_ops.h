#pragma once

#include "ir/manual_ops.h"
#include "nvidia/ops/machine_ops.h"

/// The statements of ir/manual_ops.h that change once their instructions are chosen.
namespace tileweave::nvidia {

/// A wgmma whose wait its author has placed, and which the compiler therefore neither moves nor waits for.
struct DetachedGemm {
  static constexpr std::string_view kName = "detached_gemm";
  static constexpr bool kCollective = true;
  TensorGemm gemm;

  void fields(ir::Fields& f) { gemm.fields(f); }
  void effects(ir::Effects& e) const { gemm.effects(e); }
};

/// How to carry out `copy`, which holds one `ir::TmaCopy`.
struct BoxedTmaCopy {
  static constexpr std::string_view kName = "boxed_tma_copy";
  TmaTransfer transfer;
  ir::Block copy;

  void fields(ir::Fields& f) {
    transfer.fields(f);
    f.block("copy", copy);
  }
};

}  // namespace tileweave::nvidia
