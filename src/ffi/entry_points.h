#pragma once

#include <memory>
#include <span>

#include "ffi/abi.h"
#include "runtime/launcher.h"

/// A launcher as three functions of tvm-ffi's calling convention. Compiled kernels and exported libraries have the
/// same.
namespace tileweave::ffi {

using EntryPoint = TVMFFIAny (*)(runtime::Launcher& launcher, std::span<const TVMFFIAny> arguments);

/// Launches on the caller's current stream. Given only the inputs, it allocates the results, from the caller's
/// framework if that has an allocator, and returns one tensor or an array of them. Given the results as well, after
/// the inputs, it fills those and returns nothing.
TVMFFIAny call(runtime::Launcher& launcher, std::span<const TVMFFIAny> arguments);

/// Checks the inputs, and returns as one `Shape` the shape and then the strides of each result.
TVMFFIAny result_layouts(runtime::Launcher& launcher, std::span<const TVMFFIAny> arguments);

/// Returns `signature_json`.
TVMFFIAny signature(runtime::Launcher& launcher, std::span<const TVMFFIAny> arguments);

/// An exception that the calling language holds already, such as an interrupt, is to be raised.
class CallerErrorPending : public std::exception {};

/// Hands the exception being handled to tvm-ffi, and returns the status that says so.
int raise_current_exception(bool simulated) noexcept;

/// Runs `entry` and returns its status, as the convention asks.
int enter(runtime::Launcher& launcher, EntryPoint entry, std::span<const TVMFFIAny> arguments,
          TVMFFIAny& result) noexcept;

/// A tvm-ffi function that keeps `launcher` alive.
Object make_function(std::shared_ptr<runtime::Launcher> launcher, EntryPoint entry);

}  // namespace tileweave::ffi
