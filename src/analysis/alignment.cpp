#include "analysis/alignment.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::analysis {

using ir::Buffer;
using ir::Expr;

Alignment::Alignment(bool may_assume, std::set<ir::Var> launch_values, std::set<Buffer> parameters,
                     std::set<Buffer> allocated)
    : may_assume_(may_assume),
      launch_values_(std::move(launch_values)),
      parameters_(std::move(parameters)),
      allocated_(std::move(allocated)) {}

bool Alignment::is_known_at_launch(const Expr& expr) const {
  return !contains(expr, [&](const Expr& part) {
    return part->buffer || part->type.is_float() || (part->var && !launch_values_.contains(part->var));
  });
}

bool Alignment::is_launch_tensor(const Buffer& tensor) const {
  return parameters_.contains(storage_of(tensor)) || allocated_.contains(storage_of(tensor));
}

bool Alignment::rows_are_aligned(const Buffer& tensor, int64_t bytes, const arith::Facts& facts,
                                 const Refusal& refuse) {
  const Buffer& storage = storage_of(tensor);
  const bool base_is_known =
      storage->pointer ? facts.divides(bytes, reinterpret(kInt64, storage->pointer)) : allocated_.contains(storage);
  if (tensor->strides.empty() || !is_int(tensor->strides.back(), 1))
    return refuse("the last axis of `{}` is not known to be contiguous", tensor->name).help("give it the stride 1");
  if (!base_is_known && !(may_assume_ && parameters_.contains(storage)))
    return refuse("the address of `{}` is not known to be aligned", tensor->name);

  const int bits = tensor->dtype.bits();
  const int64_t elements = bits < 8 ? std::lcm(bytes * 8, bits) / bits : std::max<int64_t>(bytes * 8 / bits, 1);
  std::vector<Expr> needed;
  for (int axis = 0; axis + 1 < tensor->rank(); ++axis) {
    const Expr& stride = tensor->strides[axis];
    if (facts.divides(elements, stride)) continue;
    if (const auto pitch = as_int(stride)) {
      return refuse("the {} of `{}` is {} bytes, not a multiple of {}",
                    axis + 2 == tensor->rank() ? "row pitch" : "pitch of an outer axis", tensor->name,
                    tensor->dtype.bytes(*pitch), bytes)
          .help("pad it from {} to {} elements", *pitch, round_up(*pitch, elements));
    }
    if (!may_assume_ || !is_known_at_launch(stride))
      return refuse("a pitch of `{}` is not known to be a multiple of {} bytes", tensor->name, bytes);
    needed.push_back(equals(stride % elements, 0));
  }

  if (!base_is_known) bases_[storage] = std::max(bases_[storage], bytes);
  for (const Expr& condition : needed) demand(condition);
  return true;
}

bool Alignment::holds(const Expr& condition, const arith::Facts& facts) {
  if (const std::optional<int64_t> known = as_int(facts.simplify(condition))) return *known != 0;
  if (!may_assume_ || !is_known_at_launch(condition)) return false;
  demand(condition);
  return true;
}

void Alignment::demand(const Expr& condition) {
  const auto same = [&](const Expr& other) { return equal(other, condition); };
  if (std::ranges::none_of(conditions_, same)) conditions_.push_back(condition);
}

bool Alignment::demand_aligned_rows(const Buffer& tensor, int64_t bytes, const arith::Facts& facts) {
  const bool may_assume = std::exchange(may_assume_, true);
  const bool aligned = rows_are_aligned(tensor, bytes, facts);
  may_assume_ = may_assume;
  return aligned;
}

bool Alignment::rows_are_whole(const Buffer& tensor, int64_t bytes, const arith::Facts& facts, const Refusal& refuse) {
  if (tensor->shape.empty()) return false;
  const Expr& length = tensor->shape.back();
  const bool fills_pitch = tensor->rank() > 1 && facts.proves(equals(tensor->strides[tensor->rank() - 2], length));
  const bool whole = fills_pitch || facts.divides(std::max<int64_t>(bytes * 8 / tensor->dtype.bits(), 1), length);
  if (!whole) return refuse("the rows of `{}` are not known to be a multiple of {} bytes long", tensor->name, bytes);
  return rows_are_aligned(tensor, bytes, facts, refuse);
}

}  // namespace tileweave::analysis
