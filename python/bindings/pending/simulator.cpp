#include "sim/simulator.h"

#include "support/error.h"

namespace tileweave::sim {

std::shared_ptr<runtime::Device> make_simulator(Options) { throw InternalError("this build has no simulator"); }

}  // namespace tileweave::sim
