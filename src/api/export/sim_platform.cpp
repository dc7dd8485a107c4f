#include "api/export/platform.h"
#include "sim/simulator.h"

namespace tileweave::exported {

runtime::Platform platform() {
  return {.device = [simulator = sim::make_simulator()](int /*index*/) { return simulator; }};
}

}  // namespace tileweave::exported
