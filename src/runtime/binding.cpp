#include "runtime/binding.h"

#include <algorithm>
#include <utility>

#include "plan/plan_text.h"
#include "support/math.h"

namespace tileweave::runtime {
namespace {

using plan::IntExpr;
using plan::Parameter;

std::string tuple_text(std::span<const int64_t> values) {
  return format("({}{})", join(std::vector<int64_t>(values.begin(), values.end())), values.size() == 1 ? "," : "");
}

bool is_empty(const TensorView& tensor) { return std::ranges::find(tensor.shape, 0) != tensor.shape.end(); }

/// The bytes from the first element to the end of the last, or nothing if that overflows.
std::optional<size_t> reach(const TensorView& tensor) {
  if (is_empty(tensor)) return 0;
  int64_t elements = 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    int64_t step = 0;
    if (__builtin_mul_overflow(tensor.shape[axis] - 1, stride_of(tensor, axis), &step) ||
        __builtin_add_overflow(elements, step, &elements)) {
      return std::nullopt;
    }
  }
  int64_t bits = 0;
  if (__builtin_mul_overflow(elements, tensor.dtype.value_or(kUInt8).bits(), &bits)) return std::nullopt;
  return (static_cast<size_t>(bits) + 7) / 8;
}

bool is_accessed(const Parameter& parameter) { return parameter.read || parameter.written; }

/// The symbols without which a call cannot be made.
std::vector<int> needed_symbols(const plan::LaunchPlan& plan) {
  std::vector<int> needed;
  const auto add = [&](std::span<const IntExpr> exprs) {
    for (const IntExpr& expr : exprs) std::ranges::copy(symbols_of(expr), std::back_inserter(needed));
  };
  for (const Parameter& parameter : plan.parameters) {
    if (parameter.role == Parameter::Role::Input && !is_accessed(parameter)) continue;
    add(parameter.shape);
  }
  for (const plan::Launch& launch : plan.launches) {
    add(launch.grid);
    for (const auto& [kind, index] : launch.arguments) {
      if (kind == plan::KernelArgument::Kind::Symbol) needed.push_back(index);
    }
  }
  std::ranges::sort(needed);
  needed.erase(std::unique(needed.begin(), needed.end()), needed.end());
  return needed;
}

/// Whether the launcher computes with the symbol, which it does in int64, rather than only passing it on.
bool is_evaluated(const plan::LaunchPlan& plan, int symbol) {
  const auto has_symbol = [&](const IntExpr& expr) { return std::ranges::count(symbols_of(expr), symbol) > 0; };
  const auto any_has_symbol = [&](std::span<const IntExpr> exprs) { return std::ranges::any_of(exprs, has_symbol); };
  return std::ranges::any_of(plan.parameters, any_has_symbol, &Parameter::shape) ||
         std::ranges::any_of(plan.parameters, any_has_symbol, &Parameter::strides) ||
         std::ranges::any_of(plan.launches, any_has_symbol, &plan::Launch::grid) ||
         std::ranges::any_of(plan.launches, has_symbol, &plan::Launch::more_shared_bytes) ||
         std::ranges::any_of(plan.checks, has_symbol, &plan::Check::holds);
}

bool may_be_left_out(const Parameter& parameter) {
  return parameter.role == Parameter::Role::Input &&
         (!is_accessed(parameter) || parameter.needed_if != IntExpr::constant(1));
}

}  // namespace

/// The work of one `bind`.
class Binder::Call {
 public:
  explicit Call(const Binder& binder) : binder_(binder), plan_(binder.plan_), sources_(plan_.symbols.size(), kUnknown) {
    binding_.parameters.resize(plan_.parameters.size());
    binding_.symbols.resize(plan_.symbols.size());
    slots_.reserve(plan_.parameters.size() * 8);
  }

  Binding bind(std::span<const Argument> arguments) && {
    for (size_t i = 0; i < arguments.size(); ++i) take(binder_.order_[i], arguments[i]);
    if (!plan_.symbols.empty()) solve_symbols();
    // A wrong shape brings wrong strides with it, so it is reported first.
    for (const Slot::Kind kind : {Slot::Kind::Dimension, Slot::Kind::Stride}) {
      for (const Slot& slot : slots_) {
        if (slot.kind == kind) check(slot);
      }
    }
    binder_.check_left_out(binding_);
    for (const plan::Check& check : plan_.checks) {
      if (binder_.evaluate(check.holds, binding_) != 0) continue;
      binder_.fail("the arguments{} break the requirement at {}{}{}", binder_.symbol_values(check.holds, binding_),
                   check.at, check.message.empty() ? "" : ": " + check.message, quote_source(check.at));
    }
    return std::move(binding_);
  }

