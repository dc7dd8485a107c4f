#pragma once

#include "ir/stmt.h"

/// Cluster launch control: a running cluster takes over the work of one that has not started.
namespace tileweave::ir {

/// Each thread that gets here asks for a cluster. The 16 bytes of `answer` complete on `barrier`.
struct CancelCluster {
  static constexpr std::string_view kName = "cancel_cluster";
  Region answer, barrier;
  bool multicast = false;  // In every block of the cluster.

  void fields(Fields& f) {
    f.region("answer", answer);
    f.region("barrier", barrier);
    f.data("multicast", multicast);
  }
  void effects(Effects& e) const {
    e.accesses.push_back({.region = answer, .kind = Access::Kind::Write, .async_proxy = true, .ends = false});
    e.synchronizes = true;
  }
};

/// Reads from an answer one index of the cancelled cluster's first block, or 1 if there is such a cluster.
struct CancelQuery {
  static constexpr std::string_view kName = "cancel_query";
  enum class Kind : uint8_t { X, Y, Z, Succeeded };
  Kind kind = Kind::Succeeded;
  Region answer;
  Var result;

  void fields(Fields& f) {
    f.data("kind", kind, Kind::Succeeded);
    f.region("answer", answer);
    f.binding("result", result);
  }
  void effects(Effects& e) const { e.read(answer); }
};

}  // namespace tileweave::ir
