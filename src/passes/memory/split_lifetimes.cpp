#include "analysis/liveness.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

/// Asynchronous work keeps the lives of a buffer going side by side. Two make a double buffer; a buffer that has more
/// is the tile of unrolled steps, and each step would take another's worth of memory.
constexpr size_t kMostLives = 2;

/// For each shared buffer, the positions in `body` at which it is overwritten after an earlier use.
std::map<Buffer, std::set<size_t>> find_rebirths(const Block& body) {
  const std::set<Buffer> exposed = analysis::exposed_buffers(body);
  std::map<Buffer, std::set<size_t>> rebirths;
  for (size_t position = 0; position < body.size(); ++position) {
    for (const Buffer& buffer : ir::buffers_of({body[position]})) {
      if (buffer->scope != Scope::Shared || exposed.contains(storage_of(buffer))) continue;
      const auto [entry, is_first_use] = rebirths.try_emplace(buffer);
      if (!is_first_use && analysis::overwrites(body[position], buffer)) entry->second.insert(position);
    }
  }
  return rebirths;
}

}  // namespace

void split_lifetimes(CompilationUnit& unit, const Setup& setup) {
  Block& body = unit.kernel.body;
  // The new buffers fit only by sharing storage, which the buffers of thread ranges and of hand-synchronised code never
  // do.
  const bool has_ranges = contains(body, &Stmt::is<layout::ThreadScope>);
  if (!unit.switches.reuse_shared_memory || !unit.switches.insert_barriers || has_ranges || unit.kernel.cluster ||
      effects_of(body).synchronizes)
    return;
  std::map<Buffer, std::set<size_t>> rebirths = find_rebirths(body);
  if (!setup.strategy.frugal)
    std::erase_if(rebirths, [](const auto& entry) { return entry.second.size() >= kMostLives; });
  std::map<Buffer, Buffer> renamed;
  for (size_t position = 0; position < body.size(); ++position) {
    Stmt& stmt = body[position];
    for (const Buffer& buffer : ir::buffers_of({stmt})) {
      if (!rebirths.contains(buffer) || !rebirths.at(buffer).contains(position)) continue;
      renamed[buffer] = make_buffer(*buffer);
      if (unit.shared_layouts.contains(buffer))
        unit.shared_layouts.emplace(renamed[buffer], unit.memory_layout(buffer));
    }
    if (!renamed.empty()) stmt = ir::replace_buffers({stmt}, renamed).front();
  }
}

}  // namespace tileweave::passes
