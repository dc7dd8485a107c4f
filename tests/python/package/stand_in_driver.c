// What `tileweave doctor` asks of libcuda, answered from the environment. GPU 2 has no peers.

#include <stdlib.h>
#include <string.h>

static int setting(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
static int give(int* result, int value) { return *result = value, 0; }

int cuInit(unsigned flags) { return setting("STATUS", 0); }
int cuGetErrorName(int status, const char** name) { return *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", 0; }
int cuDriverGetVersion(int* version) { return give(version, setting("VERSION", 13000)); }
int cuDeviceGetCount(int* count) { return give(count, setting("COUNT", 2)); }
int cuDeviceGet(int* device, int index) { return give(device, index); }
int cuDeviceGetName(char* name, int size, int device) { return strcpy(name, "Stand-in"), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return *bytes = (size_t)80 << 30, 0; }
int cuDeviceCanAccessPeer(int* can, int device, int peer) { return give(can, device != 2 && peer != 2); }
int cuDeviceGetP2PAttribute(int* has, int attribute, int from, int to) { return give(has, setting("ATOMICS", 1)); }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return give(value, attribute == 75 ? setting("MAJOR", 9) : attribute == 16 ? 132 : 0);
}
