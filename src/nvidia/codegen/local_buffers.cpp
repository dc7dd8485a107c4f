#include "nvidia/codegen/local_buffers.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/codegen/prelude.h"
#include "support/math.h"

namespace tileweave::codegen {
namespace {

/// Whoever is given an address may make accesses of any width.
constexpr int kWidestAccess = 16;

struct BufferCollector final : ir::Fields {
  std::vector<ir::Buffer> found;

  void expr(std::string_view /*name*/, ir::Expr& value) override {
    if (!value) return;
    ir::walk(value, [&](const ir::Expr& part) {
      if (part->buffer) found.push_back(part->buffer);
    });
  }
  void buffer(std::string_view /*name*/, ir::Buffer& value) override {
    if (value) found.push_back(value);
  }
  void binding(std::string_view /*name*/, ir::Var& /*value*/) override {}
  void block(std::string_view /*name*/, ir::Block& /*value*/) override {}
};

class Placer {
 public:
  void visit(const ir::Block& block, bool in_loop) {
    const size_t number = blocks_++;
    for (const ir::Stmt& stmt : block) {
      if (!in_loop) path_.push_back({number, statements_});
      ++statements_;
      note_uses(stmt);
      const bool loops = in_loop || stmt.is<ir::For>() || stmt.is<ir::While>();
      ir::for_each_block(stmt, [&](const ir::Block& nested) { visit(nested, loops); });
      if (!in_loop) path_.pop_back();
    }
  }

  std::multimap<size_t, LocalBuffer> result() const {
    std::multimap<size_t, LocalBuffer> placed;
    for (const auto& [storage, usage] : usages_) placed.emplace(usage.path.back().statement, usage.local);
    return placed;
  }

 private:
  struct Step {
    size_t block, statement;
  };
  struct Usage {
    LocalBuffer local;
    std::vector<Step> path;  // To the first use, as far as all the uses share it.
  };

  void note_uses(const ir::Stmt& stmt) {
    if (const auto* store = stmt.as<ir::Store>()) note_use(store->buffer, alignment_of(store->value->type));
    ir::for_each_expr(stmt, [&](const ir::Expr& root) {
      ir::walk(root, [&](const ir::Expr& part) {
        if (part->buffer) note_use(part->buffer, part->op == ir::Op::Load ? alignment_of(part->type) : kWidestAccess);
      });
    });
  }

  void note_use(const ir::Buffer& buffer, int alignment) {
    if (buffer->scope != ir::Scope::Local) return;
    const ir::Buffer& storage = storage_of(buffer);
    const auto [entry, is_new] = usages_.try_emplace(storage);
    auto& [local, path] = entry->second;
    if (is_new) {
      local = {.storage = storage,
               .is_scalar = product(constants_of(storage->shape)) == 1 && storage->dtype.bits() >= 8};
      path = path_;
    }
    local.alignment = std::max(local.alignment, alignment);
    local.is_scalar = local.is_scalar && buffer->dtype == storage->dtype;
    const auto same_block = [](const Step& a, const Step& b) { return a.block == b.block; };
    path.erase(std::mismatch(path.begin(), path.end(), path_.begin(), path_.end(), same_block).first, path.end());
  }

  std::map<ir::Buffer, Usage> usages_;
  std::vector<Step> path_;  // To the current statement, ending at the outermost loop.
  size_t blocks_ = 0, statements_ = 0;
};

}  // namespace

std::multimap<size_t, LocalBuffer> place_local_buffers(const ir::Block& body) {
  Placer placer;
  placer.visit(body, false);
  return placer.result();
}

std::vector<ir::Buffer> own_buffers(const ir::Stmt& stmt) {
  BufferCollector collector;
  stmt.inspect(collector);
  return std::move(collector.found);
}

}  // namespace tileweave::codegen
