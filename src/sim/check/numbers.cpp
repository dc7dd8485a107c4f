#include "sim/check/numbers.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "sim/check/report.h"
#include "sim/ops/floats.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

template <class T>
T read(Warp& warp, int lane, Space space, uint64_t address) {
  T value;
  std::memcpy(&value, locate(warp, lane, {space, address, sizeof value, sizeof value, false}).data, sizeof value);
  return value;
}

/// An integer in full, and otherwise the fewest digits that give the value back.
std::string number_text(double value) {
  constexpr double kLargestWhole = 1e15;
  if (std::abs(value) < kLargestWhole && value == std::trunc(value)) return to_text(static_cast<int64_t>(value));
  std::array<char, 32> digits{};
  char* const end = digits.data() + digits.size();
  const auto narrow = static_cast<float>(value);
  const auto written =
      narrow == value ? std::to_chars(digits.data(), end, narrow) : std::to_chars(digits.data(), end, value);
  return {digits.data(), written.ptr};
}

float addend_at(const Warp& warp, Type type, std::span<const Operand> c, int row, int column) {
  if (c.empty()) return 0;
  const int lane = row % 8 * 4 + column % 8 / 2, pair = column / 8 * 2 + row / 8;
  if (type.is(Scalar::Float16)) return half_to_float(warp.get32(c[pair], lane) >> (column % 2 * 16));
  return std::bit_cast<float>(warp.get32(c[2 * pair + column % 2], lane));
}

}  // namespace

void fail_with_numbers(Warp& warp, const Instruction& call, Mask lanes) {
  const int lane = first_lane(lanes);
  auto address = read<uint64_t>(warp, lane, Space::Local, warp.get(call.inputs[0], lane));
  std::string text;
  while (const char letter = read<char>(warp, lane, Space::Generic, address++)) text += letter;
  size_t hole = 0;
  for (size_t i = 1; i < call.inputs.size() && (hole = text.find("{}", hole)) != std::string::npos; ++i)
    text.replace(hole, 2, number_text(read<double>(warp, lane, Space::Local, warp.get(call.inputs[i], lane))));
  fail_at(warp, lane_bit(lane), text);
}

void check_product_for_nans(const Warp& warp, const Instruction& instruction, const MatrixProduct& product,
                            std::span<const Operand> c) {
  const auto is_infinite = [](float value) { return std::isinf(value); };
  const int b_rows = product.depth * (product.sparse ? 2 : 1);
  if (!instruction.type.is_float() ||
      (std::ranges::none_of(std::span(product.a).first(size_t{kMatrixRows} * product.depth), is_infinite) &&
       std::ranges::none_of(std::span(product.b).first(static_cast<size_t>(b_rows) * product.columns), is_infinite))) {
    return;
  }
  for (int row = 0; row < kMatrixRows; ++row) {
    for (int column = 0; column < product.columns; ++column) {
      float sum = addend_at(warp, instruction.type, c, row, column);
      for (int k = 0; k < product.depth && !std::isnan(sum); ++k) {
        const int place = row * product.depth + k;
        const float a = product.a[place];
        const float b = product.b[(product.sparse ? product.b_rows[place] : k) * product.columns + column];
        if (std::isnan(sum + a * b) && !std::isnan(a) && !std::isnan(b)) {
          fail_at(warp, lane_bit(row % 8 * 4 + column % 8 / 2),
                  format("NaN made by {} + {} * {}, in a gemm", number_text(sum), number_text(a), number_text(b)));
        }
        sum += a * b;
      }
    }
  }
}

}  // namespace tileweave::sim
