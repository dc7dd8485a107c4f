#include <tileweave/simulator.h>

#include "api/runtime/states.h"
#include "sim/simulator.h"

namespace tw {

Device simulator(const SimulatorOptions& options, Where at) {
  return detail::translating<ArgumentError>(at, [&] {
    auto device = tileweave::sim::make_simulator(
        {.seed = options.seed, .check_races = options.check_races, .multiprocessors = options.multiprocessors});
    return Device(
        std::make_shared<detail::DeviceState>(detail::DeviceState{std::move(device), {}, "the simulator", "sm_90"}));
  });
}

}  // namespace tw