 private:
  static constexpr int kUnknown = -1;

  /// One dimension or stride of an argument, in the declared type's elements.
  struct Slot {
    enum class Kind : uint8_t { Dimension, Stride, IdleStride };
    Kind kind;
    int parameter;
    size_t axis;
    const IntExpr* declared;
    int64_t actual;
    int packing;  // How many declared elements one element of the argument holds.
    const TensorView* tensor;
  };

  const std::string& name(int parameter) const { return plan_.parameters[parameter].name; }

  void take(int index, const Argument& argument) {
    binding_.parameters[index].passed = true;
    switch (plan_.parameters[index].kind) {
      case Parameter::Kind::Tensor: return take_tensor(index, argument);
      case Parameter::Kind::Scalar: return take_scalar(index, argument);
      case Parameter::Kind::Pointer: return take_pointer(index, argument);
    }
  }

  void take_scalar(int index, const Argument& argument) {
    const Parameter& parameter = plan_.parameters[index];
    const std::optional<uint64_t> bits = scalar_bits(parameter.dtype, argument);
    if (!bits) {
      binder_.fail("`{}` must be a number that {} can hold, but is {}", name(index), parameter.dtype,
                   describe(argument));
    }
    binding_.parameters[index].bits = *bits;
    if (parameter.symbol < 0) return;
    if (parameter.dtype.is_unsigned_int() && !std::in_range<int64_t>(*bits) && is_evaluated(plan_, parameter.symbol)) {
      binder_.fail("`{}` is used in a size or a condition outside the kernel, so it must be below 2^63, but is {}",
                   name(index), *bits);
    }
    define(parameter.symbol, static_cast<int64_t>(*bits), index);
  }

  void take_pointer(int index, const Argument& argument) {
    uint64_t& bits = binding_.parameters[index].bits;
    if (const auto* tensor = std::get_if<TensorView>(&argument)) {
      take_memory(index, *tensor);
    } else if (const auto* integer = std::get_if<int64_t>(&argument)) {
      bits = static_cast<uint64_t>(*integer);
    } else if (const auto* pointer = std::get_if<void*>(&argument)) {
      bits = reinterpret_cast<uint64_t>(*pointer);
    } else if (!std::holds_alternative<NoneArgument>(argument)) {
      binder_.fail("`{}` must be a tensor or an address, but is {}", name(index), describe(argument));
    }
  }

  void take_tensor(int index, const Argument& argument) {
    const Parameter& parameter = plan_.parameters[index];
    const auto* tensor = std::get_if<TensorView>(&argument);
    if (tensor == nullptr) {
      if (std::holds_alternative<NoneArgument>(argument) && may_be_left_out(parameter))
        return binding_.left_out.push_back(index);
      binder_.fail("`{}` must be a tensor of {} with shape {}, but is {}", name(index), parameter.dtype,
                   to_text(parameter.shape, plan_), describe(argument));
    }
    if (!tensor->dtype || !accepts(parameter.dtype, *tensor->dtype)) {
      binder_.fail("`{}` must have dtype {}, but has {}", name(index), parameter.dtype,
                   tensor->dtype ? to_text(*tensor->dtype) : "one that kernels cannot use");
    }
    if (tensor->shape.size() != parameter.shape.size()) {
      binder_.fail("`{}` must have rank {}, with shape {}, but has rank {}, with shape {}", name(index),
                   parameter.shape.size(), to_text(parameter.shape, plan_), tensor->shape.size(),
                   tuple_text(tensor->shape));
    }
    take_memory(index, *tensor);
    const auto element_bytes = static_cast<uint64_t>(parameter.dtype.element().bytes());
    if (binding_.parameters[index].bits % element_bytes != 0 && !is_empty(*tensor)) {
      binder_.fail("`{}` must start at a multiple of {} bytes, as every {} does", name(index), element_bytes,
                   parameter.dtype);
    }
    add_slots(index, *tensor, tensor->dtype->bits() / parameter.dtype.bits());
  }

