#include "nvidia/passes/box_store.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/distribute/loop_forms.h"

namespace tileweave::nvidia {
namespace {

using analysis::Site;
using ir::Block;
using ir::Expr;
using ir::Op;
using ir::Stmt;

/// A store, or the operands of an atomic addition of floats.
std::optional<ir::Store> as_write(const Stmt& stmt) {
  if (const auto* store = stmt.as<ir::Store>()) return *store;
  const auto* atomic = stmt.as<ir::Atomic>();
  if (atomic == nullptr || atomic->kind != ir::Atomic::Kind::Add || atomic->result ||
      atomic->order != ir::MemoryOrder::Relaxed || atomic->scope == ir::MemoryScope::System)
    return std::nullopt;
  const DType type = atomic->buffer->dtype;
  if (type != kFloat32 && type != kFloat16 && type != kBFloat16) return std::nullopt;
  return ir::Store{atomic->buffer, atomic->indices, atomic->value};
}

class BoxFinder {
 public:
  BoxFinder(const Stmt& stmt, const Site& site, const analysis::Variance& variance, const Refusal& refuse)
      : loop_(*stmt.as<layout::DistributedLoop>()),
        site_(site.inside(stmt)),
        variance_(variance),
        refuse_(refuse),
        inner_(loop_.vars) {}

  std::optional<BoxStore> find(const Block& body) {
    if (body.empty()) return std::nullopt;
    for (const Stmt& stmt : Block(body.begin(), body.end() - 1)) {
      if (!stmt.is<ir::Let>())
        return refuse_("the loop does more than one write").help("give the write a loop of its own");
      inner_.push_back(stmt.as<ir::Let>()->var);
      site_.step_over(stmt);
      found_.computation.push_back(stmt);
    }
    if (const auto* branch = body.back().as<ir::If>()) {
      if (require_everywhere(branch->condition)) return find(branch->then);
      return refuse_("the write's condition cannot be tested for the whole tile at once");
    }
    const std::optional<ir::Store> store = as_write(body.back());
    if (!store || store->buffer->scope != ir::Scope::Global || store->value->type != store->buffer->dtype)
      return refuse_("it can only store elements, or add floats");
    if (!find_box(*store)) return refuse_("the elements are not known to form one box of `{}`", store->buffer->name);
    found_.value = store->value;
    found_.adds = body.back().is<ir::Atomic>();
    found_.at = body.back().location();
    return found_;
  }

 private:
  /// Whether any thread can work it out ahead of the loop, from registers alone.
  bool is_common(const Expr& expr) const {
    const auto is_private = [&](const Expr& part) {
      return (part->buffer && part->buffer->scope != ir::Scope::Local) ||
             (part->var && std::ranges::count(inner_, part->var) > 0);
    };
    return !contains(expr, is_private) && !variance_.varies(expr);
  }

  /// A linear bound holds in all iterations if it does in the worst.
  bool require_everywhere(const Expr& condition) {
    if (condition->op == Op::And)
      return require_everywhere(condition->args[0]) && require_everywhere(condition->args[1]);
    Expr worst = condition;
    if ((condition->op == Op::Less || condition->op == Op::LessEqual) && condition->args[0]->type.is_signed_int()) {
      // The difference only finds the worst iteration: it may overflow where the comparison does not.
      worst = site_.facts.simplify(condition);
      for (const auto& term : site_.facts.linear_form(condition->args[0] - condition->args[1]).terms) {
        const Expr& atom = term.atom->op == Op::Cast ? term.atom->args[0] : term.atom;
        const auto var = std::ranges::find(loop_.vars, atom->var);
        if (var == loop_.vars.end()) {
          if (!is_common(term.atom)) return false;
          continue;
        }
        const int64_t last = loop_.layout.shape()[var - loop_.vars.begin()] - 1;
        worst = substitute(worst, {{*var, ir::int_constant((*var)->type, term.coefficient > 0 ? last : 0)}});
      }
    }
    found_.condition = logical_and(found_.condition, worst);
    return is_common(worst);
  }

  bool find_box(const ir::Store& store) {
    const std::vector<int64_t>& shape = loop_.layout.shape();
    const std::optional<ir::Region> swept = passes::box_swept_by(ir::Region::element(store.buffer, store.indices),
                                                                 loop_.vars, {shape.begin(), shape.end()}, site_.facts);
    if (!swept) return false;
    const ir::Region& box = found_.box = *swept;
    for (size_t axis = 0; axis < box.origin.size(); ++axis) {
      const Expr& origin = box.origin[axis];
      const bool is_distance = axis == 0 && peer_family(box.buffer);
      const bool is_inside = is_distance || site_.facts.proves(origin >= 0);
      // The author vouches that a tile's corner is the same for all its threads.
      const auto is_inner = [&](const ir::Var& var) { return uses(origin, var); };
      const bool is_plain = !has_load(origin) && !uses(origin, site_.thread) && std::ranges::none_of(inner_, is_inner);
      if (!(is_plain && is_inside) && !is_common(origin)) return false;
      if (!is_inside) found_.condition = logical_and(found_.condition, origin >= 0);
    }
    return true;
  }

  const layout::DistributedLoop& loop_;
  Site site_;
  const analysis::Variance& variance_;
  const Refusal& refuse_;
  std::vector<ir::Var> inner_;
  BoxStore found_;
};

}  // namespace

std::optional<ir::Region> BoxStore::shared_source(const Stmt& loop, const Site& site) const {
  Expr element = value;
  for (auto let = computation.rbegin(); let != computation.rend(); ++let)
    element = substitute(element, {{let->as<ir::Let>()->var, let->as<ir::Let>()->value}});
  if (element->op != Op::Load || element->buffer->scope != ir::Scope::Shared) return std::nullopt;
  const auto& nest = *loop.as<layout::DistributedLoop>();
  const std::vector<int64_t>& shape = nest.layout.shape();
  const std::optional<ir::Region> tile =
      passes::box_swept_by(ir::Region::element(element->buffer, element->args), nest.vars, {shape.begin(), shape.end()},
                           site.inside(loop).facts);
  return tile && std::all_of(tile->origin.begin(), tile->origin.end(), ir::as_int) ? tile : std::nullopt;
}

std::optional<BoxStore> as_box_store(const Stmt& loop, const Site& site, const analysis::Variance& variance,
                                     const Refusal& refuse) {
  return BoxFinder(loop, site, variance, refuse).find(loop.as<layout::DistributedLoop>()->body);
}

}  // namespace tileweave::nvidia
