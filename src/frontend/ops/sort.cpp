#include "frontend/ops/sort.h"

#include <algorithm>
#include <bit>

#include "frontend/ops/lines.h"
#include "ir/control.h"
#include "ir/scalar.h"
#include "ir/tile_ops.h"
#include "support/math.h"

namespace tileweave::frontend {
namespace {

using Indices = std::vector<Expr>;

constexpr int64_t kWarp = 32;
constexpr int64_t kVector = 4;  // What a thread holds side by side, in the usual layout of a 32-bit tile.
/// Picking the winners one by one beats sorting for up to this many, with up to this many candidates in each thread.
constexpr int64_t kMostPicked = 32;
/// A sort in registers is straight code, which takes seconds to compile beyond this many exchanges for each thread.
constexpr int64_t kMostUnrolledExchanges = 512;

/// Maps elements to signed integers, of which the least comes first.
class Order {
 public:
  Order(const Builder& b, DType type, bool descending) : type_(type), descending_(descending) {
    if (type.lanes > 1 || type.is_handle()) throw b.error("{} values have no order", type);
  }

  DType key_type() const { return type_.bits() == 64 ? kInt64 : kInt32; }
  Expr last_key() const { return scalar::finite_extreme(key_type(), true); }

  Expr key_of(const Expr& value) const {
    if (!type_.is_float()) return flipped(unsigned_flipped(cast(key_type(), value)));
    const Expr wide = cast(wide_type(), value);
    const Expr key = with_sign_magnitude_order(reinterpret(key_type(), wide));
    return flipped(select(scalar::call(MathFunction::IsNan, {wide}), last_key(), key));
  }

  Expr value_of(const Expr& key) const {
    if (!type_.is_float()) return cast(type_, unsigned_flipped(flipped(key)));
    return cast(type_, reinterpret(wide_type(), with_sign_magnitude_order(flipped(key))));
  }

 private:
  DType wide_type() const { return type_.bits() == 64 ? kFloat64 : kFloat32; }
  Expr flipped(const Expr& key) const { return descending_ ? scalar::apply(Op::BitNot, key) : key; }
  Expr unsigned_flipped(const Expr& key) const {
    const bool fills_key = type_.is_unsigned_int() && type_.bits() >= 32;
    return fills_key ? key ^ scalar::finite_extreme(key_type(), false) : key;
  }

  DType type_;
  bool descending_;
};

/// A key and the place that it came from, as values or as the buffers that hold them.
template <class T>
struct Ranked {
  T key, index;
};
using Entry = Ranked<Expr>;

Entry read(const Ranked<Buffer>& tiles, const Indices& at) { return {load(tiles.key, at), load(tiles.index, at)}; }

Entry chosen(const Expr& condition, const Entry& then, const Entry& otherwise) {
  return {select(condition, then.key, otherwise.key), select(condition, then.index, otherwise.index)};
}

/// With this bit, indices are also floats of one exponent, whose differences are exact.
constexpr int64_t kNormal = int64_t{1} << 30;

Expr as_float(const Expr& index) { return reinterpret(kFloat32, index); }

/// The same entry. Picking is bound by the integer units, and this lets an idle floating-point unit do the conditional
/// move of the index.
Entry moved(const Entry& entry) {
  return {entry.key, reinterpret(kInt32, as_float(entry.index) + constant(kFloat32, 0))};
}

Expr precedes(const Entry& a, const Entry& b) {
  if (a.key->type == kInt64) return logical_or(a.key < b.key, logical_and(equals(a.key, b.key), a.index < b.index));
  // One wide comparison takes two instructions, and the pair of them three.
  const auto joined = [](const Entry& entry) {
    const Expr high = binary(Op::ShiftLeft, cast(kUInt64, entry.key), int_constant(kUInt64, 32));
    return reinterpret(kInt64, binary(Op::BitOr, high, cast(kUInt64, cast(kUInt32, entry.index))));
  };
  return joined(a) < joined(b);
}

struct Exchange {
  int64_t low, high;
  bool is_across_runs;  // What is at `low` then came before what is at `high`, so their keys alone decide.
};

/// Batcher's odd-even merge sort of `count` places, as the pairs to put in order.
std::vector<Exchange> sorting_network(int64_t count) {
  std::vector<Exchange> pairs;
  for (int64_t sorted = 1; sorted < count; sorted *= 2) {
    for (int64_t gap = sorted; gap >= 1; gap /= 2) {
      for (int64_t low = gap % sorted; low + gap < count; ++low) {
        const bool is_lower = (low - gap % sorted) / gap % 2 == 0;
        if (is_lower && low / (2 * sorted) == (low + gap) / (2 * sorted))
          pairs.push_back({low, low + gap, gap == sorted});
      }
    }
  }
  return pairs;
}

class Sorter {
 public:
  Sorter(Builder& b, Lines source, int axis, bool descending, Lines values, std::optional<Lines> indices)
      : b_(b),
        source_(std::move(source)),
        axis_(axis),
        order_(b, source_.dtype(), descending),
        values_(std::move(values)),
        indices_(std::move(indices)),
        length_(source_.shape()[axis]->int_value),
        wanted_(values_.shape()[axis]->int_value) {}

