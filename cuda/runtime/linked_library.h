#pragma once

#include <dlfcn.h>

#include "mezzo/core/error.h"

namespace mezzo::cuda {

/// The file from which a library's function was loaded.
template <class Function>
std::string library_path(Function* function) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(function), &library);
  return library.dli_fname;
}

/// NVIDIA's libraries number 9.16.1 as 91601.
inline std::string dotted_version(size_t number) {
  return concat(number / 10000, '.', number / 100 % 100, '.', number % 100);
}

}  // namespace mezzo::cuda
