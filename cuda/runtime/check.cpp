#include "mezzo/cuda/runtime/check.h"

#include <array>

#include "mezzo/core/error.h"

namespace mezzo::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Else the next call would report it again.
  fail("CUDA failed to ", what, ": ", cudaGetErrorString(status));
}

void check(cublasStatus_t status, const char* what) {
  MEZZO_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLAS failed to ", what, ": ",
              cublasLtGetStatusString(status));
}

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  fail("cuDNN failed to ", what, ": ", cudnnGetErrorString(status), ' ', detail.data());
}

}  // namespace mezzo::cuda
