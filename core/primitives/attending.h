#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo::prim {

using AttendingFamily = Family<>;

}  // namespace mezzo::prim
