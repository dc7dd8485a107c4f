#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "dtype_caster.h"
#include "frontend/ops/access.h"
#include "frontend/ops/layouts.h"
#include "frontend/ops/tile_order.h"
#include "ir/printer.h"
#include "ir/scalar.h"
#include "ir/visit.h"
#include "layout/swizzle.h"

// The IR's values. An optional expression that is not set is a false `Expr`, never None.
namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace frontend;  // NOLINT(google-build-using-namespace)

void bind_enumerations(nb::module_& module) {
  nb::enum_<Op>(module, "Op")
      .value("ADD", Op::Add)
      .value("SUB", Op::Sub)
      .value("MUL", Op::Mul)
      .value("DIV", Op::Div)
      .value("FLOOR_DIV", Op::FloorDiv)
      .value("FLOOR_MOD", Op::FloorMod)
      .value("TRUNC_DIV", Op::TruncDiv)
      .value("TRUNC_MOD", Op::TruncMod)
      .value("MIN", Op::Min)
      .value("MAX", Op::Max)
      .value("NEG", Op::Neg)
      .value("BIT_AND", Op::BitAnd)
      .value("BIT_OR", Op::BitOr)
      .value("BIT_XOR", Op::BitXor)
      .value("BIT_NOT", Op::BitNot)
      .value("SHIFT_LEFT", Op::ShiftLeft)
      .value("SHIFT_RIGHT", Op::ShiftRight)
      .value("EQUAL", Op::Equal)
      .value("NOT_EQUAL", Op::NotEqual)
      .value("LESS", Op::Less)
      .value("LESS_EQUAL", Op::LessEqual)
      .value("AND", Op::And)
      .value("OR", Op::Or)
      .value("NOT", Op::Not);
  nb::enum_<CastMode>(module, "CastMode")
      .value("DEFAULT", CastMode::Default)
      .value("NEAREST_EVEN", CastMode::NearestEven)
      .value("TOWARD_ZERO", CastMode::TowardZero)
      .value("UP", CastMode::Up)
      .value("DOWN", CastMode::Down)
      .value("STOCHASTIC", CastMode::Stochastic)
      .value("UNSATURATED", CastMode::Unsaturated);
  nb::enum_<Rounding>(module, "Rounding")
      .value("NEAREST_EVEN", Rounding::NearestEven)
      .value("TOWARD_ZERO", Rounding::TowardZero)
      .value("UP", Rounding::Up)
      .value("DOWN", Rounding::Down);
  nb::enum_<Scope>(module, "Scope")
      .value("GLOBAL", Scope::Global)
      .value("SHARED", Scope::Shared)
      .value("FRAGMENT", Scope::Fragment)
      .value("LOCAL", Scope::Local);
}

nb::object constant_value(const Expr& expr) {
  if (expr->op == Op::FloatConstant) return nb::float_(expr->float_value);
  if (expr->op != Op::IntConstant) return nb::none();
  if (expr->type == kBool) return nb::bool_(expr->int_value != 0);
  return expr->type == kUInt64 ? nb::int_(static_cast<uint64_t>(expr->int_value)) : nb::int_(expr->int_value);
}

