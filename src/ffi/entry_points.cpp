#include "ffi/entry_points.h"

#include <cstdio>
#include <new>
#include <utility>
#include <vector>

#include "ffi/signature.h"
#include "support/error.h"

namespace tileweave::ffi {
namespace {

using runtime::Place;

TVMFFIAny to_any(int32_t type_index, int64_t bits) {
  TVMFFIAny any{};
  any.type_index = type_index;
  any.v_int64 = bits;
  return any;
}

TVMFFIAny view_of_tensor(TVMFFIObjectHandle tensor) { return to_any(kTVMFFITensor, reinterpret_cast<int64_t>(tensor)); }

/// One of the library's own functions, which live as long as the process.
TVMFFIObjectHandle global_function(std::string_view name) {
  const TVMFFIByteArray bytes{name.data(), name.size()};
  TVMFFIObjectHandle function = nullptr;
  check(abi().get_global(&bytes, &function));
  TW_INVARIANT(function != nullptr);
  return function;
}

TVMFFIAny construct(TVMFFIObjectHandle constructor, std::vector<TVMFFIAny> items) {
  TVMFFIAny result{};
  check(abi().call(constructor, items.data(), static_cast<int32_t>(items.size()), &result));
  return result;
}

std::vector<runtime::Argument> to_arguments(std::span<const TVMFFIAny> values) {
  std::vector<runtime::Argument> arguments;
  arguments.reserve(values.size());
  for (const TVMFFIAny& value : values) arguments.push_back(to_argument(value));
  return arguments;
}

void* address_of(const Object& tensor) {
  const DLTensor& view = *TVMFFITensorGetDLTensorPtr(tensor.get());
  return static_cast<char*>(view.data) + view.byte_offset;
}

/// A result for a caller that has no allocator, or whose allocator cannot give these strides.
class OwnTensor {
 public:
  OwnTensor(runtime::Storage storage, Place place, std::shared_ptr<runtime::Device> device)
      : storage_(std::move(storage)), device_(std::move(device)) {
    managed_.dl_tensor = {.device = to_dlpack(place),
                          .ndim = static_cast<int32_t>(storage_.shape.size()),
                          .dtype = to_dlpack(storage_.dtype),
                          .shape = storage_.shape.data(),
                          .strides = storage_.strides.data()};
    managed_.manager_ctx = this;
    managed_.deleter = [](DLManagedTensor* self) { delete static_cast<OwnTensor*>(self->manager_ctx); };
    managed_.dl_tensor.data = device_->allocate(std::max<size_t>(storage_.bytes, 1));
  }
  OwnTensor(const OwnTensor&) = delete;
  OwnTensor& operator=(const OwnTensor&) = delete;
  ~OwnTensor() { device_->release(managed_.dl_tensor.data); }

  static Object to_object(std::unique_ptr<OwnTensor> tensor) {
    TVMFFIObjectHandle handle = nullptr;
    check(abi().adopt_tensor(&tensor.release()->managed_, 0, 0, &handle));
    return Object(handle);
  }

 private:
  runtime::Storage storage_;
  std::shared_ptr<runtime::Device> device_;
  DLManagedTensor managed_{};  // NOLINT(bugprone-invalid-enum-default-initialization)
};

bool is_row_major(const runtime::Storage& storage) {
  int64_t dense = 1;
  for (size_t axis = storage.shape.size(); axis-- > 0; dense *= storage.shape[axis]) {
    if (storage.shape[axis] > 1 && storage.strides[axis] != dense) return false;
  }
  return true;
}

class FfiEnvironment final : public runtime::Environment {
 public:
  runtime::Stream stream(Place place) override {
    return place.kind == Place::Kind::Cuda ? abi().current_stream(kDLCUDA, place.index) : nullptr;
  }

  void* allocate_result(const runtime::Storage& storage, Place place,
                        const std::shared_ptr<runtime::Device>& device) override {
    const bool from_caller = abi().current_allocator() != nullptr && is_row_major(storage);
    results_.push_back(from_caller ? allocate(storage.dtype, storage.shape, place)
                                   : OwnTensor::to_object(std::make_unique<OwnTensor>(storage, place, device)));
    return address_of(results_.back());
  }

  // Frameworks free in stream order, so scratch may go back as soon as the work is queued.
  void* allocate_scratch(size_t bytes, Place place) override {
    if (abi().current_allocator() == nullptr) return nullptr;
    return address_of(scratch_.emplace_back(allocate(kUInt8, {static_cast<int64_t>(bytes)}, place)));
  }

