#pragma once

#include <deque>

#include "analysis/site.h"

namespace tileweave::passes {

/// One access to memory that threads share, with what is known of who makes it.
struct Touch {
  ir::Buffer buffer;
  ir::Access::Kind kind = ir::Access::Kind::Read;
  bool begins = true, ends = true;
  bool collective = false;
  layout::ThreadRange threads;
  layout::ThreadRange ordered_for;      // The threads that have since passed a barrier together with those.
  std::vector<arith::Interval> bounds;  // Of each index.
  /// If set, each element is touched only by the thread that its position spells in these digits.
  std::optional<layout::Digits> owners;
  /// A signal stands for all global memory: what one thread sends or receives is to hold for its block's tiles.
  /// `Awaited` touches nothing, and says that these threads may be held up until others do something.
  enum class Signal : uint8_t { None, Sent, Received, Awaited } signal = Signal::None;

  bool operator==(const Touch&) const = default;
};

/// Gives equal touches one address. Past a hundred or so touches of one buffer it forgets their bounds, so that a set
/// of these addresses stays small however long the kernel is.
class TouchPool {
 public:
  const Touch* intern(Touch touch);

 private:
  std::map<ir::Buffer, std::deque<Touch>> touches_;
};

/// The touches of `stmt`, with those of the statements in it.
std::vector<Touch> touches_of(const ir::Stmt& stmt, const analysis::Site& site);

/// Whether two different threads may touch one address, in an order that matters. Shared memory must be allocated.
bool is_hazard(const Touch& earlier, const Touch& later, const analysis::CompilationUnit& unit);

}  // namespace tileweave::passes
