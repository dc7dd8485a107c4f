#include "frontend/ops/device_scale.h"

#include <algorithm>
#include <bit>

#include "frontend/ops/barriers.h"
#include "frontend/ops/copy.h"
#include "frontend/ops/scales.h"
#include "frontend/ops/tiles.h"
#include "ir/scalar.h"
#include "ir/tile_ops.h"
#include "support/math.h"
#include "support/shmem_library.h"

namespace tileweave::frontend {
namespace {

using Indices = std::vector<Expr>;

constexpr int kThreads = 256;
constexpr int64_t kBytesInFlight = 32768;  // What a block loads before it stores.

Peer peer(const Expr& rank) { return {Family::Shmem, rank}; }
Expr wide(const Expr& value) { return cast(kInt64, value); }

void launch_barrier(Builder& b) {
  b.kernel({1}, 1, [&](const Indices&) {
    b.begin_aside();
    team_barrier(b, Team::Job, Callers::Thread, true);
    b.emit(Collective{.among = Collective::Among::Ranks, .body = b.end_aside()});
  });
}

/// Loads and stores reach only the ranks that are mapped. Others take puts and gets.
void choose_by_reach(Builder& b, int ranks, const std::function<void()>& mapped, const std::function<void()>& far) {
  const Expr nearest_tag = int_constant(kInt64, shmem_library::distance_for(0, false));
  const Buffer all_mapped = b.variable(kBool, bool_constant(true), "all_mapped");
  b.loop(ranks, {}, [&](const Expr& rank) {
    const Expr distance = load(rank_table_of(Family::Shmem), {rank + rank_table::kDistances});
    b.emit(Store{all_mapped, {}, logical_and(load(all_mapped, {}), distance < nearest_tag)});
  });
  b.begin_if(load(all_mapped, {}));
  mapped();
  b.begin_else();
  far();
  b.end();
}

/// Moves `count` elements between the block's threads' earlier and later accesses.
void move_run(Builder& b, const TransferEnd& to, const TransferEnd& from, const Expr& count) {
  synchronize(b, Callers::Block);
  transfer(b, to, from, bytes_of_elements(b, count, to.address, from.address), Callers::Block);
  synchronize(b, Callers::Block);
}

/// Deals a tile of any shape out to blocks, as some rows by some columns each.
class Tiling {
 public:
  Tiling(Indices shape, DType dtype) : rows_(std::move(shape)) {
    if (rows_.empty()) rows_.emplace_back(1);
    columns_ = rows_.back();
    rows_.pop_back();
    const int64_t elements = kBytesInFlight * 8 / dtype.bits();
    width_ = next_power_of_two(std::clamp<int64_t>(as_int(columns_).value_or(kThreads), 1, elements));
    height_ = rows_.empty() ? 1 : std::min<int64_t>(elements / width_, kThreads);
    if (rows_.empty() && !as_int(columns_)) width_ = elements;
  }

  /// `body` runs in each block of a new kernel.
  void launch(Builder& b, const std::function<void()>& body) {
    const Expr across = scalar::ceil_div(wide(columns_), wide(width_));
    b.kernel({scalar::ceil_div(element_count(rows_), wide(height_)) * across}, kThreads, [&](const Indices& block) {
      first_row_ = b.let("first_row", wide(block[0]) / across * height_);
      first_column_ = b.let("first_column", wide(block[0]) % across * width_);
      body();
    });
  }

  void for_each_element(Builder& b, const std::function<void(const Indices&)>& body) const {
    b.parallel({height_, width_},
               [&](const Indices& at) { visit(b, first_row_ + at[0], first_column_ + at[1], body); });
  }

  /// Gives `body` the first element of each of the block's rows, and their length.
  void for_each_run(Builder& b, const std::function<void(const Indices&, const Expr&)>& body) const {
    b.loop(height_, {}, [&](const Expr& row) {
      visit(b, first_row_ + row, first_column_,
            [&](const Indices& start) { body(start, min(wide(columns_) - first_column_, wide(width_))); });
    });
  }

 private:
  void visit(Builder& b, const Expr& row, const Expr& column, const std::function<void(const Indices&)>& body) const {
    Indices at = rows_.empty() ? Indices() : scalar::unflatten(row, rows_);
    at.push_back(column);
    b.branch(logical_and(row < element_count(rows_), column < wide(columns_)), [&] { body(at); });
  }

