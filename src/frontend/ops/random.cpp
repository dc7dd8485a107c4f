#include "frontend/ops/random.h"

#include <array>
#include <numbers>

#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

// From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
constexpr int kRounds = 10;
constexpr std::array<int64_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<int64_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

Expr low_word(const Expr& value) { return cast(kUInt32, value); }
Expr high_word(const Expr& value) { return cast(kUInt32, binary(Op::ShiftRight, value, 32)); }

Expr as_uint64(const Expr& value) { return cast(kUInt64, scalar::index(value, "an argument of T.rng_init")); }

void check_float_type(const Builder& b, DType type) {
  if (type != kFloat32 && type != kFloat64) throw b.error("random floats have 32 or 64 bits, so not {}", type);
}

}  // namespace

RandomStream::RandomStream(Builder& b, const Expr& seed, const Expr& sequence, const Expr& offset) {
  const Kernel& kernel = b.current_kernel("T.rng_init");
  Expr block = int_constant(kInt64, 0);
  for (int axis = 2; axis >= 0; --axis) {
    if (!is_int(kernel.grid[axis], 1)) block = block * cast(kInt64, kernel.grid[axis]) + kernel.block_index[axis];
  }
  const Expr thread = block * kernel.thread_count() + b.flat_thread_index();
  seed_ = b.variable(kUInt64, as_uint64(seed), "rng_seed");
  sequence_ = b.variable(kUInt64, as_uint64(sequence ? sequence : thread), "rng_sequence");
  position_ = b.variable(kUInt64, as_uint64(offset), "rng_position");
  block_ = b.allocate(Scope::Local, {4}, kUInt32, "rng_block");
  refill(b);
}

void RandomStream::refill(Builder& b) const {
  const auto word = [&](int i) { return load(block_, {i}); };
  const auto set = [&](const std::array<Expr, 4>& words) {
    for (int i = 0; i < 4; ++i) b.emit(Store{block_, {i}, words[i]});
  };
  const Expr counter = binary(Op::ShiftRight, load(position_, {}), 2);
  set({low_word(counter), high_word(counter), low_word(load(sequence_, {})), high_word(load(sequence_, {}))});
  b.loop(kRounds, {.kind = LoopKind::Unrolled}, [&](const Expr& round) {
    const Expr key0 = low_word(load(seed_, {})) + cast(kUInt32, round) * int_constant(kUInt32, kKeySteps[0]);
    const Expr key1 = high_word(load(seed_, {})) + cast(kUInt32, round) * int_constant(kUInt32, kKeySteps[1]);
    const Expr p0 = b.let("product", cast(kUInt64, word(0)) * int_constant(kUInt64, kMultipliers[0]));
    const Expr p1 = b.let("product", cast(kUInt64, word(2)) * int_constant(kUInt64, kMultipliers[1]));
    // In this order, each word is read before it is overwritten.
    set({high_word(p1) ^ word(1) ^ key0, low_word(p1), high_word(p0) ^ word(3) ^ key1, low_word(p0)});
  });
}

Expr RandomStream::next_word(Builder& b) const {
  const Expr slot = b.let("slot", cast(kInt32, binary(Op::BitAnd, load(position_, {}), 3)));
  // Selects, not an index, keep the block in registers.
  Expr word = load(block_, {3});
  for (int i = 2; i >= 0; --i) word = select(equals(slot, i), load(block_, {i}), word);
  Expr drawn = b.let("", word);
  b.emit(Store{position_, {}, load(position_, {}) + 1});
  b.branch(equals(slot, 3), [&] { refill(b); });
  return drawn;
}

Expr RandomStream::uniform(Builder& b, DType type) const {
  check_float_type(b, type);
  Expr bits = next_word(b);
  if (type == kFloat64) bits = cast(kUInt64, bits) ^ binary(Op::ShiftLeft, cast(kUInt64, next_word(b)), 21);
  const double unit = type == kFloat64 ? 0x1p-53 : 0x1p-32;
  return b.let("", cast(type, bits) * constant(type, unit) + constant(type, unit / 2));
}

/// By the Box-Muller transform.
Expr RandomStream::normal(Builder& b, DType type) const {
  const Expr radius = math(MathFunction::Log, {uniform(b, type)}) * constant(type, -2);
  const Expr angle = uniform(b, type) * constant(type, 2 * std::numbers::pi);
  return b.let("", math(MathFunction::Sqrt, {radius}) * math(MathFunction::Sin, {angle}));
}

}  // namespace tileweave::frontend
