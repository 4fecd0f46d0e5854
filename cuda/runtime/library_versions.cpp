#include <nvrtc.h>

#include "mezzo/core/error.h"
#include "mezzo/core/services/library_version.h"
#include "mezzo/cuda/jit/disk_cache.h"
#include "mezzo/cuda/runtime/check.h"
#include "mezzo/cuda/runtime/linked_library.h"

namespace {

using mezzo::concat;

std::string toolkit_version(int number) { return concat(number / 1000, '.', number % 1000 / 10); }

}  // namespace

extern "C" void mezzo_library_versions(std::vector<mezzo::LibraryVersion>& libraries) {
  using namespace mezzo::cuda;
  int driver = 0, runtime = 0, major = 0, minor = 0;
  cudaDriverGetVersion(&driver);
  cudaRuntimeGetVersion(&runtime);
  nvrtcVersion(&major, &minor);
  const std::string toolkit = toolkit_version(CUDART_VERSION);
  libraries.insert(libraries.end(),
                   {{"driver", toolkit, driver > 0 ? toolkit_version(driver) : "", ""},
                    {"CUDA runtime", toolkit, runtime > 0 ? toolkit_version(runtime) : "",
                     library_path(&cudaRuntimeGetVersion)},
                    {"NVRTC", toolkit, concat(major, '.', minor), library_path(&nvrtcVersion)},
                    {"cuBLASLt", dotted_version(CUBLAS_VERSION),
                     dotted_version(cublasLtGetVersion()), library_path(&cublasLtGetVersion)},
                    {"cuDNN", dotted_version(CUDNN_VERSION), dotted_version(cudnnGetVersion()),
                     library_path(&cudnnGetVersion)}});
}

extern "C" void mezzo_cache_folder(std::string& folder) {
  folder = mezzo::cuda::disk_cache::root();
}
