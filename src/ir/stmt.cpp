#include "ir/stmt.h"

#include <algorithm>

namespace tileweave::ir {
namespace {

template <class Test>
bool any_access(const Effects& effects, const Buffer& buffer, Test test) {
  return std::any_of(effects.accesses.begin(), effects.accesses.end(), [&](const Access& access) {
    return storage_of(access.region.buffer) == storage_of(buffer) && test(access);
  });
}

}  // namespace

void Fields::exprs(std::string_view name, std::vector<Expr>& values) {
  for (Expr& value : values) expr(name, value);
}

void Fields::buffers(std::string_view name, std::vector<Buffer>& values) {
  for (Buffer& value : values) buffer(name, value);
}

void Fields::bindings(std::string_view name, std::vector<Var>& values) {
  for (Var& value : values) binding(name, value);
}

void Fields::blocks(std::string_view name, std::vector<Block>& values) {
  for (Block& value : values) block(name, value);
}

void Fields::type(std::string_view name, DType& value) {
  std::string text = to_text(value);
  data(name, text);
  if (text != to_text(value)) value = parse_dtype(text).value_or(DType());
}

void Fields::region(std::string_view name, Region& value) {
  buffer(name, value.buffer);
  exprs(name, value.origin);
  exprs(name, value.extents);
}

void Effects::end_write(const Buffer& buffer) {
  accesses.push_back({.region = Region::whole(buffer), .kind = Access::Kind::Write, .begins = false});
}

void Effects::hand_over(const Buffer& buffer) {
  accesses.push_back({.region = Region::whole(buffer), .kind = Access::Kind::Write, .begins = false, .ends = false});
}

bool Effects::reads(const Buffer& buffer) const {
  return any_access(*this, buffer, [](const Access& access) { return access.reads(); });
}

bool Effects::writes(const Buffer& buffer) const {
  return any_access(*this, buffer, [](const Access& access) { return access.writes(); });
}

bool Effects::touches(const Buffer& buffer) const {
  return any_access(*this, buffer, [](const Access&) { return true; });
}

}  // namespace tileweave::ir
