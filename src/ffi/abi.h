#pragma once

#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <memory>
#include <optional>
#include <string_view>

#include "runtime/argument.h"

/// apache-tvm-ffi's C interface. A process has one copy of that library, which whoever calls a kernel has loaded, so
/// its functions are looked up at first use and nothing links to it.
namespace tileweave::ffi {

#define TW_FFI_FUNCTIONS(X)                                      \
  X(create_function, TVMFFIFunctionCreate)                       \
  X(get_global, TVMFFIFunctionGetGlobal)                         \
  X(call, TVMFFIFunctionCall)                                    \
  X(release, TVMFFIObjectDecRef)                                 \
  X(create_error, TVMFFIErrorCreate)                             \
  X(set_raised, TVMFFIErrorSetRaised)                            \
  X(make_string, TVMFFIStringFromByteArray)                      \
  X(adopt_tensor, TVMFFITensorFromDLPack)                        \
  X(current_stream, TVMFFIEnvGetStream)                          \
  X(current_allocator, TVMFFIEnvGetDLPackManagedTensorAllocator) \
  X(allocate_tensor, TVMFFIEnvTensorAlloc)

struct Abi {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is being declared.
#define TW_DECLARE(member, symbol) decltype(&(symbol)) member = nullptr;
  TW_FFI_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
};

const Abi& abi();

/// A function of the library failed, and has left its error where the caller will look for it.
class ErrorAlreadyRaised : public std::exception {};
void check(int status);

struct Release {
  void operator()(TVMFFIObjectHandle object) const { abi().release(object); }
};
using Object = std::unique_ptr<void, Release>;

std::optional<DType> from_dlpack(DLDataType type);
/// Throws `ArgumentError` for a type that DLPack lacks.
DLDataType to_dlpack(DType type);
DLDevice to_dlpack(runtime::Place place);

/// A view of `value`, which must outlive it.
runtime::Argument to_argument(const TVMFFIAny& value);

}  // namespace tileweave::ffi
