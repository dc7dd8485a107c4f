#include "api/compiler/states.h"

namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

frontend::Subscript lowered(const Subscript& subscript) {
  const auto end = [](const std::optional<Expr>& given) { return given ? unwrap(*given) : ir::Expr(); };
  if (subscript.index) return unwrap(*subscript.index);
  return {end(subscript.slice.start), end(subscript.slice.stop)};
}

const ir::Region& element_of(const frontend::Builder& b, const frontend::Operand& operand) {
  if (operand.form == frontend::Operand::Form::Element) return operand.region;
  throw b.error("`{}` is a tile, but only an element can be read or assigned", operand.region)
      .help("copy and fill work on tiles, and a parallel loop visits their elements");
}

Expr read(const RegionState& region, Where at) {
  return region.owner->write(at, [&](frontend::Builder& b) {
    const ir::Region& element = element_of(b, region.operand);
    return wrap(b.let(element.buffer->name + "_value", load(element.buffer, element.origin)));
  });
}

}  // namespace

Region Buffer::operator[](const Subscripts& subscripts) const {
  const auto& [owner, buffer] = *state_of(*this);
  std::vector<frontend::Subscript> items;
  for (const Subscript& item : subscripts.items) items.push_back(lowered(item));
  frontend::Operand operand =
      owner->write(subscripts.at, [&, &buffer = buffer](frontend::Builder& b) { return slice(b, buffer, items); });
  return Region(std::make_shared<const RegionState>(RegionState{owner, std::move(operand), subscripts.at}));
}

DType Buffer::dtype() const { return exposed(state_of(*this)->buffer->dtype).value(); }
std::vector<Expr> Buffer::shape() const { return wrap(state_of(*this)->buffer->shape); }

Expr::Expr(const Region& element, Where at) : Expr(read(*state_of(element), at)) {}

Region::Region(const Buffer& whole, Where at)
    : Handle(std::make_shared<const RegionState>(RegionState{state_of(whole)->owner, state_of(whole)->buffer, at})) {}

void Region::operator=(const Operand& value) const& {
  const RegionState& region = *state_of(*this);
  region.owner->write(value.at, [&](frontend::Builder& b) {
    const ir::Buffer& buffer = element_of(b, region.operand).buffer;
    store(b, region.operand, unwrap(value.value, buffer->dtype));
  });
}

// A temporary was subscripted on the line that assigns to it.
void Region::operator=(const Region& element) const&& { *this = Operand(element, state_of(*this)->at); }

void Region::operator+=(const Operand& value) const { *this = Operand(Operand(*this, value.at) + value, value.at); }
void Region::operator-=(const Operand& value) const { *this = Operand(Operand(*this, value.at) - value, value.at); }
void Region::operator*=(const Operand& value) const { *this = Operand(Operand(*this, value.at) * value, value.at); }
void Region::operator/=(const Operand& value) const { *this = Operand(Operand(*this, value.at) / value, value.at); }

}  // namespace tw
