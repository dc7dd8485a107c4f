#include "api/export/platform.h"
#include "runtime/cuda_device.h"

namespace tileweave::exported {

runtime::Platform platform() { return runtime::cuda_platform(); }

}  // namespace tileweave::exported
