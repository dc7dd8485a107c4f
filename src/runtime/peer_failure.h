#pragma once

#include <exception>
#include <string>
#include <utility>

namespace tileweave::runtime {

/// This rank cannot go on because of another, which the message names. It is no `std::runtime_error`, so that nothing
/// takes it for a failure of this rank's own kernel.
class PeerFailure : public std::exception {
 public:
  explicit PeerFailure(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

}  // namespace tileweave::runtime
