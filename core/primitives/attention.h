#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

using AttentionFamily = Family<>;

}  // namespace mezzo::prim