  void take_place(int index, const TensorView& tensor) {
    if (plan_.parameters[index].host_mapped) {
      if (tensor.place.kind == Place::Kind::Host) return;
      binder_.fail("`{}` is host-mapped, so it must be on the cpu device, but is on {}", name(index), tensor.place);
    }
    if (tensor.place.kind != binder_.memory_) {
      const char* wanted = binder_.memory_ == Place::Kind::Host
                               ? "the cpu device, as the kernel was compiled for the simulator"
                               : "a cuda device";
      binder_.fail("`{}` must be on {}, but is on {}", name(index), wanted, tensor.place);
    }
    if (!binding_.place) {
      binding_.place = tensor.place;
      first_tensor_ = index;
    } else if (tensor.place != *binding_.place) {
      binder_.fail("`{}` must be on device {}, like `{}`, but is on {}", name(index), *binding_.place,
                   name(first_tensor_), tensor.place);
    }
  }

  void take_memory(int index, const TensorView& tensor) {
    take_place(index, tensor);
    for (size_t axis = 0; axis < tensor.strides.size(); ++axis) {
      if (tensor.strides[axis] >= 0 || tensor.shape[axis] <= 1) continue;
      binder_.fail("`{}` must have no negative stride, but has strides {}", name(index), tuple_text(tensor.strides));
    }
    const std::optional<size_t> bytes = reach(tensor);
    if (!bytes) binder_.fail("`{}` is larger than any memory", name(index));
    if (tensor.data == nullptr && *bytes > 0) binder_.fail("`{}` has elements, but no memory", name(index));
    const bool has_gaps = plan_.parameters[index].role == Parameter::Role::Output &&
                          reach({.dtype = tensor.dtype, .shape = tensor.shape}) < bytes;
    binding_.parameters[index] = {reinterpret_cast<uint64_t>(tensor.data), *bytes, true, has_gaps, &tensor};
  }

