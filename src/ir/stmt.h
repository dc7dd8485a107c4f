#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/fields.h"
#include "support/error.h"

/// A statement is a plain struct that describes itself, wrapped in an immutable `Stmt`:
///
///     static constexpr std::string_view kName;      // in the text form
///     void fields(Fields&);                         // every member, once: drives the text form, visits and rewrites
///     void effects(Effects&) const;                 // optional: what it touches, beyond the loads in its expressions
///     void verify(const Location&) const;           // optional: throws CompileError if it has no meaning
///     static constexpr bool kCollective = true;     // optional: all active threads must reach it together
///
/// Analyses ask a statement; none of them keeps a list of kinds. Later layers add statements of their own.
/// Only the parser has a list: see ir/parser.h.
namespace tileweave::ir {

struct Access {
  enum class Kind : uint8_t { Read, Write, Update, Atomic };
  Region region;
  Kind kind = Kind::Read;
  bool async_proxy = false;  // Made by TMA or wgmma, which see ordinary writes only after a proxy fence.
  /// An asynchronous access begins in one statement and ends in another. Earlier accesses must be ordered before its
  /// beginning, and later ones after its end.
  bool begins = true, ends = true;

  bool reads() const { return kind != Kind::Write; }
  bool writes() const { return kind != Kind::Read; }
};

struct Effects {
  std::vector<Access> accesses;
  /// It waits for, signals or orders other threads, so no access may move across it.
  bool synchronizes = false;
  /// It does something that `accesses` cannot describe, such as printing, trapping or calling extern code.
  bool opaque = false;
  /// It leaves the normal flow: a break, a continue or a return.
  bool jumps = false;
  /// It starts a computation that runs on beside the threads, and whose wait the compiler is free to place.
  bool computes_asynchronously = false;

  void read(Region region) { accesses.push_back({std::move(region), Access::Kind::Read}); }
  void write(Region region) { accesses.push_back({std::move(region), Access::Kind::Write}); }
  void update(Region region) { accesses.push_back({std::move(region), Access::Kind::Update}); }
  /// An asynchronous write, which began earlier, is complete here.
  void end_write(const Buffer& buffer);
  /// The buffer changes hands between roles. A channel orders that, so it asks for no barrier.
  void hand_over(const Buffer& buffer);
  /// Whether any access reads, writes or touches the storage of `buffer`.
  bool reads(const Buffer& buffer) const;
  bool writes(const Buffer& buffer) const;
  bool touches(const Buffer& buffer) const;
};

class Stmt {
 public:
  template <class T>
  Stmt(Location at, T op) : node_(std::make_shared<Model<T>>(std::move(at), std::move(op))) {}

  /// The statement as a `T`, or null if it is of another kind.
  template <class T>
  const T* as() const {
    return node_->kind == &T::kName ? &static_cast<const Model<T>&>(*node_).op : nullptr;
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }

  const Location& location() const { return node_->at; }
  std::string_view name() const { return *node_->kind; }
  bool is_collective() const { return node_->collective; }
  void verify() const { node_->verify(); }
  /// What the statement itself declares; `effects_of` adds its loads and its nested statements.
  void declare_effects(Effects& effects) const { node_->effects(effects); }
  /// Shows the members to `fields`, which must not change them.
  void inspect(Fields& fields) const { node_->inspect(fields); }
  /// A copy whose members `fields` has changed.
  Stmt edited(Fields& fields) const { return node_->edited(fields); }
  /// The same for all copies of this handle, and for no other statement.
  const void* identity() const { return node_.get(); }

 private:
  struct Node {
    Node(Location location, const std::string_view* name, bool is_collective)
        : at(std::move(location)), kind(name), collective(is_collective) {}
    virtual ~Node() = default;
    virtual void verify() const = 0;
    virtual void effects(Effects& effects) const = 0;
    virtual void inspect(Fields& fields) const = 0;
    virtual Stmt edited(Fields& fields) const = 0;

    Location at;
    const std::string_view* kind;
    bool collective;
  };

  template <class T>
  static constexpr bool kDeclaresCollective = requires {
    T::kCollective;
  };

  template <class T>
  struct Model final : Node {
    Model(Location location, T value)
        : Node(std::move(location), &T::kName, kDeclaresCollective<T>), op(std::move(value)) {}

    void verify() const override {
      if constexpr (requires { op.verify(at); }) op.verify(at);
    }
    void effects(Effects& effects) const override {
      if constexpr (requires { op.effects(effects); }) op.effects(effects);
    }
    void inspect(Fields& fields) const override { op.fields(fields); }
    Stmt edited(Fields& fields) const override {
      T copy = op;
      copy.fields(fields);
      return {at, std::move(copy)};
    }

    mutable T op;  // `fields` serves both reading and editing; only copies are ever edited.
  };

  std::shared_ptr<const Node> node_;
};

inline void append(Block& block, const Block& more) { block.insert(block.end(), more.begin(), more.end()); }

}  // namespace tileweave::ir