void bind_expr(nb::module_& module) {
  nb::class_<Expr>(module, "Expr")
      .def(nb::init<>())
      .def_static("integer", [](int64_t value) { return Expr(value); })
      .def_static("typed_integer", &int_constant)
      .def_static("literal", &scalar::literal)
      .def_static("variable", [](std::string name, DType type) { return Expr(make_var(std::move(name), type)); })
      .def_static("unary", nb::overload_cast<Op, const Expr&>(&scalar::apply))
      .def_static("binary", nb::overload_cast<Op, const Expr&, const Expr&>(&scalar::apply))
      .def_static("ceil_div", &scalar::ceil_div)
      .def_static("select", &scalar::select)
      .def_static("call",
                  [](std::string_view name, std::vector<Expr> args, Rounding rounding) {
                    return scalar::call(math_function_named(name).value(), std::move(args), rounding);
                  })
      .def_static("convert", &scalar::convert)
      .def_static("bit_cast", &scalar::bit_cast)
      .def_static("pack", &scalar::pack)
      .def_static("ramp", &scalar::ramp)
      .def_static("infinity", &scalar::infinity)
      .def_static("finite_extreme", &scalar::finite_extreme)
      .def_static("unflatten", &scalar::unflatten)
      .def_static("panel_coordinates", &panel_coordinates)
      .def("lane", &scalar::lane)
      .def("same_as", nb::overload_cast<const Expr&, const Expr&>(&equal))
      .def_prop_ro("dtype", [](const Expr& expr) { return expr->type; })
      .def_prop_ro("value", &constant_value)
      .def_prop_ro("is_variable", [](const Expr& expr) { return expr->op == Op::Variable; })
      .def_prop_ro("is_load", [](const Expr& expr) { return expr->op == Op::Load; })
      .def_prop_ro("reads_memory", [](const Expr& expr) { return has_load(expr); })
      .def_prop_ro("digest", [](const Expr& expr) { return expr->hash; })
      .def("__bool__", [](const Expr& expr) { return static_cast<bool>(expr); })
      .def("__str__", nb::overload_cast<const Expr&>(&ir::to_text));
}

void bind_memory(nb::module_& module) {
  nb::class_<Buffer>(module, "Buffer")
      .def_prop_ro("name", [](const Buffer& buffer) { return buffer->name; })
      .def_prop_ro("dtype", [](const Buffer& buffer) { return buffer->dtype; })
      .def_prop_ro("scope", [](const Buffer& buffer) { return buffer->scope; })
      .def_prop_ro("shape", [](const Buffer& buffer) { return buffer->shape; })
      .def_prop_ro("strides", [](const Buffer& buffer) { return buffer->strides; })
      .def_prop_ro("serial", [](const Buffer& buffer) { return buffer->serial; });
  nb::class_<IndexMap>(module, "IndexMap")
      .def_static("make", &make_index_map)
      .def_static("swizzled", &layout::swizzled_map)
      .def_static("swizzle_position", &layout::swizzle_position)
      .def_static("widest_swizzle", &layout::widest_swizzle)
      .def_ro("shape", &IndexMap::shape)
      .def("apply", &IndexMap::apply)
      .def("offset", &IndexMap::offset)
      .def("output_shape", &IndexMap::output_shape)
      .def("__str__", nb::overload_cast<const IndexMap&>(&ir::to_text));
  nb::class_<Subscript>(module, "Subscript").def(nb::init<Expr>()).def(nb::init<Expr, Expr, Expr>());
  nb::class_<Operand>(module, "Operand")
      .def(nb::init<const Buffer&>())
      .def(nb::init<const Expr&>())
      .def_prop_ro("buffer", [](const Operand& operand) { return operand.buffer(); })
      .def_prop_ro("origin", [](const Operand& operand) { return operand.region.origin; })
      .def_prop_ro("extents", [](const Operand& operand) { return operand.region.extents; })
      .def("__str__", [](const Operand& operand) { return to_text(operand.region); });
}

}  // namespace

void bind_ir(nb::module_& module) {
  bind_enumerations(module);
  bind_expr(module);
  bind_memory(module);
  module.def("dtype_name", [](std::string_view name) { return parse_dtype(name); });
  module.def("dtype_bits_and_lanes", [](DType type) { return std::vector{type.scalar_bits(), type.lanes}; });
  nb::class_<Location>(module, "Location")
      .def(nb::init<>())
      .def(nb::init<std::string, int, std::string, Location>())
      .def_prop_ro(
          "frames",
          [](Location at) {
            std::vector<std::tuple<std::string, int, std::string>> frames;
            for (; at; at = at.caller()) frames.emplace(frames.begin(), at.file(), at.line(), at.text());
            return frames;
          },
          "The file, number and text of each line, from the kernel's own to the innermost macro's.");
  nb::class_<Function>(module, "Function")
      .def_ro("name", &Function::name)
      .def("__str__", nb::overload_cast<const Function&>(&ir::to_text));
  bind_builder(module);
}

}  // namespace tileweave::python
