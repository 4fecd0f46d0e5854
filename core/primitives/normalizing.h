#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

using NormalizingFamily = Family<>;

}  // namespace mezzo::prim
