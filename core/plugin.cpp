#include "mezzo/core/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "mezzo/core/error.h"

namespace mezzo {

void* find_in_plugin(const char* library, const char* symbol) {
  static const int kInThisLibrary = 0;
  Dl_info self{};
  dladdr(&kInThisLibrary, &self);
  const auto path = std::filesystem::path(self.dli_fname).replace_filename(library);
  if (!std::filesystem::exists(path)) return nullptr;
  void* handle = dlopen(path.c_str(), RTLD_NOW);
  MEZZO_CHECK(handle, dlerror());
  void* address = dlsym(handle, symbol);
  MEZZO_CHECK(address, dlerror());
  return address;
}

}  // namespace mezzo
