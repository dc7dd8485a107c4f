#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/launch_plan.h"
#include "runtime/argument.h"
#include "support/text.h"

namespace tileweave::runtime {

/// An array for the launcher to allocate. Types narrower than a byte are packed along the last axis.
struct Storage {
  DType dtype;
  std::vector<int64_t> shape, strides;
  size_t bytes = 0;
};

/// The arguments of one call, checked, and the symbols that follow from them. The arguments must outlive it.
struct Binding {
  struct Value {
    uint64_t bits = 0;  // An address, or a scalar.
    size_t bytes = 0;   // How far a tensor reaches from its address.
    bool passed = false;
    bool has_gaps = false;               // It is an output, and a view to which some of those bytes do not belong.
    const TensorView* tensor = nullptr;  // The argument, if it is a tensor.

    void* address() const { return reinterpret_cast<void*>(bits); }
  };

  std::vector<Value> parameters;
  std::vector<int64_t> symbols;
  std::optional<Place> place;  // Of the tensors on the device, if there are any.
  std::vector<int> left_out;   // The tensor parameters that got None.
};

/// Matches arguments with a plan's parameters. Every failure is an `ArgumentError`.
///
/// Symbols come from scalar parameters first, then from dimensions, then from strides. Each is solved from the first
/// place where it is the only unknown and occurs linearly, and checked in all the others. A stride that cannot matter,
/// that of an empty tensor or of an axis of one element, is never checked. A size that only tensors passed as None have
/// is zero.
class Binder {
 public:
  /// `plan` must outlive the binder. Tensors must be in `memory`.
  Binder(const plan::LaunchPlan& plan, Place::Kind memory);

  /// `arguments` are the inputs in order. A caller that allocates the results itself passes them after the inputs.
  Binding bind(std::span<const Argument> arguments) const;

  /// Fails if this plan's code may access a tensor that got None. `bind` has done so for its own plan.
  void check_left_out(const Binding& binding) const;

  Storage storage(int parameter, const Binding& binding) const;
  int64_t evaluate(const plan::IntExpr& expr, const Binding& binding) const;

  /// For messages: ` (n = 4, k = 8)`, or nothing if `expr` has no symbols.
  std::string symbol_values(const plan::IntExpr& expr, const Binding& binding) const;

  template <class... Args>
  [[noreturn]] void fail(FormatString<Args...> pattern, const Args&... args) const {
    throw ArgumentError(plan_.name + ": " + format(pattern, args...));
  }

 private:
  class Call;

  const plan::LaunchPlan& plan_;
  Place::Kind memory_;
  std::vector<int> order_;  // The parameter of each argument.
  std::vector<int> needed_symbols_;
};

}  // namespace tileweave::runtime
