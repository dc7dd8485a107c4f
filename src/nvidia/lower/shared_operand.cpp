#include "nvidia/lower/shared_operand.h"

#include <bit>

#include "nvidia/lower/manual.h"

namespace tileweave::lower {
namespace {

constexpr const char* kDescriptor = R"(template <unsigned kLeadingBytes, unsigned kStrideBytes, unsigned kSwizzleMode>
TW_INLINE unsigned long long {}(unsigned address) {{
  const unsigned low = (address & 0x3ffff) >> 4 | kLeadingBytes >> 4 << 16;
  return (unsigned long long)(kStrideBytes >> 4 | {}kSwizzleMode << 30) << 32 | low;
}})";

}  // namespace

SharedOperand::SharedOperand(Region region, bool k_is_last, Expr first_line, const Context& context)
    : region_(std::move(region)),
      layout_(context.unit.memory_layout(region_.buffer)),
      k_is_last_(k_is_last),
      is_for_tcgen05_(context.target.has.tcgen05),
      first_line_(std::move(first_line)),
      base_(ir::make_var(region_.buffer->name + "_descriptor", kUInt64)) {}

Stmt SharedOperand::define(const Location& at) const {
  const int64_t width = layout_.swizzle_bytes();
  const int64_t panel_bytes = constants_of(region_.buffer->shape)[region_.axes[0]] * width;
  const int64_t mode = 8 - std::countr_zero(static_cast<uint64_t>(width));  // 1, 2 and 3 for 128, 64 and 32 bytes.
  const char* name = is_for_tcgen05_ ? "tcgen05_descriptor" : "wgmma_descriptor";
  return invoke(at, name, format(kDescriptor, name, is_for_tcgen05_ ? "1 << 14 | " : ""),
                {shared_address(region_.buffer, corner(0, 0))}, {k_is_last_ ? 0 : panel_bytes, 8 * width, mode}, base_);
}

Expr SharedOperand::descriptor(const Expr& line, const Expr& depth) const {
  const Expr distance = layout_.offset(corner(line, depth)) - layout_.offset(corner(0, 0));
  return Expr(base_) + cast(kUInt64, distance / (16 / region_.buffer->dtype.bytes()));
}

std::vector<Expr> SharedOperand::corner(const Expr& line, const Expr& depth) const {
  return k_is_last_ ? region_.indices({first_line_ + line, depth}) : region_.indices({depth, first_line_ + line});
}

}  // namespace tileweave::lower
