#include "mezzo/nn/padding.h"

namespace mezzo::nn {

Padding::Padding(int axes, PadMode mode, const PadOptions& given) : options(given), mode_(mode) {
  const int sides = 2 * axes;
  if (given.padding.size() == 1) options.padding = Shape::filled(sides, given.padding[0]);
  MEZZO_CHECK_AS(ValueError, options.padding.size() == sides, "pad: a layer for ", axes,
                 " axes takes one amount or ", sides, ", but got ", given.padding);
}

}  // namespace mezzo::nn
