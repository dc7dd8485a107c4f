// Runs a GEMM that was compiled earlier, by gemm.cpp or from Python. It links no compiler and needs no NVRTC.

#include <tileweave/runtime.h>
#ifdef SIMULATE
#include <tileweave/simulator.h>
#endif

#include <cstdio>

#include "product_check.h"

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s FILE\n", argv[0]);
    return 2;
  }
  const tw::Artifact artifact = tw::Artifact::load(argv[1]);
#ifdef SIMULATE
  const tw::Device device = tw::simulator();
#else
  const tw::Device device = tw::gpu();
#endif
  // The rows of the second product are not aligned, so it takes the artifact's general variant.
  return multiplies(artifact, device, 200, 136, 264) && multiplies(artifact, device, 33, 17, 65) ? 0 : 1;
} catch (const tw::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