  void add_slots(int index, const TensorView& tensor, int packing) {
    const Parameter& parameter = plan_.parameters[index];
    const bool empty = is_empty(tensor);
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const bool last = axis + 1 == tensor.shape.size();
      const int64_t extent = tensor.shape[axis] * (last ? packing : 1);
      slots_.push_back({Slot::Kind::Dimension, index, axis, &parameter.shape[axis], extent, packing, &tensor});

      const bool idle = empty || tensor.shape[axis] == 1;
      const int64_t stride = stride_of(tensor, axis);
      if (last && packing > 1 && !idle && stride != 1) {
        binder_.fail("`{}` is packed, so its last stride must be 1, but is {}", name(index), stride);
      }
      const int64_t unpacked = last ? (packing > 1 ? 1 : stride) : stride * packing;
      slots_.push_back({idle ? Slot::Kind::IdleStride : Slot::Kind::Stride, index, axis, &parameter.strides[axis],
                        unpacked, packing, &tensor});
    }
  }

  void define(int symbol, int64_t value, int source) {
    binding_.symbols[symbol] = value;
    sources_[symbol] = source;
  }

  /// The symbol of `expr` that has no value yet, if there is exactly one.
  std::optional<int> only_unknown(const IntExpr& expr) const {
    std::optional<int> unknown;
    for (const auto& [op, value] : expr.steps) {
      if (op != IntExpr::Op::Symbol || sources_[value] != kUnknown) continue;
      if (unknown && *unknown != value) return std::nullopt;
      unknown = static_cast<int>(value);
    }
    return unknown;
  }

  bool solve(const Slot& slot) {
    const std::optional<int> unknown = only_unknown(*slot.declared);
    const auto line = unknown ? as_line(*slot.declared, *unknown, binding_.symbols) : std::nullopt;
    if (!unknown || !line || line->slope == 0) return false;
    const plan::Symbol& symbol = plan_.symbols[*unknown];
    const int64_t value = (slot.actual - line->intercept) / line->slope;
    const bool solved = value >= 0 && value * line->slope + line->intercept == slot.actual;
    const bool usable = solved && fits(symbol.dtype, value);
    if (!usable && slot.kind != Slot::Kind::IdleStride) {
      mismatch(slot, solved ? format("`{}` would be {}, which {} cannot hold", symbol.name, value, symbol.dtype)
                            : format("no size `{}` gives {}", symbol.name, slot.actual));
    }
    define(*unknown, usable ? value : 0, slot.parameter);
    return true;
  }

  bool solve_all(Slot::Kind kind) {
    bool progress = false;
    for (const Slot& slot : slots_) progress |= slot.kind == kind && solve(slot);
    return progress;
  }

  void solve_symbols() {
    const auto unsolved = [&] { return std::ranges::find(sources_, kUnknown) != sources_.end(); };
    while (unsolved()) {
      if (!solve_all(Slot::Kind::Dimension) && !solve_all(Slot::Kind::Stride) && !solve_all(Slot::Kind::IdleStride))
        break;
    }
    if (!unsolved()) return;
    for (const int index : binding_.left_out) define_as_zero(plan_.parameters[index].shape, index);
    for (size_t index = 0; index < plan_.parameters.size(); ++index) {
      if (!binding_.parameters[index].passed) choose_free_strides(static_cast<int>(index));
    }
    for (const int index : binding_.left_out) define_as_zero(plan_.parameters[index].strides, index);
    for (const int symbol : binder_.needed_symbols_) {
      if (sources_[symbol] != kUnknown) continue;
      binder_.fail(
          "no argument gives the size `{}`: it must be a scalar parameter, or the only unknown in a dimension "
          "or stride of a tensor that is passed",
          plan_.symbols[symbol].name);
    }
  }

  void define_as_zero(std::span<const IntExpr> sizes, int source) {
    for (const IntExpr& size : sizes) {
      for (const int symbol : symbols_of(size)) {
        if (sources_[symbol] == kUnknown && std::ranges::binary_search(binder_.needed_symbols_, symbol))
          define(symbol, 0, source);
      }
    }
  }

  /// A tensor that the launcher allocates is row-major as far as its declaration leaves the choice open.
  void choose_free_strides(int index) {
    const Parameter& parameter = plan_.parameters[index];
    int64_t dense = 1;
    for (size_t axis = parameter.shape.size(); axis-- > 0;) {
      const IntExpr& stride = parameter.strides[axis];
      const std::optional<int> unknown = only_unknown(stride);
      if (unknown && stride.steps.size() == 1 && !is_dimension(*unknown)) {
        const plan::Symbol& symbol = plan_.symbols[*unknown];
        if (!fits(symbol.dtype, dense)) {
          binder_.fail("the stride `{}` of `{}` would be {}, which {} cannot hold", symbol.name, name(index), dense,
                       symbol.dtype);
        }
        define(*unknown, dense, index);
      }
      if (__builtin_mul_overflow(binder_.evaluate(stride, binding_), binder_.evaluate(parameter.shape[axis], binding_),
                                 &dense)) {
        binder_.fail("`{}` would be larger than any memory", name(index));
      }
    }
  }

  bool is_dimension(int symbol) const {
    const auto mentions = [&](const IntExpr& dim) { return std::ranges::count(symbols_of(dim), symbol) > 0; };
    return std::ranges::any_of(plan_.parameters,
                               [&](const Parameter& p) { return std::ranges::any_of(p.shape, mentions); });
  }

  void check(const Slot& slot) const {
    const int64_t expected = binder_.evaluate(*slot.declared, binding_);
    if (expected == slot.actual) return;
    const bool packed_axis = slot.packing == 2 && slot.axis + 1 == slot.tensor->shape.size();
    if (slot.kind == Slot::Kind::Dimension && packed_axis && expected + 1 == slot.actual) return;  // Half a last byte.
    std::vector<std::string> origins;
    for (const int symbol : symbols_of(*slot.declared)) {
      if (sources_[symbol] == kUnknown) return;  // Nothing reads this tensor, nor the symbol.
      origins.push_back(
          format("{} = {} from `{}`", plan_.symbols[symbol].name, binding_.symbols[symbol], name(sources_[symbol])));
    }
    mismatch(slot, format("{} {} must be {}{}", slot.kind == Slot::Kind::Dimension ? "dimension" : "stride", slot.axis,
                          expected, origins.empty() ? "" : ", with " + join(origins)));
  }

  [[noreturn]] void mismatch(const Slot& slot, const std::string& reason) const {
    const Parameter& parameter = plan_.parameters[slot.parameter];
    const std::string packed =
        slot.packing > 1 ? format(" (each of its elements packs {} of {})", slot.packing, parameter.dtype) : "";
    if (slot.kind == Slot::Kind::Dimension) {
      binder_.fail("`{}` must have shape {}, but has {}{}: {}", parameter.name, to_text(parameter.shape, plan_),
                   tuple_text(slot.tensor->shape), packed, reason);
    }
    std::vector<int64_t> strides;
    for (size_t axis = 0; axis < parameter.shape.size(); ++axis) strides.push_back(stride_of(*slot.tensor, axis));
    binder_.fail(
        "`{}` must have strides {}, but has {}{}: {}\nhelp: pass a contiguous tensor to a T.Tensor, or declare "
        "the strides with T.StridedTensor",
        parameter.name, to_text(parameter.strides, plan_), tuple_text(strides), packed, reason);
  }

  const Binder& binder_;
  const plan::LaunchPlan& plan_;
  Binding binding_;
  std::vector<int> sources_;  // For each symbol, the parameter that gave its value.
  std::vector<Slot> slots_;
  int first_tensor_ = 0;
};