  Indices rows_;
  Expr columns_, first_row_, first_column_;
  int64_t height_ = 1, width_ = 1;
};

Expr element_of(const Region& region, Indices at) {
  at.resize(region.axes.size());
  return load(region.buffer, region.indices(at));
}

Expr address_in(const Region& region, const Indices& at) {
  return address_of(region.buffer, element_of(region, at)->args);
}

Region on_rank(Builder& b, const Region& region, const Expr& rank) {
  return on_peer(b, {Operand::Form::Slice, region}, peer(rank)).region;
}

void copy_elements(Builder& b, const Tiling& tiling, const Region& src, const std::vector<Region>& targets) {
  tiling.for_each_element(b, [&](const Indices& at) {
    const Expr value = b.let("", element_of(src, at));
    for (const Region& dst : targets) store(b, element_of(dst, at), value);
  });
}

Expr has_dense_rows(const Region& region) {
  if (region.axes.empty()) return bool_constant(true);
  const int last = region.axes.back();
  return logical_or(equals(region.buffer->strides[last], 1), equals(region.extents[last], 1));
}

/// Each block has some rows of every operand, which it reads from all ranks and writes to all. The ranks take turns.
class AllReduce {
 public:
  AllReduce(Builder& b, const Collective& op) : b_(b), op_(op), ranks_(b.ranks()) {
    const Buffer smallest = std::ranges::min(op.operands, {}, depth_of);
    const auto depth = static_cast<int>(depth_of(smallest));
    rows_ = element_count({smallest->shape.begin(), smallest->shape.begin() + depth});
    int64_t row_bytes = 0;
    for (const Buffer& operand : op.operands) {
      const Expr width = element_count({operand->shape.begin() + depth, operand->shape.end()});
      if (!is_contiguous(operand) || b.scale_rules().find(operand) != nullptr || !(as_int(width) > 0)) {
        throw b.error(
            "T.allreduce among ranks needs whole, contiguous tensors, with constant sizes along the axes "
            "that another operand lacks; `{}` is not one",
            operand->name);
      }
      widths_.push_back(width->int_value);
      row_bytes += operand->dtype.bytes(width->int_value) * ranks_;
    }
    height_ =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(kBytesInFlight / row_bytes, 1))));
  }

  void launch() {
    b_.kernel({scalar::ceil_div(rows_, wide(height_ * ranks_))}, kThreads, [&](const Indices& block) {
      own_rank_ = own_rank(b_, Family::Shmem);
      const Expr first_row = b_.let("first_row", (wide(block[0]) * ranks_ + wide(own_rank_)) * height_);
      for (size_t k = 0; k < widths_.size(); ++k) {
        const Buffer& operand = op_.operands[k];
        const Buffer flat = b_.declare({.name = operand->name,
                                        .dtype = operand->dtype,
                                        .shape = {rows_ * widths_[k]},
                                        .view_of = storage_of(operand)});
        runs_.push_back({flat, {first_row * widths_[k]}, {height_ * widths_[k]}, {0}});
      }
      choose_by_reach(
          b_, ranks_, [&] { by_loads(); }, [&] { by_transfers(); });
    });
  }

 private:
  using Tiles = std::vector<Buffer>;  // One for each operand.

  void by_loads() {
    std::vector<std::vector<Region>> copies(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      for (const Region& run : runs_) copies[rank].push_back(on_rank(b_, run, rank));
    }
    std::vector<Tiles> terms;
    for (const std::vector<Region>& runs : copies) transfer_tiles(runs, terms.emplace_back(tiles()), true);
    const Tiles results = fold(terms);
    for (const std::vector<Region>& runs : copies) transfer_tiles(runs, results, false);
  }

  /// No other rank reads this block's rows, so once they are in registers, the others' can land in their place.
  void by_transfers() {
    const Tiles own = tiles();
    transfer_tiles(runs_, own, true);
    const auto exchange = [&](const Expr& rank, bool gets) {
      for (const Region& run : runs_) {
        const TransferEnd here{address_in(run, {0})};
        const TransferEnd there{here.address, peer(rank)};
        move_run(b_, gets ? here : there, gets ? there : here, run.extents[0]);
      }
    };
    std::vector<Tiles> terms;
    for (int rank = 0; rank < ranks_; ++rank) {
      b_.begin_if(equals(own_rank_, rank));
      transfer_tiles(runs_, own, false);
      b_.begin_else();
      exchange(rank, true);
      b_.end();
      transfer_tiles(runs_, terms.emplace_back(tiles()), true);
    }
    transfer_tiles(runs_, fold(terms), false);
    b_.loop(ranks_ - 1, {}, [&](const Expr& step) { exchange((own_rank_ + step + 1) % ranks_, false); });
  }

  Tiles tiles() {
    Tiles result;
    for (const Region& run : runs_)
      result.push_back(b_.allocate(Scope::Fragment, run.extents, run.buffer->dtype, run.buffer->name + "_tile"));
    return result;
  }

  void transfer_tiles(const std::vector<Region>& runs, const Tiles& tiles, bool loads) {
    for (size_t k = 0; k < runs.size(); ++k) {
      const Region tile = Region::whole(tiles[k]);
      b_.emit(Copy{loads ? runs[k] : tile, loads ? tile : runs[k], false});
    }
  }

  Tiles fold(const std::vector<Tiles>& terms) {
    Tiles results = tiles();
    for (const int64_t width : std::set(widths_.begin(), widths_.end())) {
      b_.parallel({height_ * width}, [&](const Indices& at) {
        const auto read = [&](const Tiles& term) {
          Indices values;
          for (size_t k = 0; k < term.size(); ++k) {
            const bool counts = widths_[k] <= width;
            values.push_back(counts ? load(term[k], {at[0] / (width / widths_[k])}) : constant(term[k]->dtype, 0));
          }
          return values;
        };
        Block steps;
        Indices values = read(terms[0]);
        for (int rank = 1; rank < ranks_; ++rank) values = op_.combine(values, read(terms[rank]), steps);
        for (const Stmt& step : steps) b_.emit(step);
        for (size_t k = 0; k < results.size(); ++k) {
          if (widths_[k] == width) store(b_, results[k], {at[0]}, values[k]);
        }
      });
    }
    return results;
  }

  Builder& b_;
  const Collective& op_;
  int ranks_;
  Expr rows_, own_rank_;
  int64_t height_ = 1;
  std::vector<int64_t> widths_;  // The elements in a row of each operand.
  std::vector<Region> runs_;
};

}  // namespace

