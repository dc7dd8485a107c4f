#include <algorithm>

#include "frontend/builder.h"
#include "ir/visit.h"

// Looking at the parameters again, once they have been declared.
namespace tileweave::frontend {

Buffer Builder::match_tensor(const Expr& pointer, const Indices& shape, DType dtype, const Indices& strides) {
  std::vector<Parameter>& parameters = function_.parameters;
  const auto index = std::ranges::find(parameters, pointer->var, &Parameter::scalar) - parameters.begin();
  if (!pointer->var || !pointer->type.is_handle() || index == std::ssize(parameters)) {
    throw error("T.match_buffer takes a T.handle parameter that has not been matched, which `{}` is not", pointer);
  }
  Buffer matched = tensor(pointer->var->name, shape, dtype, strides);
  parameters[index] = parameters.back();
  parameters.pop_back();
  return matched;
}

std::vector<Var> Builder::sizes_of_parameters() const {
  std::vector<Var> sizes;
  const auto note = [&](const Expr& part) {
    if (part->var && std::ranges::find(sizes, part->var) == sizes.end()) sizes.push_back(part->var);
  };
  for (const Parameter& parameter : function_.parameters) {
    if (!parameter.tensor) continue;
    for (const Expr& size : parameter.tensor->shape) walk(size, note);
    for (const Expr& stride : parameter.tensor->strides) walk(stride, note);
  }
  return sizes;
}

}  // namespace tileweave::frontend
