#pragma once

#include <functional>

#include "mezzo/cuda/jit/launcher.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {

/// Compares what `work` returns on the GPU with what it returns on the CPU. Without a GPU, the
/// kernels that each architecture would choose are compiled, and the test counts as skipped.
void expect_twins(const Tensors& inputs, double tolerance,
                  const std::function<Tensors(const Tensors&)>& work);

/// Inside such `work`: where to launch a kernel of `device`, or null while the CPU is the
/// reference.
cuda::Launcher* launcher_for(Device device);

/// `results`, then the gradients of `leaves` for a fixed random weighting of them.
Tensors with_gradients(Tensors results, const Tensors& leaves);

/// A few roundings of `dtype`.
double tolerance_of(DType dtype);

}  // namespace mezzo::testing