void barrier_of_ranks(Builder& b) {
  b.between_launches([&] { launch_barrier(b); });
}

void all_reduce_ranks(Builder& b, const Collective& op) {
  AllReduce work(b, op);
  b.between_launches([&] {
    launch_barrier(b);
    work.launch();
    launch_barrier(b);
  });
}

void all_gather_ranks(Builder& b, const Buffer& part, const Buffer& whole, int axis) {
  const int ranks = b.ranks();
  const Region src = in_storage(b, Region::whole(part));
  Tiling tiling(part->shape, whole->dtype);
  const auto send = [&] {
    const Expr own = own_rank(b, Family::Shmem);
    Region place = Region::whole(whole);
    place.extents[axis] = part->shape[axis];
    place.origin[axis] = cast(part->shape[axis]->type, own) * part->shape[axis];
    place = in_storage(b, place);
    const auto by_stores = [&] {
      std::vector<Region> targets(ranks);
      for (int step = 0; step < ranks; ++step) targets[step] = on_rank(b, place, (own + step) % ranks);
      copy_elements(b, tiling, src, targets);
    };
    choose_by_reach(b, ranks, by_stores, [&] {
      b.emit(Assert{has_dense_rows(place), format("across nodes, the rows of `{}` must be contiguous", whole->name)});
      copy_elements(b, tiling, src, {place});
      tiling.for_each_run(b, [&](const Indices& start, const Expr& length) {
        b.loop(ranks - 1, {}, [&](const Expr& step) {
          move_run(b, {address_in(place, start), peer((own + step + 1) % ranks)}, {address_in(place, start)}, length);
        });
      });
    });
  };
  b.between_launches([&] {
    launch_barrier(b);
    tiling.launch(b, send);
    launch_barrier(b);
  });
}

void copy_once_per_rank(Builder& b, const Operand& src, const Expr& src_rank, const Operand& dst,
                        const Expr& dst_rank) {
  if (src.buffer()->scope != Scope::Global || dst.buffer()->scope != Scope::Global)
    throw b.error("a copy in a device scale is between tensors in global memory");
  const RegionPair pair = pair_up(b, src, dst, "T.copy");
  const Region from = in_storage(b, pair.src);
  const Region to = in_storage(b, pair.dst);
  const bool is_local = peer(src_rank).is_local() && peer(dst_rank).is_local();
  Indices shape = to.tile_shape();
  for (Expr& extent : shape) {
    extent = b.inlined_for_launch(extent);
    if (!extent) throw b.error("the shape of this copy must be known at launch");
  }
  const int ranks = b.ranks();
  Tiling tiling(shape, to.buffer->dtype);
  const auto directly = [&] { copy_elements(b, tiling, on_rank(b, from, src_rank), {on_rank(b, to, dst_rank)}); };
  const auto by_transfers = [&] {
    const bool is_plain = from.buffer->dtype == to.buffer->dtype && to.buffer->dtype.bits() >= 8 &&
                          (peer(src_rank).is_local() || peer(dst_rank).is_local());
    Expr can = logical_and(bool_constant(is_plain), logical_and(has_dense_rows(from), has_dense_rows(to)));
    for (const Region& side : {from, to}) {
      for (int axis = 0; axis < side.buffer->rank(); ++axis) {
        const Expr start = wide(side.origin[axis]);
        can = logical_and(can,
                          logical_and(start >= 0, start + wide(side.extents[axis]) <= wide(side.buffer->shape[axis])));
      }
    }
    b.emit(Assert{can, "across nodes, a copy has one remote side, one type and contiguous rows, within its tensors"});
    if (!is_plain) return;
    tiling.for_each_run(b, [&](const Indices& start, const Expr& length) {
      move_run(b, {address_in(to, start), peer(dst_rank)}, {address_in(from, start), peer(src_rank)}, length);
    });
  };
  b.between_launches(
      [&] { tiling.launch(b, [&] { is_local ? directly() : choose_by_reach(b, ranks, directly, by_transfers); }); });
}

}  // namespace tileweave::frontend
