#pragma once

#include "nvidia/ops/gemm_tiling.h"

/// The registers that tell sparse tensor-core instructions where the kept elements of A lie.
///
/// For one instruction, rows `r` and `r + 8` of a warp's 16 have their metadata in lanes `4r` to `4r + 3`:
///
///                        lane 4r              lane 4r + 1          lane 4r + 2         lane 4r + 3
///     8-bit elements     row r, first half    row r + 8, first     row r, second       row r + 8, second
///     wider ones         both rows, first     both rows, second    not read            not read
///
/// So the words form a tile with a row for each such pair, and with four or two columns for each step of K.
namespace tileweave::nvidia {

/// Of that tile, for elements of `type`. A thread's registers go along K first, one for each step.
layout::RegisterLayout metadata_layout(const GemmTiling& tiling, DType type);

/// The loop that fills the tile `words` from the metadata of `gemm`.
ir::Stmt gather_metadata(const ir::Gemm& gemm, const ir::Buffer& words, const Location& at);

}  // namespace tileweave::nvidia
