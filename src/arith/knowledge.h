#pragma once

#include <memory>
#include <vector>

#include "arith/sum.h"

namespace tileweave::arith {

/// The value that a variable was bound to.
struct Binding {
  ir::Expr value;
  Sum sum;
  int size = 0;      // Of `value`, with the variables in it replaced.
  int revision = 0;  // The `Knowledge::revision` under which `sum` was made.
};

/// `sum` is a multiple of `divisor`.
struct Multiple {
  Sum sum;
  int64_t divisor = 1;
};

/// All that is known of one atom.
struct Record {
  Atom atom;
  Interval range;
  int64_t divisor = 1;
  std::shared_ptr<const Binding> binding;
  bool is_related = false;  // It is a leaf, and some `non_negative` fact holds it at any depth.
  // The latest few facts that relate it to other atoms.
  std::vector<std::shared_ptr<const Sum>> non_negative;
  std::vector<Multiple> multiples;
};

/// Facts about sums, filed under their atoms. Copies share their storage, and never see each other's additions.
class Knowledge {
 public:
  /// Null if nothing is known. Valid until the next addition.
  const Record* find(const AtomNode& atom) const;

  Interval range(const Sum& sum) const;
  /// 0 if `sum` is zero.
  int64_t divisor(const Sum& sum) const;
  /// Changes whenever a sum made earlier might now have a simpler form.
  int revision() const { return revision_; }

  void bind(const Atom& variable, Binding binding);
  void restrict(const Atom& atom, Interval range);
  void assume_non_negative(const Sum& sum);
  void assume_multiple(const Sum& sum, int64_t divisor);

 private:
  /// A search tree that branches on successive bits of the atom's hash. An addition copies one path.
  struct Node;
  using Tree = std::shared_ptr<const Node>;
  static Tree insert(const Tree& tree, std::shared_ptr<const Record> record, size_t path);

  Record record_of(const Atom& atom) const;
  void store(Record record);
  void restrict_atoms(const Sum& non_negative);
  void mark_related(const Sum& sum);

  Tree root_;
  int revision_ = 0;
  bool has_relations_ = false;
};

}  // namespace tileweave::arith
