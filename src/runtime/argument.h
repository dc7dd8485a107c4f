#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>

#include "support/dtype.h"

/// What a caller hands to a kernel, in no framework's terms.
namespace tileweave::runtime {

/// Where a tensor's memory is.
struct Place {
  enum class Kind : uint8_t { Host, Cuda, Other };
  Kind kind = Kind::Host;
  int index = 0;
  bool operator==(const Place&) const = default;
};

/// As torch writes it: `cpu`, `cuda:1`.
std::string to_text(Place place);

struct TensorView {
  void* data = nullptr;
  Place place;
  std::optional<DType> dtype;  // Nothing for a type that the language lacks.
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;  // In elements; empty means row-major.
};

/// In elements.
int64_t stride_of(const TensorView& tensor, size_t axis);

struct NoneArgument {};
/// Something that no parameter takes, such as a string.
struct ForeignArgument {};

/// An integer is a `uint64_t` only if it is 2^63 or more.
using Argument = std::variant<NoneArgument, int64_t, uint64_t, double, void*, TensorView, ForeignArgument>;

/// The arguments of a call do not fit the kernel. Nothing has been launched.
class ArgumentError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class ArgumentCountError : public ArgumentError {
 public:
  using ArgumentError::ArgumentError;
};

/// Whether a tensor declared with one type may be passed with another.
bool accepts(DType declared, DType actual);

/// The type of the array that holds a tensor which the launcher allocates.
DType storage_type(DType declared);

/// The bits that a kernel gets for a scalar parameter, or nothing if the argument is of the wrong kind or too large.
/// A uint64 also takes a pointer, which is how tvm-ffi can carry the upper half of its range.
std::optional<uint64_t> scalar_bits(DType declared, const Argument& argument);

/// Whether the integer type `type` can hold `value`.
bool fits(DType type, int64_t value);

/// For messages: `None`, `the integer 3`, `a tensor`.
std::string describe(const Argument& argument);

}  // namespace tileweave::runtime
