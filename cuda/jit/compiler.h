#pragma once

#include <span>
#include <string>

namespace mezzo::cuda {

struct KernelSource {
  /// Usually an #include of an embedded file, and any generated code.
  std::string code;
  /// The kernel, with its template arguments.
  std::string name;
};

struct CompiledKernel {
  std::string symbol;
  /// Machine code, or PTX.
  std::string binary;
};

/// Compiles with NVRTC, which needs no GPU, or loads from the disk cache. `architecture` is 90 for
/// compute capability 9.0.
CompiledKernel compile(const KernelSource& source, int architecture);

struct EmbeddedHeader {
  const char* name;
  const char* text;
};

/// The kernels' files, which the build embeds in the library.
std::span<const EmbeddedHeader> embedded_headers();
/// Likewise those of CUB that cuda/ordering/cub.cuh needs.
std::span<const EmbeddedHeader> embedded_cub();

/// Changes with any kernel's file, and with NVRTC's version.
const std::string& kernels_version();

}  // namespace mezzo::cuda
