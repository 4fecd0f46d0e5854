#pragma once

#include "mezzo/core/primitives/region.h"
#include "mezzo/tests/convolutions.h"

/// For the tests of kernels that take an epilogue with sums.
namespace mezzo::testing {

enum class Ending : uint8_t { kNone, kMoments, kMaskedSums, kBySample, kAffine };

/// The convolution's tensors, two like its result, and values by channel and by sample. Small whole
/// numbers make every sum exact.
Tensors whole_numbers_for(prim::ConvolutionPass pass, const prim::Convolution& c);

/// `x` are such numbers. The sums have one part.
prim::Region region_for(prim::ConvolutionPass pass, const prim::Convolution& c, const Tensors& x,
                        Ending ending);

/// Gives the sums so many parts.
void divide_sums(prim::Region& region, int64_t parts);

/// All that a region has written, with the parts of its sums added up.
Tensors results_of_region(const prim::Region& region);

}  // namespace mezzo::testing
