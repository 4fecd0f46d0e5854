#pragma once

#include <string>
#include <vector>

#include "mezzo/core/tensor.h"

namespace mezzo {
struct Primitive;
}

namespace mezzo::profiler {

/// What a primitive asks of its device.
struct Work {
  enum class Kind : uint8_t {
    kOther,
    /// GEMMs, in any form: convolutions, attention and recurrent layers too.
    kProduct,
    kFill,
    kCopy,
    kCast,
    /// A copy that changes the order in which dimensions lie in memory.
    kRearrangement,
    /// Bound by a link, not by the device.
    kCommunication,
    /// A copy between devices that makes the host wait.
    kBlockingTransfer
  };
  enum class Order : uint8_t { kContiguous, kChannelsLast, kPermuted, kStrided };

  struct TensorUse {
    Shape shape;
    DType dtype;
    Order order;
    bool is_written;
  };

  Kind kind = Kind::kOther;
  Device device;
  /// Two for each multiplication of a GEMM. Other arithmetic is not counted.
  int64_t flops = 0;
  /// The least that must move: each distinct element once, and twice if it is updated.
  int64_t bytes = 0;
  /// Of the tensors that it is the first to write.
  int64_t new_bytes = 0;
  /// For a GEMM: the type of its operands, and a size that tensor cores cannot take, or 0.
  DType dtype = kFloat32;
  bool allows_tf32 = false;
  int64_t awkward_size = 0;
  /// The first few.
  std::vector<TensorUse> tensors;
};

Work work_of(Primitive& primitive, Device device);

/// As in "bfloat16 [8, 4] permuted, bfloat16 [4, 2] -> float32 [8, 2]".
std::string describe_tensors(const Work& work);

}  // namespace mezzo::profiler