  void emit() {
    const int64_t threads = b_.current_kernel("a sort").thread_count();
    const int64_t lines = product(constants_of(source_.shape())) / length_;
    const int64_t lists = std::min(next_power_of_two(ceil_div(length_, kVector)),
                                   std::max(kWarp, next_power_of_two(threads / lines + 1) / 2));
    const int64_t each = ceil_div(length_, lists * kVector) * kVector;
    const int64_t padded = next_power_of_two(length_);
    const int64_t bits = std::countr_zero(static_cast<uint64_t>(padded));
    if (wanted_ <= kMostPicked && 2 * wanted_ <= length_ && each <= kMostPicked) return pick(lists, each);
    const Indices shape = replaced(source_.shape(), axis_, padded);
    const bool is_short = ceil_div(lines * padded, threads) * bits * (bits + 1) / 2 <= kMostUnrolledExchanges;
    const Ranked<Buffer> tiles = is_short ? sorted_in_registers(shape, padded) : sorted_in_shared_memory(shape, bits);
    b_.parallel(shape,
                [&](const Indices& at) { b_.branch(at[axis_] < wanted_, [&] { deliver(at, read(tiles, at)); }); });
  }

 private:
  /// A bitonic sort, in which every step pairs the places that differ in one bit.
  Ranked<Buffer> sorted_in_registers(const Indices& shape, int64_t padded) {
    Ranked<Buffer> tiles = allocate(shape);
    b_.parallel(shape, [&](const Indices& at) { write(tiles, at, entry_at(at)); });
    for (int64_t size = 2; size <= padded; size *= 2) {
      for (int64_t gap = size / 2; gap >= 1; gap /= 2) {
        const Ranked<Buffer> next = allocate(shape);
        b_.parallel(shape, [&](const Indices& at) {
          const Entry own = read(tiles, at);
          const Entry other = read(tiles, replaced(at, axis_, at[axis_] ^ gap));
          const Expr takes_first = equals(at[axis_] / gap % 2, at[axis_] / size % 2);
          const Expr is_first = indices_ ? precedes(own, other) : own.key < other.key;
          write(next, at, chosen(b_.let("keeps", equals(is_first, takes_first)), own, other));
        });
        tiles = next;
      }
    }
    return tiles;
  }

  /// The same steps, as loops. An iteration takes both places of a pair.
  Ranked<Buffer> sorted_in_shared_memory(const Indices& shape, int64_t bits) {
    Ranked<Buffer> tiles = allocate(shape, Scope::Shared);
    b_.parallel(shape, [&](const Indices& at) { write(tiles, at, entry_at(at)); });
    b_.loop(bits, {}, [&](const Expr& merge) {
      b_.loop(merge + 1, {}, [&](const Expr& step) {
        const Expr gap = b_.let("gap", binary(Op::ShiftLeft, 1, merge - step));
        b_.parallel(replaced(shape, axis_, shape[axis_] / 2), [&](const Indices& at) {
          const Expr place = b_.let("place", at[axis_] * 2 - binary(Op::BitAnd, at[axis_], gap - 1));
          const Indices low = replaced(at, axis_, place);
          const Indices high = replaced(at, axis_, place + gap);
          const Entry first = named(read(tiles, low));
          const Entry second = named(read(tiles, high));
          const Expr ascends = equals(binary(Op::ShiftRight, at[axis_], merge) % 2, 0);
          b_.branch(equals(precedes(second, first), ascends), [&] {
            write(tiles, low, second);
            write(tiles, high, first);
          });
        });
      });
    });
    return tiles;
  }