  TVMFFIAny take_results() {
    if (results_.empty()) return {};
    if (results_.size() == 1) return view_of_tensor(results_[0].release());
    static auto* const make_array = global_function("ffi.Array");
    std::vector<TVMFFIAny> items;
    for (const Object& result : results_) items.push_back(view_of_tensor(result.get()));
    return construct(make_array, std::move(items));
  }

 private:
  static Object allocate(DType dtype, std::vector<int64_t> shape, Place place) {
    DLTensor prototype{.device = to_dlpack(place),
                       .ndim = static_cast<int32_t>(shape.size()),
                       .dtype = to_dlpack(dtype),
                       .shape = shape.data()};
    TVMFFIObjectHandle tensor = nullptr;
    check(abi().allocate_tensor(&prototype, &tensor));
    return Object(tensor);
  }

  std::vector<Object> results_, scratch_;
};

struct Closure {
  std::shared_ptr<runtime::Launcher> launcher;
  EntryPoint entry;

  static int call(void* self, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) {
    const auto& [launcher, entry] = *static_cast<Closure*>(self);
    return enter(*launcher, entry, {arguments, static_cast<size_t>(count)}, *result);
  }
};

/// With no C++ backtrace: it tells users nothing, and tvm-ffi takes seconds to read the symbols of a process with
/// torch.
void raise_error(std::string_view kind, std::string_view message) {
  const TVMFFIByteArray kind_bytes{kind.data(), kind.size()};
  const TVMFFIByteArray message_bytes{message.data(), message.size()};
  const TVMFFIByteArray no_backtrace{"", 0};
  TVMFFIObjectHandle error = nullptr;
  if (abi().create_error(&kind_bytes, &message_bytes, &no_backtrace, &error) != 0) throw std::bad_alloc();
  abi().set_raised(Object(error).get());
}

void raise_as_ffi_error(bool simulated) {
  try {
    throw;
  } catch (const ErrorAlreadyRaised&) {
    return;
  } catch (const CallerErrorPending&) {
    raise_error("EnvErrorAlreadySet", "");
  } catch (const runtime::ArgumentCountError& error) {
    raise_error("ValueError", error.what());
  } catch (const runtime::ArgumentError& error) {
    raise_error("RuntimeError", error.what());
  } catch (const InternalError& error) {
    raise_error("tileweave.InternalError", error.what());
  } catch (const std::bad_alloc&) {
    raise_error("MemoryError", "out of host memory");
  } catch (const std::exception& error) {
    raise_error(simulated ? "tileweave.SimulationError" : "RuntimeError", error.what());
  }
}

}  // namespace

TVMFFIAny call(runtime::Launcher& launcher, std::span<const TVMFFIAny> arguments) {
  FfiEnvironment environment;
  launcher.call(to_arguments(arguments), environment);
  return environment.take_results();
}

TVMFFIAny result_layouts(runtime::Launcher& launcher, std::span<const TVMFFIAny> arguments) {
  static auto* const make_shape = global_function("ffi.Shape");
  std::vector<TVMFFIAny> numbers;
  for (const runtime::Storage& storage : launcher.results(to_arguments(arguments))) {
    for (const int64_t extent : storage.shape) numbers.push_back(to_any(kTVMFFIInt, extent));
    for (const int64_t stride : storage.strides) numbers.push_back(to_any(kTVMFFIInt, stride));
  }
  return construct(make_shape, std::move(numbers));
}

TVMFFIAny signature(runtime::Launcher& launcher, std::span<const TVMFFIAny> /*arguments*/) {
  const std::string json = signature_json(launcher.artifact().plan, launcher.memory());
  const TVMFFIByteArray bytes{json.data(), json.size()};
  TVMFFIAny result{};
  check(abi().make_string(&bytes, &result));
  return result;
}

int raise_current_exception(bool simulated) noexcept {
  try {
    raise_as_ffi_error(simulated);
  } catch (const std::exception& error) {
    // The caller uses the convention without the library, so there is nowhere to leave an error.
    static_cast<void>(std::fprintf(stderr, "tileweave: %s\n", error.what()));
  }
  return -1;
}

int enter(runtime::Launcher& launcher, EntryPoint entry, std::span<const TVMFFIAny> arguments,
          TVMFFIAny& result) noexcept {
  try {
    result = entry(launcher, arguments);
    return 0;
  } catch (...) {
    return raise_current_exception(launcher.memory() == Place::Kind::Host);
  }
}

Object make_function(std::shared_ptr<runtime::Launcher> launcher, EntryPoint entry) {
  const auto create = abi().create_function;
  const auto destroy = [](void* self) { delete static_cast<Closure*>(self); };
  TVMFFIObjectHandle function = nullptr;
  check(create(new Closure{std::move(launcher), entry}, Closure::call, destroy, &function));
  return Object(function);
}

}  // namespace tileweave::ffi
