// Calls an exported `c = a + b`, compiled for the simulator, from a program that knows only tvm-ffi.

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>

#include <cstdio>

int main(int /*argc*/, char** argv) {
  const tvm::ffi::Module library = tvm::ffi::Module::LoadFromFile(argv[1]);
  const tvm::ffi::Function add = library->GetFunction("main").value();

  float values[] = {1, 2, 3};
  int64_t shape[] = {3};
  DLTensor input{values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, nullptr, 0};
  const auto sum = add(&input, &input).cast<tvm::ffi::Tensor>();
  const auto* result = static_cast<const float*>(sum.data_ptr());
  std::printf("%g %g %g\n", result[0], result[1], result[2]);

  try {
    add(&input);
  } catch (const tvm::ffi::Error& error) {
    std::puts(error.kind().c_str());
  }
}
