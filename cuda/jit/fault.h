#pragma once

// Shared by the host and the kernels, so it includes nothing.

namespace mezzo::cuda {

/// The first bad input that a kernel has met. It lives in pinned host memory, so that a kernel need
/// not trap, which would kill the context, and the host can look without a copy.
struct Fault {
  enum Kind : int { kNone, kBadIndex, kFailedAssert };

  int kind;
  /// A host string literal: the op to blame, or the assertion's message.
  const char* text;
  long long index, size;
};

struct FaultLog {
  Fault* fault;
  /// In device memory: lets one thread write the record, so that its fields belong together.
  int* taken;

#ifdef __CUDACC_RTC__
  __device__ void report(const Fault& what) const {
    if (atomicExch(taken, 1) != 0) return;
    *fault = {Fault::kNone, what.text, what.index, what.size};
    __threadfence_system();
    fault->kind = what.kind;
  }
#endif
};

}  // namespace mezzo::cuda
