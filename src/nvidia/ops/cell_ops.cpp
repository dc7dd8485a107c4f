#include "nvidia/ops/cell_ops.h"

#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::nvidia {
namespace {

using ir::Access;
using ir::Region;

constexpr int kColumnAlignment = 32;

/// Each thread keeps to its own cells, so loads and stores need no barrier between them: they commute, as atomics do.
Access by_threads(const ir::Buffer& token) { return {Region::whole(token), Access::Kind::Atomic}; }

int columns_of(const GemmTiling& tiling, int64_t cells_of_row) {
  return static_cast<int>(round_up(tiling.m / tiling.step_m * cells_of_row, kColumnAlignment));
}

}  // namespace

void Cells::fields(ir::Fields& f, std::string_view token_name, std::string_view address_name) {
  f.optional().buffer(token_name, token);
  f.optional().expr(address_name, address);
}

void CellStore::fields(ir::Fields& f) {
  f.buffer("fragment", fragment);
  cells.fields(f, "cells", "address");
  f.data("tiling", tiling);
}

void CellStore::effects(ir::Effects& e) const {
  e.read(Region::whole(fragment));
  e.accesses.push_back(by_threads(cells.token));
}

std::vector<Region> CellGemm::shared_operands() const { return a_cells ? std::vector{b} : std::vector{a, b}; }

void CellGemm::fields(ir::Fields& f) {
  f.optional().region("a", a);
  f.region("b", b);
  a_cells.fields(f, "a_cells", "a_address");
  sums.fields(f, "sums", "address");
  f.type("a_type", a_type);
  f.data("transpose_a", transpose_a);
  f.data("transpose_b", transpose_b);
  f.expr("clear", clear);
  f.data("tiling", tiling);
  f.data("by_issuer", by_issuer);
  f.data("paired", paired);
}

void CellGemm::effects(ir::Effects& e) const {
  const bool begins = !by_issuer;  // Channels order the issuer's.
  if (begins) e.computes_asynchronously = true;
  for (const Region& operand : shared_operands())
    e.accesses.push_back({.region = operand, .async_proxy = true, .begins = begins, .ends = false});
  if (a_cells) e.accesses.push_back({.region = Region::whole(a_cells.token), .begins = begins, .ends = false});
  e.accesses.push_back(
      {.region = Region::whole(sums.token), .kind = Access::Kind::Update, .begins = begins, .ends = false});
}

void CellWait::fields(ir::Fields& f) {
  f.buffers("operands", operands);
  f.buffers("tokens", tokens);
  f.optional().buffer("barrier", barrier);
  f.optional().buffer("parity", parity);
}

void CellWait::effects(ir::Effects& e) const {
  for (const ir::Buffer& buffer : operands)
    e.accesses.push_back({.region = Region::whole(buffer), .async_proxy = true, .begins = false});
  for (const ir::Buffer& token : tokens) e.hand_over(token);
  if (!barrier) return;
  // No phase may complete before every thread has seen the one before, so a barrier must come between two waits.
  e.update(Region::whole(barrier));
  e.update(Region::whole(parity));
}

void CellLoad::fields(ir::Fields& f) {
  f.buffer("fragment", fragment);
  cells.fields(f, "cells", "address");
  f.data("tiling", tiling);
  f.expr("when", when);
  f.data("adds", adds);
}

void CellLoad::effects(ir::Effects& e) const {
  e.accesses.push_back(by_threads(cells.token));
  adds || !is_int(when, 1) ? e.update(Region::whole(fragment)) : e.write(Region::whole(fragment));
}

int64_t cells_of_operand_row(const GemmTiling& tiling) {
  return tiling.k / tiling.step_k * (kInstructionDepthBytes / 4);
}

int columns_of_sums(const GemmTiling& tiling) { return columns_of(tiling, tiling.n); }

int columns_of_operand(const GemmTiling& tiling) { return columns_of(tiling, cells_of_operand_row(tiling)); }

std::map<ir::Buffer, int> columns_of_tokens(const ir::Block& body) {
  std::map<ir::Buffer, int> columns;
  ir::walk(body, [&](const ir::Stmt& stmt) {
    const auto* gemm = stmt.as<CellGemm>();
    if (gemm == nullptr) return;
    columns[gemm->sums.token] = columns_of_sums(gemm->tiling);
    if (gemm->a_cells) columns[gemm->a_cells.token] = columns_of_operand(gemm->tiling);
  });
  return columns;
}

}  // namespace tileweave::nvidia
