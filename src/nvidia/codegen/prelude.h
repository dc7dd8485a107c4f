#pragma once

#include <functional>
#include <unordered_set>

#include "nvidia/codegen/assembler_faults.h"
#include "nvidia/codegen/code.h"

namespace tileweave::codegen {

/// The types and small functions in `namespace tw` that a module uses. Each is written when it is first needed, for
/// the very types at hand, so the CUDA compiler reads nothing that goes unused.
class Prelude {
 public:
  /// Gives the statements of a function, one to a line, from its parameters.
  using Body = std::function<std::string(const std::vector<Code>& parameters)>;

  explicit Prelude(int compute_capability, Disguise disguise = Disguise::None)
      : compute_capability_(compute_capability), disguise_(disguise) {}

  bool has_capability(int least) const { return compute_capability_ >= least; }
  Disguise disguise() const { return disguise_; }

  /// The C++ name of `type`.
  ///
  /// A float that C++ lacks is a struct of its `bits`, and a 4-bit integer is a byte in the right range. A vector of
  /// 32- or 64-bit elements is an array `lane`. Narrower elements are packed into an array `word`, so that they take
  /// no more registers than their bits need.
  std::string type(DType type);

  /// Adds `definition` unless `key` was added before.
  void define(const std::string& key, std::string_view definition);

  /// Calls the function `name`, which must tell it from all others. If it is new, `body` defines it.
  Code call(const std::string& name, DType result, const std::vector<Code>& args, const Body& body);
  /// The same without a result.
  std::string call_statement(const std::string& name, const std::vector<Code>& args, const Body& body);

  /// Empty if nothing was needed.
  std::string text() const;

 private:
  void define_function(const std::string& name, const std::string& result, const std::vector<Code>& args,
                       const Body& body);

  int compute_capability_;
  Disguise disguise_;
  std::unordered_set<std::string> defined_;
  std::string definitions_;
};

/// Such as `f16` or `e4m3x4`: the type's part in the names of functions.
std::string short_name(DType type);

/// A float type that C++ lacks.
inline bool is_narrow_float(DType type) { return type.is_float() && type.scalar_bits() < 32; }
/// A vector whose elements share words.
inline bool is_packed(DType type) { return type.lanes > 1 && type.scalar_bits() < 32; }
/// The unsigned type with that many bits, or the next larger one.
DType unsigned_type(int bits);
/// The element of the array `word` of a packed vector.
DType word_type(DType vector);
/// In bytes. The widest access has 16.
int alignment_of(DType type);

}  // namespace tileweave::codegen
