#pragma once

#include <functional>

#include "mezzo/core/primitives.h"

/// What a primitive costs, as the passes, the scheduler and the profiler all reckon it.
namespace mezzo {

/// The GEMMs of a primitive, in any form: convolutions, attention and recurrent layers too.
struct Gemms {
  int64_t multiplications = 0;
  DType dtype = kFloat32;
  bool allows_tf32 = false;
  /// The sizes along which the operands' memory runs.
  Shape row_sizes;
  bool suits_tensor_cores = true;
};

Gemms gemms_in(const Primitive& primitive);

/// Visits each tensor that has to come from memory or go there, once each way.
using TransferVisitor = std::function<void(const Tensor&, int64_t bytes, bool reads, bool writes)>;
void for_each_transfer(const Primitive& primitive, const TransferVisitor& visit);

/// A launch, and the longer of the transfers and the GEMMs. Only ratios of these times mean much,
/// and those are much alike on all the GPUs that are supported.
double microseconds_of(const Primitive& primitive);

}  // namespace mezzo
