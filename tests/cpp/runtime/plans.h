#pragma once

#include <gtest/gtest.h>

#include <list>
#include <string>

#include "runtime/launcher.h"

/// Launch plans and arguments, written by hand.
namespace tileweave::runtime {

using plan::IntExpr;
using plan::Parameter;
using Op = IntExpr::Op;

inline IntExpr number(int64_t value) { return IntExpr::constant(value); }
inline IntExpr combine(Op op, IntExpr a, const IntExpr& b) {
  a.steps.insert(a.steps.end(), b.steps.begin(), b.steps.end());
  a.steps.push_back({op});
  return a;
}

inline Parameter declared(std::string name, DType dtype, std::vector<IntExpr> shape,
                          Parameter::Role role = Parameter::Role::Input) {
  std::vector<IntExpr> strides(shape.size(), number(1));
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = combine(Op::Mul, shape[axis], strides[axis]);
  return {.name = std::move(name), .role = role, .dtype = dtype, .shape = shape, .strides = strides, .read = true};
}

/// One launch of one block, over symbols `n` and `m`, which `plan` may then change.
inline plan::Artifact artifact_of(std::vector<Parameter> parameters) {
  plan::Artifact artifact{.image = {.arch = "sm_90a", .ptx = "ptx", .cubin = "cubin", .kernels = {{"entry"}}}};
  artifact.plan = {.name = "f", .symbols = {{"n", kInt32}, {"m", kInt32}}, .parameters = std::move(parameters)};
  artifact.plan.launches = {{.grid = {number(1), number(1), number(1)}}};
  return artifact;
}

inline const IntExpr kN = IntExpr::symbol(0), kM = IntExpr::symbol(1);

/// A tensor at an address that is never touched.
inline TensorView tensor(DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides = {}, Place place = {},
                         uintptr_t address = 0x1000) {
  static std::list<std::vector<int64_t>> kept;
  return {reinterpret_cast<void*>(address), place, dtype, kept.emplace_back(std::move(shape)),
          kept.emplace_back(std::move(strides))};
}

struct TestEnvironment : Environment {
  Stream current = nullptr;
  std::vector<Storage> results;

  Stream stream(Place /*place*/) override { return current; }
  void* allocate_result(const Storage& storage, Place /*place*/, const std::shared_ptr<Device>& /*device*/) override {
    results.push_back(storage);
    return reinterpret_cast<void*>(0x8000);
  }
};

template <class Error, class Work>
void expect_error(Work work, std::string_view words) {
  try {
    work();
    ADD_FAILURE() << "no error: " << words;
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
  }
}

}  // namespace tileweave::runtime