  /// Deals each line out to `lists` lists of `each` elements, and sorts those. The least of their heads is then taken
  /// off its list, as often as is wanted.
  void pick(int64_t lists, int64_t each) {
    const Indices shape = replaced(source_.shape(), axis_, lists);
    std::vector<Ranked<Buffer>> places(std::min(each, wanted_));
    for (Ranked<Buffer>& place : places) place = allocate(shape);
    b_.parallel(shape, [&](const Indices& at) {
      const std::vector<Entry> list = sorted_list(at, lists, each);
      for (size_t i = 0; i < places.size(); ++i) write(places[i], at, list[i]);
    });

    // List `i` keeps winner `i`, so that they are all stored in one go.
    std::vector<Ranked<Buffer>> winners(ceil_div(wanted_, lists));
    for (int64_t round = 0; round < wanted_; ++round) {
      const Ranked<Buffer> least = least_of(places.front(), shape);
      Ranked<Buffer>& kept = winners[round / lists];
      if (round % lists == 0) kept = allocate(shape);
      b_.parallel(shape, [&](const Indices& at) {
        const Entry winner = read(least, replaced(at, axis_, 0));
        write(kept, at,
              round % lists == 0 ? winner : chosen(equals(at[axis_], round % lists), moved(winner), read(kept, at)));
        const Expr has_won = b_.let("has_won", equals(load(places.front().index, at), winner.index));
        for (int64_t i = 0; i < std::min(std::ssize(places), wanted_ - round - 1); ++i) {
          const Entry next = i + 1 < std::ssize(places) ? read(places[i + 1], at) : padding();
          write(places[i], at, chosen(has_won, moved(next), read(places[i], at)));
        }
      });
    }
    b_.parallel(shape, [&](const Indices& at) {
      for (int64_t i = 0; i < std::ssize(winners); ++i) {
        const Expr rank = at[axis_] + i * lists;
        b_.branch(rank < wanted_, [&] {
          const Entry winner = read(winners[i], at);
          deliver(replaced(at, axis_, rank), {winner.key, winner.index - kNormal});
        });
      }
    });
  }

  std::vector<Entry> sorted_list(const Indices& at, int64_t lists, int64_t each) {
    std::vector<Entry> list;
    list.reserve(each);
    for (int64_t i = 0; i < each; ++i) {
      const Entry entry =
          entry_at(replaced(at, axis_, at[axis_] * kVector + (i / kVector * lists * kVector + i % kVector)));
      list.push_back(named({entry.key, entry.index + kNormal}));
    }
    for (const auto& [low, high, is_across_runs] : sorting_network(each)) {
      const Expr in_order =
          b_.let("in_order", is_across_runs ? list[low].key <= list[high].key : precedes(list[low], list[high]));
      // The indices change places by arithmetic, which is conditional and in place; see `moved`.
      const Expr gap = b_.let("gap", as_float(list[high].index) - as_float(list[low].index));
      const Entry lowered{list[high].key, reinterpret(kInt32, as_float(list[low].index) + gap)};
      const Entry raised{list[low].key, reinterpret(kInt32, as_float(list[high].index) - gap)};
      list[low] = named(chosen(in_order, list[low], lowered));
      list[high] = named(chosen(in_order, list[high], raised));
    }
    return list;
  }

  Ranked<Buffer> least_of(const Ranked<Buffer>& heads, const Indices& shape) {
    Ranked<Buffer> least = allocate(replaced(shape, axis_, 1));
    const Buffer ties = b_.allocate(Scope::Fragment, shape, kInt32, "ties");
    b_.emit(Reduce{heads.key, least.key, axis_, Combiner::Min});
    b_.parallel(shape, [&](const Indices& at) {
      const Entry head = read(heads, at);
      b_.emit(Store{ties, at,
                    select(equals(head.key, load(least.key, replaced(at, axis_, 0))), head.index, padding().index)});
    });
    b_.emit(Reduce{ties, least.index, axis_, Combiner::Min});
    return least;
  }

  Entry padding() const { return {order_.last_key(), kNormal + kNormal / 2}; }

