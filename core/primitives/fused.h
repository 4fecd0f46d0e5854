#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo::prim {

using FusedFamily = Family<>;

}  // namespace mezzo::prim
