#include "mezzo/cuda/runtime/check.h"

#include <array>

#include "mezzo/core/error.h"

namespace mezzo::cuda {
namespace {

[[noreturn]] void fail_in_library(bool is_unsupported, const std::string& message) {
  if (is_unsupported) throw Unsupported(message);
  throw LibraryError(message);
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Else the next call would report it again.
  fail("CUDA failed to ", what, ": ", cudaGetErrorString(status));
}

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail_in_library(status == CUBLAS_STATUS_NOT_SUPPORTED,
                  concat("cuBLAS failed to ", what, ": ", cublasLtGetStatusString(status)));
}

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  fail_in_library(
      CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED,
      concat("cuDNN failed to ", what, ": ", cudnnGetErrorString(status), ' ', detail.data()));
}

}  // namespace mezzo::cuda
