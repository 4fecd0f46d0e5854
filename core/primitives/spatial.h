#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

using SpatialFamily = Family<>;

}  // namespace mezzo::prim
