#include "frontend/builder.h"

#include <algorithm>

#include "ir/annotations.h"
#include "ir/scalar.h"
#include "ir/visit.h"

// Declarations, names and plain statements. Scopes are in builder_scopes.cpp, and scales in builder_scales.cpp.
namespace tileweave::frontend {
namespace {

constexpr int64_t kMaxTileElements = int64_t{1} << 24;
constexpr size_t kMaxRank = 16;
constexpr int kMaxInlinedNodes = 256;

bool is_constant(const Expr& expr) { return expr->op == Op::IntConstant || expr->op == Op::FloatConstant; }

/// The launcher does only plain arithmetic on whole words.
bool is_beyond_launcher(const Expr& part) {
  const bool narrows = part->op == Op::Cast && part->type.bits() < 32;
  return !(part->type.is_int() || part->type.is_bool()) || narrows || part->op > Op::Cast;
}

void check_on_chip_shape(const BufferNode& node, const Location& at) {
  int64_t elements = 1;
  for (const Expr& extent : node.shape) {
    if (node.scope == Scope::Shared && !as_int(extent)) continue;
    if (!(as_int(extent) > 0)) {
      throw CompileError(at, "the sizes of a {} buffer must be positive constants, but one is `{}`", node.scope, extent)
          .help("{}", as_int(extent) ? "" : "allocate for the largest size, or make the size a compile-time argument");
    }
    if (extent->int_value > kMaxTileElements / elements) {
      throw CompileError(at, "a {} buffer of shape ({}) is beyond the limit of {} elements", node.scope,
                         join(node.shape), kMaxTileElements);
    }
    elements *= extent->int_value;
  }
}

/// Floats of 6 bits are packed in a tensor, which the host sees as bytes, and unpacked in a shared tile.
void settle_opaque_type(BufferNode& node, const Location& at) {
  DType& type = node.dtype;
  if (node.scope == Scope::Shared && !node.view_of) {
    if (type.scalar == Scalar::Float6E2M3) type.scalar = Scalar::Float6E2M3Unpacked;
    if (type.scalar == Scalar::Float6E3M2) type.scalar = Scalar::Float6E3M2Unpacked;
  }
  if (node.scope != (type.is_unpacked() ? Scope::Shared : Scope::Global) || node.shape.empty()) {
    throw CompileError(at, "{} is only for {}", type, type.is_unpacked() ? "shared tiles" : "tensors and shared tiles");
  }
}

}  // namespace

Builder::Builder(std::string name, Location at) : at_(std::move(at)) {
  function_.name = std::move(name);
  function_.at = at_;
}

Builder::Indices Builder::sizes(const Indices& values, std::string_view role) const {
  Indices result;
  for (const Expr& value : values) {
    const Expr size = scalar::index(value, role);
    // A let may hide a constant.
    const Expr simpler = facts_.difference(size, 0);
    if (as_int(simpler).value_or(0) < 0) throw error("{} cannot be negative, but one is {}", role, simpler);
    result.push_back(as_int(simpler) ? simpler : size);
  }
  return result;
}

Buffer Builder::declare(BufferNode node) {
  if (node.shape.size() > kMaxRank) throw error("a buffer has at most {} axes, not {}", kMaxRank, node.shape.size());
  if (!node.strides.empty() && node.strides.size() != node.shape.size()) {
    throw error("the shape ({}) and the strides ({}) differ in length", join(node.shape), join(node.strides));
  }
  node.shape = sizes(node.shape, "a size");
  for (Expr& stride : node.strides) stride = scalar::index(stride, "a stride");
  for (Expr& size : node.shape) {
    if (node.scope != Scope::Shared || as_int(size)) continue;
    const Expr at_launch = inlined_for_launch(size);
    if (!at_launch || contains(at_launch, is_beyond_launcher)) {
      throw error("the sizes of a shared buffer must be known at launch, but one is `{}`", size)
          .help("allocate for the largest size, or compute the size from parameters and dynamic sizes");
    }
    size = at_launch;
  }
  if (node.scope != Scope::Global) check_on_chip_shape(node, at_);
  if (node.dtype.is_opaque()) settle_opaque_type(node, at_);
  if (node.dtype.is_handle() && !node.shape.empty()) node.dtype = kInt64;
  node.declared_at = at_;
  const bool is_unnamed = node.name.empty();
  if (is_unnamed) node.name = node.view_of ? node.view_of->name + "_view" : to_text(node.scope) + "_buffer";
  Buffer buffer = make_buffer(std::move(node));
  if (is_unnamed) unnamed_.insert(buffer->serial);
  return buffer;
}

Buffer Builder::tensor(std::string name, const Indices& shape, DType dtype, const Indices& strides) {
  if (in_kernel()) throw error("a parameter or output cannot be declared inside T.Kernel");
  if (dtype.is_handle()) dtype = kInt64;
  Buffer buffer = declare({.name = std::move(name), .dtype = dtype, .shape = shape, .strides = strides});
  function_.parameters.push_back({.tensor = buffer});
  return buffer;
}

Expr Builder::scalar(const Var& var) {
  if (var->type.lanes != 1) throw error("the parameter `{}` cannot be a vector ({})", var->name, var->type);
  function_.parameters.push_back({.scalar = var});
  return var;
}

void Builder::reorder_parameters(const std::vector<int>& order) {
  const std::vector<Parameter> declared = function_.parameters;
  TW_INVARIANT(order.size() == declared.size());
  for (size_t i = 0; i < order.size(); ++i) function_.parameters[i] = declared.at(order[i]);
}

Buffer Builder::allocate(Scope scope, const Indices& shape, DType dtype, std::string name) {
  BufferNode node{.name = std::move(name), .dtype = dtype, .scope = scope, .shape = shape};
  if (scope != Scope::Global) {
    Buffer buffer = declare(std::move(node));
    note_owner(buffer);
    return buffer;
  }
  for (Expr& size : node.shape) {
    if (const Expr at_launch = inlined_for_launch(size)) size = at_launch;
  }
  return function_.scratch.emplace_back(declare(std::move(node)));
}

Buffer Builder::variable(DType dtype, const Expr& initial, std::string name) {
  current_kernel("T.alloc_var");
  Buffer buffer = allocate(Scope::Local, {}, dtype, std::move(name));
  emit(Store{buffer, {}, scalar::convert(dtype, initial ? initial : Expr(0))});
  return buffer;
}

Var Builder::fresh(DType type, std::string provisional_name) {
  Var var = make_var(std::move(provisional_name), type);
  unnamed_.insert(var->serial);
  if (in_kernel()) kernel_values_[var] = Expr();
  return var;
}

void Builder::name(const Buffer& buffer, const std::string& name) {
  if (unnamed_.erase(buffer->serial) != 0) buffer.rename(name);
}

Expr Builder::readable(const Expr& value) const {
  if (in_kernel() || !has_load(value)) return value;
  throw error("`{}` reads device memory outside T.Kernel", value).help("move this line into the kernel");
}

Expr Builder::let(const std::string& name, const Expr& value) {
  if (value->op == Op::Variable) {
    if (!name.empty() && unnamed_.erase(value->var->serial) != 0) value->var.rename(name);
    return value;
  }
  if (is_constant(value)) return value;
  if (!in_kernel()) return readable(value);
  // An address keeps its buffer, which tells the code that gets it what it points to, and us what that code may touch.
  if (value->op == Op::AddressOf && !name.empty()) {
    std::vector<Expr> indices = value->args;
    for (Expr& index : indices) index = sample(index);
    return with_args(value, std::move(indices));
  }
  const Var var = name.empty() ? fresh(value->type, "value") : make_var(name, value->type);
  define(var, value);
  return var;
}

void Builder::define(const Var& var, const Expr& value) {
  const Expr converted = scalar::convert(var->type, value);
  emit(Let{var, converted});
  facts_.define(var, converted);
  kernel_values_[var] = inlined_for_launch(converted);
}

Expr Builder::sample(const Expr& value) { return has_load(value) ? let("", value) : value; }

void Builder::emit(Stmt stmt) {
  if (!in_kernel()) throw error("this statement runs on the device, so it must be inside `with T.Kernel(...)`");
  if (++statements_ > kMaxStatements) throw error("the function has more than {} statements", kMaxStatements);
  stmt.verify();
  scale_rules_.check(stmt, scales_);
  if (!stmt.is<Let>() && !is_annotation(stmt)) {
    facts_.forget_memory();
    writes_.note(stmt);
  }
  may_have_returned_ |= is_return(stmt);
  scopes_.back().body.push_back(std::move(stmt));
}

Expr Builder::inlined_for_launch(const Expr& value) const {
  const auto is_device_only = [&](const Expr& part) {
    const auto known = part->var ? kernel_values_.find(part->var) : kernel_values_.end();
    return part->buffer || (known != kernel_values_.end() && !known->second);
  };
  if (contains(value, is_device_only)) return {};
  Expr inlined = substitute(value, kernel_values_);
  int nodes = 0;
  return contains(inlined, [&](const Expr&) { return ++nodes > kMaxInlinedNodes; }) ? Expr() : inlined;
}

/// What the branches around the kernel demand.
Expr Builder::launch_condition() const {
  Expr condition = bool_constant(true);
  for (const OpenScope& scope : scopes_) {
    if (scope.kind == OpenScope::Kind::Kernel) break;
    if (scope.condition) condition = logical_and(condition, scope.condition);
  }
  return condition;
}

/// Has the launcher check `condition`, if every thread would reach this point and the launcher can work it out.
bool Builder::add_requirement(const Expr& condition, const std::string& message) {
  const auto control = std::find_if(scopes_.rbegin(), scopes_.rend(),
                                    [](const OpenScope& scope) { return scope.kind != OpenScope::Kind::Scale; });
  if (in_kernel() && (control->kind != OpenScope::Kind::Kernel || may_have_returned_)) return false;
  const Expr at_launch = in_kernel() ? inlined_for_launch(condition) : condition;
  if (!at_launch || contains(at_launch, is_beyond_launcher)) return false;
  function_.requirements.push_back({logical_or(logical_not(launch_condition()), at_launch), message, at_});
  return true;
}

void Builder::assume(const Expr& condition) {
  const Expr test = readable(scalar::condition(condition));
  if (is_int(test, 1)) return;
  add_requirement(test, format("the kernel assumes that {}", test));
  if (in_kernel()) return emit(Assume{test});
  preamble_.emplace_back(at_, Assume{logical_or(logical_not(launch_condition()), test)});
}

void Builder::require(const Expr& condition, const std::string& message) {
  const Expr test = readable(scalar::condition(condition));
  const std::string words = message.empty() ? to_text(test) : message;
  if (is_int(test, 1) || add_requirement(test, words)) return;
  if (in_kernel()) return emit(Assert{test, words});
  preamble_.emplace_back(at_, Assert{logical_or(logical_not(launch_condition()), test), words});
}

Kernel& Builder::current_kernel(std::string_view user) {
  if (!kernel_) throw error("{} must be inside `with T.Kernel(...)`", user);
  return *kernel_;
}

Function Builder::finish() {
  end_to(0);
  settle_cut_parameters();
  verify_annotated(function_);
  return function_;
}

}  // namespace tileweave::frontend
