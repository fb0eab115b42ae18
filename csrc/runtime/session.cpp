#include "runtime/session.h"

#include <map>
#include <stdexcept>

#include "runtime/library.h"

namespace tr8 {
namespace {

struct Installation {
  std::filesystem::path packs;
  bool hip = false;
};

Installation& installation() {
  static Installation instance;
  return instance;
}

}  // namespace

void configure(const std::filesystem::path& packs, bool hip) { installation() = {packs, hip}; }

Device& gpu(int ordinal) {
  static std::mutex mutex;
  static std::map<int, std::shared_ptr<Device>> devices;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Device>& device = devices[ordinal];
  if (!device) device = (installation().hip ? open_hip_device : open_cuda_device)(installation().packs, ordinal);
  return *device;
}

void* current_stream(int ordinal) {
  // Part of the stable ABI, but absent from CPU builds of PyTorch, so it cannot be linked.
  static auto* const get_stream = find_function<int32_t(int32_t, void**)>(
      installation().hip ? "libtorch_hip.so" : "libtorch_cuda.so", "aoti_torch_get_current_cuda_stream");
  void* stream = nullptr;
  if (get_stream(ordinal, &stream) != 0) throw std::runtime_error("tr8: PyTorch gave no current stream");
  return stream;
}

Session& Session::current() {
  thread_local Session session;
  return session;
}

}  // namespace tr8
