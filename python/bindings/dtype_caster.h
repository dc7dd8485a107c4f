#pragma once

#include <nanobind/nanobind.h>

#include "support/dtype.h"

namespace nanobind::detail {

/// In Python, a type is its name.
template <>
struct type_caster<tileweave::DType> {
  NB_TYPE_CASTER(tileweave::DType, const_name("str"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const char* name = PyUnicode_Check(source.ptr()) ? PyUnicode_AsUTF8AndSize(source.ptr(), nullptr) : nullptr;
    const auto parsed = name != nullptr ? tileweave::parse_dtype(name) : std::nullopt;
    if (parsed) value = *parsed;
    PyErr_Clear();
    return parsed.has_value();
  }

  static handle from_cpp(tileweave::DType type, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_FromString(to_text(type).c_str());
  }
};

}  // namespace nanobind::detail
