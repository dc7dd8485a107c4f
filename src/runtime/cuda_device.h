#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/launcher.h"
#include "runtime/stream_mark.h"

namespace tileweave::runtime {

/// The machine's GPUs, each through its primary context, which torch and other frameworks share. The driver is opened
/// by the first call, and failures are `cuda::DriverError`.
Platform cuda_platform();

struct GpuInfo {
  int index = 0;
  std::string name;
  int major = 0, minor = 0;
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;
  int persisting_l2_bytes = 0;
};

/// GPU `index`, or else the calling thread's current one. Nothing if there is no such GPU. Creates no context.
std::optional<GpuInfo> find_gpu(std::optional<int> index = std::nullopt);

/// Has what is queued on `later` from now on wait for what has been queued on `earlier`. The host does not wait.
void order_streams(int gpu, Stream earlier, Stream later);

/// A mark for the streams of one GPU. With `in_replays`, what a graph captures of it also holds at each replay.
std::unique_ptr<StreamMark> make_gpu_mark(int gpu, bool in_replays = true);

/// TMA on Blackwell may probe the 128 KiB after a map's base, and some drivers allow that for tensors that are smaller.
/// This clears the descriptor's bit for it, as the notes of NVIDIA's driver 595.71.05 ask.
void stop_reads_past_small_tensor(const TensorMapSpec& spec, const GpuInfo& gpu, EncodedTensorMap& map);

enum class CodeForm : uint8_t { Cubin, Ptx, Neither };

/// Which form of code compiled for `arch` a GPU can run.
CodeForm runnable_form(const std::string& arch, const GpuInfo& gpu);

}  // namespace tileweave::runtime
