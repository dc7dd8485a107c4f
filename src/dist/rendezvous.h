#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

namespace tileweave::dist {

/// Synchronises the host threads that are the ranks of one GPU.
class Rendezvous {
 public:
  Rendezvous(int ranks, double timeout_seconds);

  /// Waits for `members`, of which `rank` is one. Throws `runtime::PeerFailure`, with the rank at fault, if one has
  /// failed, has left or is too late.
  void barrier(int rank, const std::vector<int>& members);
  /// The rank's thread will not call again.
  void leave(int rank);
  void abandon(const std::string& reason);
  /// Throws `runtime::PeerFailure` once `abandon` has been called, or a barrier has failed.
  void check();

  /// Waits until the others have called this as often, or are at a barrier; but not long, and it never fails.
  ///
  /// Loading a module waits for all kernels on the GPU, and frameworks load theirs at first use. A rank that did so
  /// while its own kernel spun could keep another from launching the kernel that ends the spin. So ranks launch
  /// kernels that wait together.
  void keep_in_step(int rank);

 private:
  struct Rank {
    std::vector<int> awaited;  // The members of the barrier that it is at, if any.
    bool has_left = false;
    bool out_of_step = false;  // It does not launch what the others do, so they no longer wait for it.
    uint64_t steps = 0;
  };

  std::string absence_report(const std::vector<int>& members) const;

  std::chrono::duration<double> timeout_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Rank> ranks_;
  std::string failure_;
};

}  // namespace tileweave::dist
