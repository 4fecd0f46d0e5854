#pragma once

#include "mezzo/core/primitives.h"

namespace mezzo {

/// Runs a primitive on the device of its tensors. This is the only road to a device: it refuses
/// mixed devices, gives written storages a new version, and feeds the recorder. A backend may
/// dispatch in turn, to pack an operand say; the recorder sees only the outer primitive.
void dispatch(Primitive primitive);

/// Raises unless all the defined tensors are on one device, naming `op`.
void check_same_device(std::string_view op, std::initializer_list<Tensor> tensors);

}  // namespace mezzo
