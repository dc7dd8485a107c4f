#pragma once

#include "ir/manual_ops.h"
#include "nvidia/ops/machine_ops.h"

/// The statements of ir/manual_ops.h that change once their instructions are chosen.
namespace tileweave::nvidia {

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
