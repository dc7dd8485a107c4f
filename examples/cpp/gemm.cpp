// Builds a tiled GEMM, compiles it, and runs it on the GPU if there is one, else on the simulator.
// `gemm FILE` also saves the artifact, for run_artifact.cpp.

#include <tileweave/tileweave.h>

#include <cstdio>

#include "product_check.h"

tw::Function matmul(int tile_m, int tile_n, int tile_k, int stages) {
  using enum tw::DType;
  tw::Builder b("matmul");
  const tw::Expr m = b.size("m"), n = b.size("n"), k = b.size("k");
  const tw::Buffer A = b.tensor("A", {m, k}, Float16);
  const tw::Buffer B = b.tensor("B", {k, n}, Float16);
  const tw::Buffer C = b.output("C", {m, n}, Float16);

  b.kernel({ceil_div(n, tile_n), ceil_div(m, tile_m)}, 256, [&](tw::Expr bx, tw::Expr by) {
    const tw::Buffer A_tile = b.shared("A_tile", {tile_m, tile_k}, Float16);
    const tw::Buffer B_tile = b.shared("B_tile", {tile_k, tile_n}, Float16);
    const tw::Buffer acc = b.fragment("acc", {tile_m, tile_n}, Float32);
    b.fill(acc, 0);
    b.pipelined(ceil_div(k, tile_k), stages, [&](tw::Expr step) {
      b.copy(A[{by * tile_m, step * tile_k}], A_tile);
      b.copy(B[{step * tile_k, bx * tile_n}], B_tile);
      b.gemm(A_tile, B_tile, acc);
    });
    b.copy(acc, C[{by * tile_m, bx * tile_n}]);
  });
  return b.finish();
}

int main(int argc, char** argv) try {
  const tw::Device device = tw::gpu_count() > 0 ? tw::gpu() : tw::simulator();
  const tw::Artifact artifact = tw::compile(matmul(128, 128, 64, 3), {.arch = device.arch()});
  if (argc > 1) artifact.save(argv[1]);
  return multiplies(artifact, device, 200, 136, 264) ? 0 : 1;
} catch (const tw::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