  Entry entry_at(const Indices& at) {
    const Expr is_element = at[axis_] < length_;
    const Expr value = b_.let("element", select(is_element, source_.read(at), constant(source_.dtype(), 0)));
    return {select(is_element, order_.key_of(value), order_.last_key()), at[axis_]};
  }

  Entry named(const Entry& entry) { return {b_.let("key", entry.key), b_.let("index", entry.index)}; }

  Ranked<Buffer> allocate(const Indices& shape, Scope scope = Scope::Fragment) {
    return {b_.allocate(scope, shape, order_.key_type(), "keys"), b_.allocate(scope, shape, kInt32, "places")};
  }

  void write(const Ranked<Buffer>& tiles, const Indices& at, const Entry& entry) {
    b_.emit(Store{tiles.key, at, entry.key});
    b_.emit(Store{tiles.index, at, entry.index});
  }

  void deliver(const Indices& at, const Entry& entry) {
    values_.write(b_, at, order_.value_of(entry.key));
    if (indices_) indices_->write(b_, at, entry.index);
  }

  Builder& b_;
  Lines source_;
  int axis_;
  Order order_;
  Lines values_;
  std::optional<Lines> indices_;
  int64_t length_, wanted_;
};

void check_indices(const Builder& b, const Lines& indices, int64_t length) {
  const DType type = indices.dtype();
  if (type.is_int() && type.lanes == 1 &&
      (type.bits() >= 32 || scalar::finite_extreme(type, true)->int_value >= length - 1))
    return;
  throw b.error("`{}` is {}, which cannot hold indices up to {}", indices.region().buffer->name, type, length - 1);
}

}  // namespace

void sort(Builder& b, const Operand& src, const Operand& values, const std::optional<Operand>& indices,
          const SortOptions& options) {
  const Lines source(b, src, "a sort");
  const int axis = axis_of(b, src.region, options.dim);
  const int64_t length = source.shape()[axis]->int_value;
  const int64_t lines = product(constants_of(source.shape())) / length;
  const int64_t wanted = product(constants_of(Lines(b, values, "a sort").shape())) / lines;
  const Indices shape = replaced(source.shape(), axis, options.whole ? length : std::clamp<int64_t>(wanted, 1, length));
  std::optional<Lines> places;
  if (indices) check_indices(b, places.emplace(b, *indices, "a sort", shape), length);
  Sorter(b, source, axis, options.descending, Lines(b, values, "a sort", shape), places).emit();
}

void index_of_extreme(Builder& b, const Operand& src, const Operand& dst, int dim, bool greatest) {
  const std::string_view name = greatest ? "T.argmax" : "T.argmin";
  const Lines source(b, src, name);
  const int axis = axis_of(b, src.region, dim);
  const Indices& shape = source.shape();
  const Indices kept = replaced(shape, axis, 1);
  const Lines result(b, dst, name, kept);
  check_indices(b, result, shape[axis]->int_value);
  if (source.dtype().lanes > 1 || source.dtype().is_handle()) throw b.error("{} values have no order", source.dtype());

  const DType type = source.dtype().bits() >= 32 ? source.dtype() : source.dtype().is_float() ? kFloat32 : kInt32;
  const Buffer elements = b.allocate(Scope::Fragment, shape, type, "elements");
  const Buffer extreme = b.allocate(Scope::Fragment, kept, type, "extreme");
  const Buffer ties = b.allocate(Scope::Fragment, shape, kInt32, "ties");
  const Buffer first = b.allocate(Scope::Fragment, kept, kInt32, "first");
  b.parallel(shape, [&](const Indices& at) { b.emit(Store{elements, at, cast(type, source.read(at))}); });
  b.emit(Reduce{elements, extreme, axis, greatest ? Combiner::MaxPropagatingNan : Combiner::MinPropagatingNan});
  b.parallel(shape, [&](const Indices& at) {
    const Expr element = load(elements, at);
    const Expr is_nan = scalar::call(MathFunction::IsNan, {element});
    const Expr wins = logical_or(equals(element, load(extreme, replaced(at, axis, 0))), is_nan);
    b.emit(Store{ties, at, select(wins, at[axis], shape[axis])});
  });
  b.emit(Reduce{ties, first, axis, Combiner::Min});
  b.parallel(kept, [&](const Indices& at) { result.write(b, at, load(first, replaced(at, axis, 0))); });
}

}  // namespace tileweave::frontend
