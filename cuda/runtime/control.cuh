#pragma once

#include "common.cuh"
#include "fault.h"

using mezzo::cuda::Fault;
using mezzo::cuda::FaultLog;

struct AssertArguments {
  const bool* condition;
  const char* message;
  FaultLog log;
};

__global__ void assert_true(const AssertArguments arguments) {
  wait_for_earlier_kernels();
  if (!*arguments.condition) arguments.log.report({Fault::kFailedAssert, arguments.message});
}

/// Keeps a stream busy while the host queues what is to be timed.
__global__ void spin(const int64 cycles) {
  wait_for_earlier_kernels();
  const int64 start = clock64();
  while (clock64() - start < cycles) {
  }
}
