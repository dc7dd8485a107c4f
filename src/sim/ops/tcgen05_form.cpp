#include "sim/ops/tcgen05_form.h"

#include "sim/check/report.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

using enum ProductKind;

Type type_named(std::string_view name) { return parse_type(name).value_or(Type()); }

std::optional<ProductOperand> operand_of(ProductKind kind, uint32_t code) {
  const auto named = [](std::string_view name) { return ProductOperand{.type = type_named(name)}; };
  if (kind == F16 && code < 2) return named(code == 0 ? "f16" : "bf16");
  if (kind == Tf32 && code == 2) return named("tf32");
  if (kind == I8 && code < 2) return named(code == 0 ? "u8" : "s8");
  if (kind >= MxF4 && code == 1) return ProductOperand{.small = kE2M1};
  if (kind != F8F6F4 && kind != MxF8F6F4) return std::nullopt;
  if (code < 2) return named(code == 0 ? "e4m3" : "e5m2");
  if (code >= 3 && code <= 5) return ProductOperand{.small = std::array{kE2M3, kE3M2, kE2M1}[code - 3]};
  return std::nullopt;
}

class FormReader {
 public:
  FormReader(const Warp& warp, int lane, ProductModifiers modifiers, uint32_t descriptor)
      : warp_(warp), lane_(lane), modifiers_(modifiers), descriptor_(descriptor) {}

  ProductForm read() {
    require(field(2, 1) == 0, "it asks for a sparse A, and the instruction is dense");
    require(field(6, 1) == 0 && field(31, 1) == 0 && (modifiers_.is_scaled() || (field(23, 1) | field(29, 2)) == 0),
            "it sets bits that are reserved, or that the simulator does not support");
    form_.a = read_operand("A", 0);
    form_.b = read_operand("B", 1);
    form_.negates = field(13, 1) != field(14, 1);
    form_.saturates = field(3, 1) != 0;
    require(modifiers_.kind == I8 ? field(13, 2) == 0 : !form_.saturates,
            "only integers saturate, and only floats negate");
    form_.depth = modifiers_.kind >= MxF4 ? 64 : modifiers_.kind == Tf32 ? 8 : modifiers_.kind == F16 ? 16 : 32;
    modifiers_.is_scaled() ? read_factors() : read_result();
    read_shape();
    return form_;
  }

 private:
  uint32_t field(int first, int bits) const { return descriptor_ >> first & ((1U << bits) - 1); }

  template <class... Args>
  void require(bool condition, FormatString<Args...> pattern, const Args&... args) const {
    if (!condition) fail_at(warp_, lane_bit(lane_), "invalid instruction descriptor: " + format(pattern, args...));
  }

  ProductOperand read_operand(std::string_view name, int index) const {
    const uint32_t code = field(7 + 3 * index, 3);
    const std::optional<ProductOperand> found = operand_of(modifiers_.kind, code);
    require(found.has_value(), "{} has the type code {}, which this kind of product lacks", name, code);
    ProductOperand operand = found.value_or(ProductOperand());
    operand.transposed = field(15 + index, 1) != 0;
    require(!operand.transposed || (modifiers_.kind < MxF4 && (index == 1 || !modifiers_.a_in_tensor_memory)),
            "{} must have K as its contiguous axis", name);
    return operand;
  }

  void read_result() {
    const uint32_t code = field(4, 2);
    const bool has_half = modifiers_.kind == F8F6F4 || (modifiers_.kind == F16 && field(7, 6) == 0);
    require(modifiers_.kind == I8 ? code == 2 : code == 1 || (code == 0 && has_half),
            "D has the type code {}, which these operands cannot give", code);
    form_.result = type_named(std::array{"f16", "f32", "s32"}[code]);
  }

  void read_factors() {
    form_.result = type_named("f32");
    form_.factors = form_.depth / (modifiers_.blocks_of_16 ? 16 : 32);
    form_.factors_are_powers = field(23, 1) != 0;
    form_.a.first_factor = field(29, 2);
    form_.b.first_factor = field(4, 2);
    require(form_.factors_are_powers || modifiers_.blocks_of_16, "UE4M3 factors need blocks of 16 elements");
    require((form_.a.first_factor | form_.b.first_factor) % form_.factors == 0,
            "the factors start at bytes {} and {}, which must be multiples of {}", form_.a.first_factor,
            form_.b.first_factor, form_.factors);
  }

  void read_shape() {
    const uint32_t group = warp_.launch.program.cta_group, m = 16 * field(24, 5), n = 8 * field(17, 6);
    const bool stationary = modifiers_.weight_stationary;
    const uint32_t least = group * (stationary ? 32 : modifiers_.is_scaled() ? 128 : 64), most = group * kTensorLanes;
    require(std::has_single_bit(m) && m >= least && m <= most, "M is {}, and must be a power of two from {} to {}", m,
            least, most);
    const bool has_bytes_across = form_.b.transposed && form_.depth == 32;
    const bool doubles = has_bytes_across || (modifiers_.kind == I8 && (group == 2 || n > 32));
    const uint32_t step = stationary ? 64 : 8 * group * (doubles ? 2 : 1);
    require(n > 0 && n <= 256 && n % step == 0, "N is {}, and must be a multiple of {} up to 256", n, step);
    require(!stationary || n != 192, "N is 192, and .ws takes 64, 128 or 256");
    form_.rows = m / group;
    form_.columns = n;
    form_.folds = stationary || group == 2 ? kTensorLanes / form_.rows : 1;
  }

  const Warp& warp_;
  int lane_;
  ProductModifiers modifiers_;
  uint32_t descriptor_;
  ProductForm form_;
};

}  // namespace

ProductForm product_form(const Warp& warp, int lane, ProductModifiers modifiers, uint32_t descriptor) {
  return FormReader(warp, lane, modifiers, descriptor).read();
}

}  // namespace tileweave::sim
