#include "runtime/library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <stdexcept>

namespace tr8 {

void* find_symbol(const std::string& library, const char* symbol) {
  // The file's name carries a version that differs from one PyTorch to the next.
  struct Search {
    const std::string& prefix;
    std::filesystem::path found;
  } search{library, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto& search = *static_cast<Search*>(data);
        const std::filesystem::path path = info->dlpi_name;
        if (path.filename().string().starts_with(search.prefix)) search.found = path;
        return search.found.empty() ? 0 : 1;
      },
      &search);
  if (search.found.empty()) throw std::runtime_error("tr8: PyTorch has not loaded " + library);
  void* address = dlsym(dlopen(search.found.c_str(), RTLD_NOW | RTLD_NOLOAD), symbol);
  if (address == nullptr) throw std::runtime_error("tr8: " + search.found.string() + " has no " + symbol);
  return address;
}

}  // namespace tr8
