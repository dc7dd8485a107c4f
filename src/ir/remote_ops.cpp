#include "ir/remote_ops.h"

#include <array>

#include "ir/multimem_ops.h"

namespace tileweave::ir {
namespace {

/// The extent of a peer view's first axis, by family: the address space in granules. No user's view is so long.
constexpr int64_t kPeerExtent = int64_t{1} << 40;

// Made before any user's buffer, so that the order of a kernel's parameters does not depend on the process's past.
const std::array<Buffer, rank_table::kFamilies> kTables{
    // NOLINT(cert-err58-cpp)
    make_buffer({.name = "rank_table", .dtype = kInt64, .shape = {rank_table::kWords}}),
    make_buffer({.name = "pe_table", .dtype = kInt64, .shape = {rank_table::kWords}})};

}  // namespace

const Buffer& rank_table_of(Family family) { return kTables.at(static_cast<size_t>(family)); }
bool is_rank_table(const Buffer& tensor) { return tensor == kTables[0] || tensor == kTables[1]; }

bool reads_fixed_word(const Expr& expr) {
  if (expr->op != Op::Load || !is_rank_table(expr->buffer)) return false;
  const int64_t team = as_int(expr->args[0]).value_or(0) - rank_table::kBarrierCounts;
  return team < 0 || team >= rank_table::kTeams;
}

Buffer make_peer_view(const Buffer& tensor, Family family) {
  BufferNode node{.name = tensor->name + "_peer",
                  .dtype = tensor->dtype,
                  .shape = tensor->shape,
                  .strides = tensor->strides,
                  .view_of = storage_of(tensor),
                  .declared_at = tensor->declared_at};
  node.shape.insert(node.shape.begin(), kPeerExtent + static_cast<int64_t>(family));
  node.strides.insert(node.strides.begin(), rank_table::kGranule * 8 / tensor->dtype.bits());
  return make_buffer(std::move(node));
}

std::optional<Family> peer_family(const Buffer& buffer) {
  if (!buffer->view_of || buffer->shape.empty()) return std::nullopt;
  const int64_t family = as_int(buffer->shape[0]).value_or(0) - kPeerExtent;
  if (family < 0 || family >= rank_table::kFamilies) return std::nullopt;
  return static_cast<Family>(family);
}

void Wait::fields(Fields& f) {
  f.buffer("buffer", buffer);
  f.exprs("indices", indices);
  f.data("relation", relation);
  f.expr("expected", expected);
  f.data("order", order, MemoryOrder::Acquire);
  f.data("scope", scope, MemoryScope::System);
  f.data("family", family);
  f.optional().binding("result", result);
}

void Wait::effects(Effects& e) const {
  e.accesses.push_back({Region::element(buffer, indices), Access::Kind::Atomic});
  e.synchronizes = e.opaque = true;
}

void Wait::verify(const Location& at) const {
  const DType type = buffer->dtype;
  const std::string& name = storage_of(buffer)->name;
  if (buffer->scope != Scope::Global && buffer->scope != Scope::Shared) {
    throw CompileError(at, "a wait needs a flag in global or shared memory, but `{}` is in registers", name);
  }
  if (!type.is_int() || type.lanes != 1 || type.bits() < 32) {
    throw CompileError(at, "a flag is an integer of 32 or 64 bits, but `{}` is {}", name, type);
  }
}

void Transfer::fields(Fields& f) {
  f.expr("to", to);
  f.expr("from", from);
  f.expr("bytes", bytes);
  f.expr("thread", thread);
  f.data("threads", threads, 1);
  f.data("unroll", unroll, 4);
  f.data("route", route);
  f.data("deferred", deferred);
}

void Transfer::effects(Effects& e) const {
  e.opaque = true;
  if (from->op == Op::AddressOf) e.read(Region::whole(from->buffer));
  if (to->op == Op::AddressOf) e.update(Region::whole(to->buffer));
  // A computed address may be that of any tensor.
  if (from->op != Op::AddressOf || to->op != Op::AddressOf) e.synchronizes = true;
}

bool receives_signal(const Stmt& stmt) {
  if (const auto* wait = stmt.as<Wait>()) return wait->buffer->scope == Scope::Global;
  const auto* atomic = stmt.as<Atomic>();
  return atomic != nullptr && atomic->buffer->scope == Scope::Global && atomic->kind != Atomic::Kind::Store &&
         atomic->order != MemoryOrder::Relaxed && atomic->order != MemoryOrder::Release;
}

bool is_shmem_call(const Stmt& stmt) {
  if (const auto* transfer = stmt.as<Transfer>()) return transfer->route != Transfer::Route::Mapped;
  if (const auto* fence = stmt.as<Fence>()) return fence->puts != Fence::Puts::Ignored;
  if (const auto* wait = stmt.as<Wait>()) return wait->family == Family::Shmem && wait->buffer->scope == Scope::Global;
  const auto* atomic = stmt.as<Atomic>();
  return atomic != nullptr && peer_family(atomic->buffer) == Family::Shmem;
}

bool sends_signal(const Stmt& stmt) {
  if (const auto* fence = stmt.as<Fence>()) return fence->scope != MemoryScope::Block;
  if (const auto* access = stmt.as<MultimemAccess>()) return access->is_signal;
  const auto* atomic = stmt.as<Atomic>();
  if (atomic == nullptr || atomic->buffer->scope != Scope::Global || atomic->kind == Atomic::Kind::Load) return false;
  return atomic->kind >= Atomic::Kind::Store ||
         (atomic->order != MemoryOrder::Relaxed && atomic->order != MemoryOrder::Acquire);
}

}  // namespace tileweave::ir
