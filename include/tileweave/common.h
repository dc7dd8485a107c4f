#pragma once

#include <cstdint>
#include <memory>
#include <source_location>
#include <stdexcept>
#include <string>
#include <utility>

/// tileweave's C++ interface. Nothing in `tw::detail` is part of it.
namespace tw {

/// The caller's line. Functions take one as their last argument, and errors and the simulator's reports name it.
using Where = std::source_location;

/// The type of a value, or of a tensor's elements.
enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  Float8E8M0,
};

/// What every failure derives from. `what()` starts with the file and line. One of this very class is tileweave's bug.
class Error : public std::runtime_error {
 public:
  Error(const std::string& text, const std::string& file, int line)
      : std::runtime_error(text), file_(std::make_shared<const std::string>(file)), line_(line) {}

  const std::string& file() const { return *file_; }
  int line() const { return line_; }

 private:
  std::shared_ptr<const std::string> file_;  // Shared, so that copying an error cannot throw.
  int line_;
};

/// The kernel has no meaning or does not fit the architecture, or NVRTC is missing.
class CompileError : public Error {
  using Error::Error;
};

/// The arguments of a call do not fit. Nothing has been launched.
class ArgumentError : public Error {
  using Error::Error;
};

/// An artifact cannot be read or written, is damaged, or has another format version.
class ArtifactError : public Error {
  using Error::Error;
};

/// The driver is missing or refused, a kernel's requirement failed, or the simulator found a fault.
class DeviceError : public Error {
  using Error::Error;
};

namespace detail {

/// A shared reference to an object of the library. It has no move operations, and so is never empty.
template <class State>
class Handle {
 public:
  explicit Handle(std::shared_ptr<State> state) : state_(std::move(state)) {}
  explicit Handle(std::nullptr_t) = delete;
  Handle(const Handle&) = default;
  Handle& operator=(const Handle&) = default;

  friend const std::shared_ptr<State>& state_of(const Handle& handle) { return handle.state_; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace detail
}  // namespace tw
