#include "eval/meeting.h"

#include <thread>

#include "eval/evaluator.h"

namespace tileweave::eval {

void Meeting::run(const std::function<void(int)>& block) {
  std::vector<std::thread> threads;
  threads.reserve(given_.size());
  for (int rank = 0; rank < std::ssize(given_); ++rank) {
    threads.emplace_back([&, rank] {
      const std::lock_guard lock(mutex_);
      try {
        block(rank);
      } catch (...) {
        if (!failure_) failure_ = std::current_exception();
      }
      has_ended_ = true;
      changed_.notify_all();
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (failure_) std::rethrow_exception(failure_);
}

std::vector<Contribution> Meeting::exchange(const void* place, int rank, Contribution own) {
  const int64_t round = round_;
  if (waiting_ == 0 || place == place_) {
    place_ = place;
    given_[rank] = std::move(own);
    if (++waiting_ == given_.size()) {
      taken_ = given_;
      waiting_ = 0;
      ++round_;
      changed_.notify_all();
    }
    changed_.wait(mutex_, [&] { return round_ != round || has_ended_; });
  }
  if (round_ == round) throw EvaluationError("not all blocks of the cluster reach this collective");
  return taken_;
}

}  // namespace tileweave::eval