Binder::Binder(const plan::LaunchPlan& plan, Place::Kind memory)
    : plan_(plan), memory_(memory), needed_symbols_(needed_symbols(plan)) {
  for (size_t index = 0; index < plan.parameters.size(); ++index) {
    if (plan.parameters[index].role == Parameter::Role::Input) order_.push_back(static_cast<int>(index));
  }
  order_.insert(order_.end(), plan.results.begin(), plan.results.end());
}

Binding Binder::bind(std::span<const Argument> arguments) const {
  const size_t inputs = order_.size() - plan_.results.size();
  if (arguments.size() != inputs && arguments.size() != order_.size()) {
    std::vector<std::string> names;
    for (size_t i = 0; i < inputs; ++i) names.push_back(plan_.parameters[order_[i]].name);
    throw ArgumentCountError(format("{} takes {} argument{} ({}), but got {}", plan_.name, inputs,
                                    inputs == 1 ? "" : "s", join(names), arguments.size()));
  }
  return Call(*this).bind(arguments);
}

void Binder::check_left_out(const Binding& binding) const {
  for (const int index : binding.left_out) {
    const Parameter& parameter = plan_.parameters[index];
    if (!is_accessed(parameter) || plan::evaluate(parameter.needed_if, binding.symbols) == 0) continue;
    fail("`{}` must be a tensor of {} with shape {}, but is None, and this call may access it{}", parameter.name,
         parameter.dtype, to_text(parameter.shape, plan_), symbol_values(parameter.needed_if, binding));
  }
}

Storage Binder::storage(int parameter, const Binding& binding) const {
  const Parameter& declared = plan_.parameters[parameter];
  Storage storage{.dtype = storage_type(declared.dtype)};
  const int packing = storage.dtype.bits() / declared.dtype.bits();
  for (size_t axis = 0; axis < declared.shape.size(); ++axis) {
    const bool last = axis + 1 == declared.shape.size();
    const int64_t extent = evaluate(declared.shape[axis], binding);
    const int64_t stride = evaluate(declared.strides[axis], binding);
    if (extent < 0) {
      fail("`{}` would have the negative dimension {} = {}{}", declared.name, to_text(declared.shape[axis], plan_),
           extent, symbol_values(declared.shape[axis], binding));
    }
    if (!last && extent > 1 && stride % packing != 0) {
      fail("`{}` cannot be packed into bytes: its stride {} is odd", declared.name, stride);
    }
    storage.shape.push_back(last ? ceil_div(extent, packing) : extent);
    storage.strides.push_back(std::max<int64_t>(last ? stride : stride / packing, 0));
  }
  const auto bytes = reach({.dtype = storage.dtype, .shape = storage.shape, .strides = storage.strides});
  if (!bytes) fail("`{}` would be larger than any memory", declared.name);
  storage.bytes = *bytes;
  return storage;
}

int64_t Binder::evaluate(const IntExpr& expr, const Binding& binding) const {
  const std::optional<int64_t> value = plan::evaluate(expr, binding.symbols);
  if (!value) fail("{} overflows or divides by zero{}", to_text(expr, plan_), symbol_values(expr, binding));
  return *value;
}

std::string Binder::symbol_values(const IntExpr& expr, const Binding& binding) const {
  std::vector<std::string> values;
  for (const int symbol : symbols_of(expr)) {
    values.push_back(format("{} = {}", plan_.symbols[symbol].name, binding.symbols[symbol]));
  }
  return values.empty() ? "" : format(" ({})", join(values));
}

}  // namespace tileweave::runtime
