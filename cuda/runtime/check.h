#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <memory>
#include <type_traits>

#include "mezzo/core/error.h"

namespace mezzo::cuda {

/// cuBLAS or cuDNN has failed.
struct LibraryError : Error {
  using Error::Error;
};
/// One way of doing some work does not suit that work, and never will. Another may.
struct Unsupported : Error {
  using Error::Error;
};

/// Turn a library's status into an Error. `what` completes "failed to ...".
void check(cudaError_t status, const char* what);
void check(cublasStatus_t status, const char* what);
void check(cudnnStatus_t status, const char* what);

template <auto kDestroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    kDestroy(handle);
  }
};

/// Owns a library handle, as in Owned<cudaEvent_t, cudaEventDestroy>.
template <class Handle, auto kDestroy>
class Owned : public std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>> {
 public:
  /// Calls a library's `create(&handle, arguments...)`.
  template <class Create, class... Arguments>
  static Owned make(Create create, Arguments... arguments) {
    Handle handle = nullptr;
    check(create(&handle, arguments...), "create a handle");
    Owned owned;
    owned.reset(handle);
    return owned;
  }
};

}  // namespace mezzo::cuda
