#include <algorithm>
#include <numeric>

#include "ir/control.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/runs.h"
#include "support/math.h"

namespace tileweave::lower {
namespace {

constexpr int64_t kWidestBytes = 16;

constexpr const char* kBulk =
    R"(TW_INLINE void copy_to_peer_in_bulk(unsigned to, unsigned from, unsigned bytes, unsigned barrier, unsigned rank) {
  asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %4; mapa.shared::cluster.u32 barrier, %3, %4; "
               "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [to], [%1], %2, [barrier]; }"
               ::"r"(to), "r"(from), "r"(bytes), "r"(barrier), "r"(rank) : "memory");
})";

constexpr const char* kRun = R"(TW_INLINE void {}(unsigned to, unsigned from, unsigned rank) {{
  asm volatile("{{ .reg .b32 to, a, b, c, d; mapa.shared::cluster.u32 to, %0, %2; "
               "ld.shared.{} {}, [%1]; st.shared::cluster.{} [to], {}; }}"
               ::"r"(to), "r"(from), "r"(rank) : "memory");
}})";

Stmt copy_run(int64_t bytes, std::vector<Expr> args, const Location& at) {
  const std::string name = format("copy_{}_bytes_to_peer", bytes);
  const std::string type = bytes > 4 ? format("v{}.b32", bytes / 4) : format("b{}", bytes * 8);
  const char* registers = bytes == 16 ? "{a, b, c, d}" : bytes == 8 ? "{a, b}" : "a";
  return invoke(at, name, format(kRun, name, type, registers, type, registers), std::move(args));
}

Block in_bulk(const ir::PeerCopy& copy, const Location& at, const Site& site, const Context& context) {
  const Expr bytes = copy.src.buffer->dtype.bytes(product(constants_of(copy.src.extents)));
  const ir::MbarrierOp arrival{ir::MbarrierOp::Kind::ArriveExpecting, copy.barrier, bytes, copy.block};
  const Stmt transfer = invoke(
      at, "copy_to_peer_in_bulk", kBulk,
      {shared_address_of(copy.dst), shared_address_of(copy.src), bytes, shared_address_of(copy.barrier), copy.block});
  return {{at, ir::If{equals(site.thread, site.threads.begin),
                      {lower_mbarrier_op(arrival, at, context.target), transfer}}}};
}

/// The elements that one instruction can move out of every place in `src` and into its partner in `dst`.
int64_t common_run(const ir::PeerCopy& copy, const std::vector<int64_t>& shape, Site site, Context& context) {
  std::vector<Expr> coordinates;
  for (const int64_t extent : shape) {
    coordinates.emplace_back(ir::make_var("i"));
    site.facts.bind_range(coordinates.back()->var, extent);
  }
  int64_t width = std::gcd(shape.back(), std::max<int64_t>(kWidestBytes / copy.src.buffer->dtype.bytes(), 1));
  const auto has_runs = [&](const Region& side) {
    return is_run(side.buffer, side.indices(coordinates), coordinates.back()->var, shape.back(), width, site, context);
  };
  while (width > 1 && !(has_runs(copy.src) && has_runs(copy.dst))) width /= 2;
  return width;
}

}  // namespace

Block lower_peer_copy(const ir::PeerCopy& copy, const Location& at, const Site& site, Context& context) {
  if (copy.in_bulk) return in_bulk(copy, at, site, context);
  std::vector<int64_t> runs = constants_of(copy.src.tile_shape());
  const int64_t width = common_run(copy, runs, site, context);
  runs.back() /= width;

  const ir::Var iteration = ir::make_var("iteration");
  const Expr run = Expr(iteration) * site.threads.count + (Expr(site.thread) - site.threads.begin);
  std::vector<Expr> coordinates = layout::row_major_indices(runs, run);
  coordinates.back() = coordinates.back() * width;
  const auto address = [&](const Region& side) { return shared_address(side.buffer, side.indices(coordinates)); };
  const int64_t bytes = copy.src.buffer->dtype.bytes(width);
  Block moves;
  for (int64_t done = 0; done < bytes; done += kWidestBytes) {
    moves.push_back(
        copy_run(std::min(bytes, kWidestBytes), {address(copy.dst) + done, address(copy.src) + done, copy.block}, at));
  }
  return {
      {at,
       ir::For{iteration, ceil_div(product(runs), site.threads.count), {{at, ir::If{run < product(runs), moves}}}}}};
}

}  // namespace tileweave::lower
