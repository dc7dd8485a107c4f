#include "layout/register_layout.h"

#include <algorithm>

#include "support/error.h"
#include "support/math.h"

namespace tileweave::layout {

using ir::Expr;

namespace {

int64_t extent_of(const Digits& digits) {
  int64_t extent = 1;
  for (const Digit& digit : digits) extent *= digit.extent;
  return extent;
}

Digits along(const Digits& digits, int axis) {
  Digits found;
  std::copy_if(digits.begin(), digits.end(), std::back_inserter(found),
               [&](const Digit& digit) { return digit.axis == axis; });
  std::sort(found.begin(), found.end(), [](const Digit& a, const Digit& b) { return a.stride < b.stride; });
  return found;
}

}  // namespace

Digits merged(const Digits& digits) {
  Digits result;
  for (Digit digit : digits) {
    if (digit.extent == 1) continue;
    if (digit.replicates()) digit.stride = 0;
    Digit* last = result.empty() ? nullptr : &result.back();
    if (last != nullptr && last->axis == digit.axis && last->stride * last->extent == digit.stride) {
      last->extent *= digit.extent;
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

Digits split_into_primes(const Digits& digits) {
  Digits result;
  for (Digit rest : digits) {
    for (int64_t prime = 2; rest.extent > 1; ++prime) {
      while (rest.extent % prime == 0) {
        result.push_back({prime, rest.axis, rest.stride});
        rest.extent /= prime;
        rest.stride *= prime;
      }
    }
  }
  return result;
}

std::vector<Expr> digit_values(const Digits& digits, const Expr& number) {
  std::vector<Expr> values;
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    values.push_back(number / weight % digit.extent);
    weight *= digit.extent;
  }
  return values;
}

std::vector<Expr> coordinates(const Digits& digits, const std::vector<Expr>& values, size_t rank) {
  std::vector<Expr> result(rank, 0);
  for (size_t i = 0; i < digits.size(); ++i) {
    if (!digits[i].replicates()) result[digits[i].axis] = values[i] * digits[i].stride + result[digits[i].axis];
  }
  return result;
}

RegisterLayout::RegisterLayout(std::vector<int64_t> shape, ThreadRange threads, const Digits& thread_digits,
                               const Digits& register_digits)
    : shape_(std::move(shape)),
      threads_(threads),
      thread_digits_(merged(thread_digits)),
      register_digits_(merged(register_digits)) {
  TW_INVARIANT(extent_of(thread_digits_) == threads.count);
  Digits all = thread_digits_;
  all.insert(all.end(), register_digits_.begin(), register_digits_.end());
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    int64_t covered = 1;
    for (const Digit& digit : along(all, static_cast<int>(axis))) {
      TW_INVARIANT(digit.stride == covered);
      covered *= digit.extent;
    }
    TW_INVARIANT(covered >= shape_[axis]);
  }
}

std::optional<RegisterLayout> RegisterLayout::completing(const std::vector<int64_t>& shape, ThreadRange threads,
                                                         const Digits& thread_digits) {
  Digits registers;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    int64_t covered = 1;
    for (const Digit& digit : along(merged(thread_digits), axis)) {
      if (digit.stride < covered || digit.stride % covered != 0) return std::nullopt;
      registers.push_back({digit.stride / covered, axis, covered});
      covered = digit.stride * digit.extent;
    }
    registers.push_back({std::max<int64_t>(ceil_div(shape[axis], covered), 1), axis, covered});
  }
  return RegisterLayout(shape, threads, thread_digits, registers);
}

RegisterLayout RegisterLayout::replicated(const std::vector<int64_t>& shape, ThreadRange threads) {
  return completing(shape, threads, {{.extent = threads.count}}).value();
}

std::optional<Digit> RegisterLayout::vector_digit() const {
  for (const Digit& digit : register_digits_) {
    if (digit.stride == 1 && digit.extent % 2 == 0) return digit;
  }
  return std::nullopt;
}

int64_t RegisterLayout::registers() const { return extent_of(register_digits_); }

int64_t RegisterLayout::replicas() const { return extent_of(along(thread_digits_, Digit::kNoAxis)); }

RegisterLayout RegisterLayout::with_padding() const {
  RegisterLayout padded = *this;
  for (int axis = 0; axis < static_cast<int>(shape_.size()); ++axis) {
    padded.shape_[axis] = extent_of(along(thread_digits_, axis)) * extent_of(along(register_digits_, axis));
  }
  return padded;
}

std::vector<Expr> RegisterLayout::thread_origin(const Expr& thread) const {
  return coordinates(thread_digits_, digit_values(thread_digits_, thread - threads_.begin), shape_.size());
}

Expr RegisterLayout::is_first_replica(const Expr& thread) const {
  const std::vector<Expr> values = digit_values(thread_digits_, thread - threads_.begin);
  Expr first = ir::bool_constant(true);
  for (size_t i = 0; i < values.size(); ++i) {
    if (thread_digits_[i].replicates()) first = logical_and(first, equals(values[i], 0));
  }
  return first;
}

Expr RegisterLayout::register_of(const std::vector<Expr>& indices) const {
  Expr number = 0;
  int64_t weight = 1;
  for (const Digit& digit : register_digits_) {
    number = cast(kInt32, indices[digit.axis]) / digit.stride % digit.extent * weight + number;
    weight *= digit.extent;
  }
  return number;
}

std::string to_text(const Digit& digit) {
  return digit.replicates() ? format("{} copies", digit.extent)
                            : format("{} along {} x{}", digit.extent, digit.axis, digit.stride);
}

std::string to_text(const RegisterLayout& layout) {
  return format("({}) on {} [{}], registers [{}]", join(layout.shape()), layout.threads(), join(layout.thread_digits()),
                join(layout.register_digits()));
}

}  // namespace tileweave::layout
