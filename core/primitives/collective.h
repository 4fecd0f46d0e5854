#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo::prim {

using CollectiveFamily = Family<>;

}  // namespace mezzo::prim
