#pragma once

#include <cuda.h>

#include <map>
#include <string>
#include <vector>

/// A libcuda with two H100s that run nothing. It records its calls in the vendor's own types, and like the real one it
/// refuses most of them without a current context.
struct FakeDriver {
  struct Launch {
    CUlaunchConfig config;
    std::map<CUlaunchAttributeID, CUlaunchAttributeValue> attributes;
    std::string kernel;
    int device;
    size_t persisting_l2;
  };
  struct Map {
    CUtensorMapDataType type;
    std::vector<uint64_t> dims, strides, box;
    CUtensorMapSwizzle swizzle;
  };

  std::vector<int> contexts;  // The stack, as device numbers.
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  CUstream capturing = nullptr;
  uint64_t capture_id = 0;
  size_t persisting_l2 = 0;
  CUresult launch_result = CUDA_SUCCESS;
  int local_bytes = 0;
  uintptr_t pinned_begin = 0, pinned_end = 0;  // Host memory that is mapped.

  std::vector<std::string> loaded_code;
  uintptr_t optimization_level = 0;  // Of the last module.
  int modules = 0, allocations = 0, events = 0;
  std::map<CUfunction_attribute, int> function_attributes;
  std::vector<Launch> launches;
  std::vector<Map> maps;
  std::vector<std::pair<CUstream, CUstream>> waits;          // The stream that is waited for, and the one that waits.
  std::vector<std::pair<std::string, CUevent>> event_nodes;  // That captures have added: "wait" or "record".
  CUevent last_awaited = nullptr;                            // By a stream, and not a node.
  bool can_flush = false;
  std::vector<unsigned> flag_wait_modes;
};

FakeDriver& fake_driver();
