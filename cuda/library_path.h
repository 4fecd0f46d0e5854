#pragma once

#include <dlfcn.h>

#include <string>

namespace mezzo::cuda {

/// The file from which a library's function was loaded.
template <class Function>
std::string library_path(Function* function) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(function), &library);
  return library.dli_fname;
}

}  // namespace mezzo::cuda
