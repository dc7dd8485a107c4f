#include "arith/knowledge.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "support/math.h"

namespace tileweave::arith {
namespace {

constexpr size_t kMostRelations = 12;

template <class T>
void remember(std::vector<T>& latest, T fact) {
  if (latest.size() == kMostRelations) latest.pop_back();
  latest.insert(latest.begin(), std::move(fact));
}

int64_t divisor_of_terms(const Sum& sum) {
  int64_t common = 0;
  for (const Term& term : sum.terms) common = std::gcd(common, divisor_of(term));
  return common;
}

/// The factor that makes the term of `fact` in this atom equal to `term`, or 0 if no integer does.
int64_t ratio(const Term& term, const Sum& fact) {
  const int64_t own = coefficient_of(fact, *term.atom);
  return term.coefficient % own == 0 ? term.coefficient / own : 0;
}

}  // namespace

struct Knowledge::Node {
  std::shared_ptr<const Record> record;
  std::array<Tree, 2> children;
};

const Record* Knowledge::find(const AtomNode& atom) const {
  size_t path = atom.hash;
  for (const Node* node = root_.get(); node; node = node->children[path & 1].get()) {
    if (same(*node->record->atom, atom)) return node->record.get();
    path = std::rotl(path, 1);
  }
  return nullptr;
}

Knowledge::Tree Knowledge::insert(const Tree& tree, std::shared_ptr<const Record> record, size_t path) {
  Node node = tree ? *tree : Node();
  if (!tree || same(*node.record->atom, *record->atom)) {
    node.record = std::move(record);
  } else {
    path = std::rotl(path, 1);
    node.children[path & 1] = insert(node.children[path & 1], std::move(record), path);
  }
  return std::make_shared<const Node>(std::move(node));
}

Record Knowledge::record_of(const Atom& atom) const {
  const Record* known = find(*atom);
  return known ? *known : Record{.atom = atom, .range = atom->range, .divisor = atom->divisor};
}

void Knowledge::store(Record record) {
  const size_t path = record.atom->hash;
  root_ = insert(root_, std::make_shared<const Record>(std::move(record)), path);
}

Interval Knowledge::range(const Sum& sum) const {
  Interval range = rough_range(sum);
  if (!has_relations_) return range;
  for (const Term& term : sum.terms) {
    const Record* record = find(*term.atom);
    if (!record) continue;
    for (const auto& fact : record->non_negative) {
      const int64_t factor = ratio(term, *fact);
      if (factor == 0) continue;
      range = intersect(rough_range(add_scaled(sum, *fact, -factor)) + Interval{.min = 0} * factor, range);
    }
  }
  return range;
}

int64_t Knowledge::divisor(const Sum& sum) const {
  int64_t best = std::gcd(divisor_of_terms(sum), sum.constant);
  if (!has_relations_) return best;
  for (const Term& term : sum.terms) {
    const Record* record = find(*term.atom);
    if (!record) continue;
    for (const Multiple& fact : record->multiples) {
      const int64_t factor = ratio(term, fact.sum);
      if (factor == 0) continue;
      const Sum rest = add_scaled(sum, fact.sum, -factor);
      const int64_t of_rest = std::gcd(divisor_of_terms(rest), rest.constant);
      const int64_t found = std::gcd(product_divisor(std::abs(factor), fact.divisor), of_rest);
      best = product_divisor(best, found / std::gcd(best, found));
    }
  }
  return best;
}

void Knowledge::bind(const Atom& variable, Binding binding) {
  if (binding.sum.is_constant()) ++revision_;
  binding.revision = revision_;
  Record record = record_of(variable);
  record.binding = std::make_shared<const Binding>(std::move(binding));
  store(std::move(record));
}

void Knowledge::restrict(const Atom& atom, Interval range) {
  Record record = record_of(atom);
  range = intersect(record.range, range);
  if (atom->loads || range == record.range) return;
  record.range = range;
  store(std::move(record));
  ++revision_;
  if (const int64_t modulus = atom->constant_divisor(ir::Op::FloorMod); modulus != 0 && range.is_point()) {
    assume_multiple(atom->operands[0] - range.min, modulus);
  }
  if (const int64_t step = atom->constant_divisor(ir::Op::FloorDiv)) {
    if (range.min > atom->range.min) assume_non_negative(atom->operands[0] - Sum(range.min) * step);
    if (range.max < atom->range.max) assume_non_negative(Sum(range.max + 1) * step - 1 - atom->operands[0]);
  }
}

/// Each term must make up for the others at their largest.
void Knowledge::restrict_atoms(const Sum& non_negative) {
  for (const Term& term : non_negative.terms) {
    const int64_t others = rough_range(replace(non_negative, term, 0)).max;
    if (others == Interval::kNoMax || others == Interval::kNoMin) continue;
    const int64_t bound = tileweave::floor_div(others, std::abs(term.coefficient));
    const Interval allowed = term.coefficient > 0 ? Interval{.min = -bound} : Interval{.max = bound};
    restrict(term.atom, intersect(allowed, record_of(term.atom).range));
  }
}

void Knowledge::mark_related(const Sum& sum) {
  for (const Term& term : sum.terms) {
    for (const Sum& operand : term.atom->operands) mark_related(operand);
    if (Record record = record_of(term.atom); term.atom->leaf && !std::exchange(record.is_related, true)) {
      store(std::move(record));
    }
  }
}

void Knowledge::assume_non_negative(const Sum& sum) {
  if (sum.is_constant() || rough_range(sum).min >= 0) return;
  Sum tight = sum;
  tight.constant -= floor_mod(sum.constant, divisor_of_terms(sum));
  tight = divide_terms(tight, common_coefficient(tight));
  restrict_atoms(tight);
  if (tight.terms.size() == 1 || has_load(tight)) return;
  mark_related(tight);
  const auto fact = std::make_shared<const Sum>(std::move(tight));
  for (const Term& term : fact->terms) {
    Record record = record_of(term.atom);
    remember(record.non_negative, fact);
    store(std::move(record));
  }
  has_relations_ = true;
  ++revision_;
}

void Knowledge::assume_multiple(const Sum& sum, int64_t divisor) {
  if (divisor <= 1 || sum.is_constant() || has_load(sum)) return;
  const Term& first = sum.terms[0];
  Record record = record_of(first.atom);
  if (sum.terms.size() == 1 && sum.constant % divisor == 0) {
    const int64_t needed = divisor / std::gcd(divisor, first.coefficient);
    record.divisor = product_divisor(record.divisor, needed / std::gcd(record.divisor, needed));
  } else {
    remember(record.multiples, {sum, divisor});
    has_relations_ = true;
  }
  store(std::move(record));
  ++revision_;
}

}  // namespace tileweave::arith
