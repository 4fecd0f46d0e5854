#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

using OrderingFamily = Family<>;

}  // namespace mezzo::prim
