#include "nvidia/codegen/nvshmem_bridge.h"

#include "support/shmem_library.h"
#include "support/text.h"

namespace tileweave::codegen {
namespace {

constexpr const char* kBridge = R"(
#include <device/nvshmem_defines.h>
#include <device/nvshmemx_defines.h>

namespace {

struct Remote {
  char* address;
  int pe;  // -1 for local memory.
  bool far;
};

Remote untagged(const void* pointer) {
  const uint64_t bits = (uint64_t)pointer;
  return {(char*)(bits & ((1ull << kRankShift) - 1)), (int)(bits >> kRankShift & kRankMask) - 1, (bits >> kFarBit & 1) != 0};
}

template <class Word, class Move>
long long each_word(long long done, long long bytes, int thread, int threads, Move move) {
  const long long words = (bytes - done) / sizeof(Word);
  for (long long i = thread; i < words; i += threads) move(done + i * sizeof(Word));
  return done + words * sizeof(Word);
}

// A network card reaches only the symmetric heap, so other memory goes through registers, a word at a time.
void move_by_words(char* local, Remote remote, long long bytes, int thread, int threads, bool gets) {
  const bool aligned = ((uint64_t)local | (uint64_t)remote.address) % 8 == 0;
  const long long done = each_word<uint64_t>(0, aligned ? bytes : 0, thread, threads, [&](long long at) {
    uint64_t *here = (uint64_t*)(local + at), *there = (uint64_t*)(remote.address + at);
    if (gets) *here = nvshmem_uint64_g(there, remote.pe);
    else nvshmem_uint64_p(there, *here, remote.pe);
  });
  each_word<char>(done, bytes, thread, threads, [&](long long at) {
    if (gets) local[at] = nvshmem_char_g(remote.address + at, remote.pe);
    else nvshmem_char_p(remote.address + at, local[at], remote.pe);
  });
}

}  // namespace

TW_BRIDGE void* tw_shmem_transfer(void* to, const void* from, long long bytes, int thread, int threads, int flags) {
  const bool gets = flags & kGets;
  const Remote remote = untagged(gets ? from : to);
  char* local = (char*)(gets ? to : from);
  if (remote.pe < 0) return remote.address;
  if (void* mapped = remote.far ? nullptr : nvshmem_ptr(remote.address, remote.pe)) return mapped;
  if (nvshmem_ptr(local, nvshmem_my_pe()) == nullptr) {
    move_by_words(local, remote, bytes, thread, threads, gets);
  } else if (thread == 0 && (flags & kDeferred)) {
    gets ? nvshmem_getmem_nbi(local, remote.address, bytes, remote.pe)
         : nvshmem_putmem_nbi(remote.address, local, bytes, remote.pe);
  } else if (thread == 0) {
    gets ? nvshmem_getmem(local, remote.address, bytes, remote.pe)
         : nvshmem_putmem(remote.address, local, bytes, remote.pe);
  }
  return nullptr;
}

// Even to a mapped rank: a GPU's additions and a network card's are not atomic to each other.
TW_BRIDGE void* tw_shmem_store(void* to, unsigned long long value, int flags) {
  const Remote remote = untagged(to);
  if (remote.pe < 0) return to;
  if (flags & kReleases) nvshmem_fence();
  if (flags & kNarrow) {
    nvshmem_int_p((int*)remote.address, (int)value, remote.pe);
  } else {
    nvshmemx_signal_op((uint64_t*)remote.address, value, flags & kAdds ? NVSHMEM_SIGNAL_ADD : NVSHMEM_SIGNAL_SET, remote.pe);
  }
  return nullptr;
}

TW_BRIDGE void tw_shmem_order(int completes) { completes ? nvshmem_quiet() : nvshmem_fence(); }

// The condition always holds. This is the public way to the flush that follows NVSHMEM's own waits.
TW_BRIDGE void tw_shmem_acquire(void* flag) { nvshmem_uint64_wait_until((uint64_t*)flag, NVSHMEM_CMP_GE, 0); }
)";

// The host library looks for this in a module that is introduced to it. The device library would have defined it.
constexpr const char* kVersion = R"(
__constant__ nvshmemi_version_t nvshmemi_device_lib_version_d = {
    NVSHMEM_VENDOR_MAJOR_VERSION, NVSHMEM_VENDOR_MINOR_VERSION, NVSHMEM_VENDOR_PATCH_VERSION};
)";

std::string bridge(std::string_view inlining) {
  using namespace shmem_library;  // NOLINT(google-build-using-namespace)
  return format(
      "\n#define TW_BRIDGE extern \"C\" {}\n"
      "constexpr int kRankShift = {}, kRankMask = {}, kFarBit = {}, kGets = {}, kDeferred = {}, kAdds = {}, "
      "kReleases = {}, kNarrow = {};{}",
      inlining, kRankShift, kRankMask, kFarBit, kGets, kDeferred, kAdds, kReleases, kNarrow, kBridge);
}

}  // namespace

std::string compile_nvshmem_bridge(const std::string& arch, const std::string& include_folder) {
  // A kernel may call only functions that need no more registers than it has, and it may have as few as 32.
  return compile_cuda({.source = bridge(""),
                       .arch = arch,
                       .flags = {"--maxrregcount=32", "--include-path=" + include_folder},
                       .relocatable = true})
      .cubin;
}

NvrtcRequest with_nvshmem_inlined(NvrtcRequest request, const std::string& include_folder) {
  request.source += bridge("__forceinline__") + kVersion;
  // NVSHMEM's assertions would be calls.
  request.flags.insert(request.flags.end(), {"-DNVSHMEM_HOSTLIB_ONLY", "-DNDEBUG", "--include-path=" + include_folder});
  return request;
}

}  // namespace tileweave::codegen
