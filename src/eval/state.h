#pragma once

#include <map>
#include <unordered_map>

#include "eval/scalars.h"
#include "ir/buffer.h"
#include "ir/index_map.h"
#include "ir/scale_ops.h"

namespace tileweave::eval {

using Indices = std::vector<int64_t>;

/// One lane of one element of memory, or nowhere.
struct Place {
  uint8_t* base = nullptr;
  int64_t index = 0;  // In lanes.
  DType type;

  explicit operator bool() const { return base != nullptr; }
  Bits read() const;
  void write(Bits value) const;
};

/// The variables and memory of one block, and what expressions come to under them.
class State {
 public:
  /// The value that every thread sees.
  void bind_uniform(const ir::Var& var, Bits value);
  void bind(const ir::Var& var, int thread, int lane, Bits value);
  bool is_bound(const ir::Var& var) const { return variables_.contains(&*var); }
  void bind_tensor(const ir::Buffer& buffer, void* data) { tensors_[buffer] = static_cast<uint8_t*>(data); }
  /// Forgets what is on chip.
  void start_block(int threads, std::map<ir::Buffer, ir::Expr> safe_values);
  /// Until the next block starts, `tensor` and its views are stored in the order of `map`.
  void set_layout(const ir::Buffer& tensor, const ir::IndexMap& map);
  /// Until then too, each run of `width` threads has its own `buffer`.
  void set_private(const ir::Buffer& buffer, int width) { widths_[buffer] = width; }
  void set_part(const ir::DeclarePart& declaration);
  /// The distance to a rank's heap is its place in `ranks`.
  void set_ranks(const std::vector<State>& ranks) { ranks_ = &ranks; }

  Bits value(const ir::Expr& expr, int thread, int lane = 0);
  int64_t integer(const ir::Expr& expr, int thread) { return static_cast<int64_t>(value(expr, thread)); }
  Indices integers(const std::vector<ir::Expr>& exprs, int thread);
  Indices apply_map(const ir::IndexMap& map, const Indices& inputs, int thread);

  /// Lane `lane` of the run that starts at `indices`; nowhere if that is out of range.
  Place find(const ir::Buffer& buffer, Indices indices, int thread, int lane);
  /// The same for an access to one element, which on chip has no guard and so must be in range.
  Place element(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, int thread, int lane);
  /// What is at `place`, or else what a load beyond the edge of `buffer` gives.
  Bits read(const Place& place, const ir::Buffer& buffer, int thread);

 private:
  struct Variable {
    bool is_uniform = false;
    std::vector<Bits> values;
  };

  struct Layout {
    ir::IndexMap map;
    std::vector<ir::Expr> output_shape;
  };

  /// Where the element lies that has this position in row-major order.
  int64_t stored_offset(const Layout& layout, int64_t position, int thread);
  uint8_t* storage(const ir::Buffer& buffer, int thread);
  Bits variable(const ir::Var& var, int thread, int lane) const;
  Bits reinterpreted(const ir::Expr& expr, int thread, int lane);
  Bits address(const ir::Expr& expr, int thread);

  std::unordered_map<const ir::VarNode*, Variable> variables_;
  std::map<ir::Buffer, uint8_t*> tensors_;
  std::map<std::pair<ir::Buffer, int>, std::vector<uint8_t>> on_chip_;  // By the unit that owns it.
  std::map<ir::Buffer, int> widths_;
  std::map<ir::Buffer, ir::Region> parts_;
  const std::vector<State>* ranks_ = nullptr;
  std::map<ir::Buffer, ir::Expr> safe_values_;
  std::map<ir::Buffer, Layout> layouts_;  // By storage.
  int threads_ = 1;
};

}  // namespace tileweave::eval
