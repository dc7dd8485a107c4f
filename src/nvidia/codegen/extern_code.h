#pragma once

#include <set>

#include "nvidia/codegen/names.h"
#include "nvidia/codegen/prelude.h"

namespace tileweave::codegen {

/// The users' own CUDA text, with what it takes for granted: the vendor's headers and types, TileLang's names for them,
/// and the fixed-width integers. Headers are slow to read, so each is included only if some text seems to need it.
class ExternCode {
 public:
  /// Adds text to go ahead of the kernels, unless it is there already.
  void add_source(const std::string& source);

  /// The type by which extern code knows `type`.
  std::string type(Prelude& prelude, DType type);
  /// `value` in that type.
  Code argument(Prelude& prelude, const Code& value);
  /// A call of `callee`, with its result in tileweave's own `type` unless that is not given.
  Code call(Prelude& prelude, const std::string& callee, const std::vector<Code>& args, const DType* type);

  /// Keeps `names` clear of the macros that the sources and the stand-in headers define.
  void protect_macros(Names& names) const;
  std::string text() const;

 private:
  void note_words(std::string_view text);

  std::vector<std::string> sources_;
  std::set<size_t> needs_;
};

}  // namespace tileweave::codegen
