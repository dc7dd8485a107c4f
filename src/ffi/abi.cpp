#include "ffi/abi.h"

#include <dlfcn.h>

#include <array>
#include <stdexcept>

#include "support/text.h"

namespace tileweave::ffi {
namespace {

struct TypeCode {
  Scalar scalar;
  DLDataTypeCode code;
  int bits;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {Scalar::Float16, kDLFloat, 16},
    {Scalar::BFloat16, kDLBfloat, 16},
    {Scalar::Float32, kDLFloat, 32},
    {Scalar::Float64, kDLFloat, 64},
    {Scalar::Int4, kDLInt, 4},
    {Scalar::Int8, kDLInt, 8},
    {Scalar::Int16, kDLInt, 16},
    {Scalar::Int32, kDLInt, 32},
    {Scalar::Int64, kDLInt, 64},
    {Scalar::UInt4, kDLUInt, 4},
    {Scalar::UInt8, kDLUInt, 8},
    {Scalar::UInt16, kDLUInt, 16},
    {Scalar::UInt32, kDLUInt, 32},
    {Scalar::UInt64, kDLUInt, 64},
    {Scalar::Bool, kDLBool, 8},
    {Scalar::Float4E2M1, kDLFloat4_e2m1fn, 4},
    {Scalar::Float8E4M3, kDLFloat8_e4m3, 8},
    {Scalar::Float8E4M3FN, kDLFloat8_e4m3fn, 8},
    {Scalar::Float8E4M3FNUZ, kDLFloat8_e4m3fnuz, 8},
    {Scalar::Float8E5M2, kDLFloat8_e5m2, 8},
    {Scalar::Float8E5M2FNUZ, kDLFloat8_e5m2fnuz, 8},
    {Scalar::Float8E8M0, kDLFloat8_e8m0fnu, 8},
    {Scalar::Handle, kDLOpaqueHandle, 64},
});

template <class Function>
void look_up(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  if (function == nullptr) throw std::runtime_error(format("apache-tvm-ffi is not loaded, or lacks {}", symbol));
}

Abi find_abi() {
  void* library = dlopen("libtvm_ffi.so", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) library = RTLD_DEFAULT;  // The program may have linked it statically.
  Abi found;
#define TW_LOOK_UP(member, symbol) look_up(library, #symbol, found.member);
  TW_FFI_FUNCTIONS(TW_LOOK_UP)
#undef TW_LOOK_UP
  return found;
}

runtime::Place from_dlpack(DLDevice device) {
  using Kind = runtime::Place::Kind;
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return {Kind::Host, 0};
    case kDLCUDA:
    case kDLCUDAManaged: return {Kind::Cuda, device.device_id};
    default: return {Kind::Other, device.device_id};
  }
}

runtime::TensorView view_of(const DLTensor& tensor) {
  const auto rank = static_cast<size_t>(tensor.ndim);
  return {.data = static_cast<char*>(tensor.data) + tensor.byte_offset,
          .place = from_dlpack(tensor.device),
          .dtype = ffi::from_dlpack(tensor.dtype),
          .shape = {tensor.shape, rank},
          .strides = {tensor.strides, tensor.strides != nullptr ? rank : 0}};
}

}  // namespace

const Abi& abi() {
  static const Abi found = find_abi();
  return found;
}

void check(int status) {
  if (status != 0) throw ErrorAlreadyRaised();
}

std::optional<DType> from_dlpack(DLDataType type) {
  for (const auto& [scalar, code, bits] : kTypeCodes) {
    if (code == type.code && bits == type.bits && type.lanes > 0) return DType{scalar, type.lanes};
  }
  return std::nullopt;
}

DLDataType to_dlpack(DType type) {
  for (const auto& [scalar, code, bits] : kTypeCodes) {
    if (scalar != type.scalar) continue;
    return {static_cast<uint8_t>(code), static_cast<uint8_t>(bits), static_cast<uint16_t>(type.lanes)};
  }
  throw runtime::ArgumentError(format("DLPack has no type {}", type));
}

DLDevice to_dlpack(runtime::Place place) {
  return {place.kind == runtime::Place::Kind::Cuda ? kDLCUDA : kDLCPU, place.index};
}

runtime::Argument to_argument(const TVMFFIAny& value) {
  switch (value.type_index) {
    case kTVMFFITensor: return view_of(*TVMFFITensorGetDLTensorPtr(value.v_obj));
    case kTVMFFIDLTensorPtr: return view_of(*static_cast<const DLTensor*>(value.v_ptr));
    case kTVMFFINone: return runtime::NoneArgument{};
    case kTVMFFIBool:
    case kTVMFFIInt: return value.v_int64;
    case kTVMFFIFloat: return value.v_float64;
    case kTVMFFIOpaquePtr: return value.v_ptr;
    default: return runtime::ForeignArgument{};
  }
}

}  // namespace tileweave::ffi
