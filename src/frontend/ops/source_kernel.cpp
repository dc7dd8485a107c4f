#include "frontend/ops/source_kernel.h"

#include <algorithm>
#include <vector>

#include "frontend/ops/access.h"
#include "frontend/ops/hints.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"

namespace tileweave::frontend {
namespace {

// The user's kernel becomes a device function, so that ours can call it.
constexpr const char* kBefore = R"(#undef __global__
#undef __launch_bounds__
#define __global__ __device__ __forceinline__
#define __launch_bounds__(...)
)";

// NVRTC cannot push and pop its own macros.
constexpr const char* kAfter = R"(
#undef __global__
#undef __launch_bounds__
#define __global__ __attribute__((global))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__))))";

// A launch does not check types either: each parameter takes the next value, whatever it points to.
constexpr const char* kLauncher = R"(template <int... kIndex, class... Parameters>
__device__ __forceinline__ void tw_enter(void (*entry)(Parameters...), const long long* values) {
  if constexpr (sizeof...(kIndex) == sizeof...(Parameters)) {
    entry((Parameters)values[kIndex]...);
  } else {
    tw_enter<kIndex..., (int)sizeof...(kIndex)>(entry, values);
  }
}

template <class... Parameters>
constexpr __device__ int tw_arity(void (*)(Parameters...)) { return sizeof...(Parameters); }

template <auto kEntry, class... Values>
__device__ __forceinline__ void tw_launch(Values... values) {
  static_assert(tw_arity(kEntry) <= sizeof...(Values),
                "a source kernel gets only the function's tensors and the variables in their shapes and strides");
  const long long all[] = {values..., 0};
  tw_enter<>(kEntry, all);
})";

}  // namespace

void call_source_kernel(Builder& b, const std::string& source, const std::string& entry) {
  std::vector<Buffer> tensors;
  for (const Parameter& parameter : b.parameters()) {
    if (parameter.tensor) tensors.push_back(parameter.tensor);
  }
  std::vector<Var> sizes = b.sizes_of_parameters();
  const auto by_name = [](const auto& first, const auto& second) { return first->name < second->name; };
  std::ranges::stable_sort(tensors, by_name);
  std::ranges::stable_sort(sizes, by_name);

  std::vector<Expr> args;
  args.reserve(tensors.size() + sizes.size());
  for (const Buffer& tensor : tensors) args.push_back(reinterpret(kInt64, address(b, tensor)));
  for (const Var& size : sizes) args.push_back(scalar::convert(kInt64, size));
  import_source(b, kLauncher);
  import_source(b, kBefore + source + kAfter);
  b.emit(ExternCall{format("tw_launch<{}>", entry), args, {}});
}

}  // namespace tileweave::frontend
