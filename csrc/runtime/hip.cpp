// Launches on an AMD GPU.
#include <stdexcept>

#include "runtime/device.h"
#include "runtime/hip_api.h"
#include "runtime/library.h"

namespace tr8 {
namespace {

class HipDevice final : public Device {
 public:
  HipDevice(const std::filesystem::path& packs, int ordinal) : ordinal_(ordinal) {
    hip::DeviceProperties properties{};
    check(hipGetDevicePropertiesR0600(&properties, ordinal), "reading the device's properties");
    // Features follow the name, as in gfx950:sramecc+:xnack-. The packs are built to run with any of them.
    const std::string name = properties.gcnArchName;
    identify(packs, name.substr(0, name.find(':')), properties.multiProcessorCount);
  }

  std::optional<sim::Counters> launch(const Launch& launch, const LaunchContext& context) override {
    const Current current(*this);
    const Kernel& kernel = *launch.kernel;
    void* function = loaded(kernel, ".hsaco", [&](const std::filesystem::path& path) {
      void *module = nullptr, *found = nullptr;
      check(hipModuleLoad(&module, path.c_str()), path.native());
      check(hipModuleGetFunction(&found, module, path.stem().c_str()), path.native());
      return found;
    });
    void* argument = const_cast<std::byte*>(launch.param_bytes().data());
    check(hipModuleLaunchKernel(function, launch.workgroups, 1, 1, kernel.threads, 1, 1, 0, context.stream, &argument,
                                nullptr),
          kernel.name);
    return std::nullopt;
  }

 private:
  // Modules and the null stream belong to the calling thread's current device.
  struct Current {
    const HipDevice& device;
    int previous = 0;

    explicit Current(const HipDevice& device) : device(device) {
      device.check(device.hipGetDevice(&previous), "reading the current device");
      if (previous != device.ordinal_) device.check(device.hipSetDevice(device.ordinal_), "selecting the device");
    }
    ~Current() {
      if (previous != device.ordinal_) device.hipSetDevice(previous);
    }
  };

  void check(int status, std::string_view what) const {
    if (status != 0) throw std::runtime_error("tr8: " + std::string(what) + ": HIP says " + hipGetErrorString(status));
  }

#define TR8_FIND(name, ...) std::add_pointer_t<__VA_ARGS__> name = find_function<__VA_ARGS__>("libamdhip64", #name);
  TR8_HIP_FUNCTIONS(TR8_FIND)
#undef TR8_FIND
  int ordinal_;
};

}  // namespace

std::shared_ptr<Device> open_hip_device(const std::filesystem::path& packs, int ordinal) {
  return std::make_shared<HipDevice>(packs, ordinal);
}

}  // namespace tr8
