#pragma once

#include <typeinfo>

#include "mezzo/core/primitives/basic.h"

namespace mezzo {

struct Primitive;

/// Runs a primitive on the device of its tensors. This is the only road to a device: it refuses
/// mixed devices, gives written storages a new version, and lets a recorder queue the work. A
/// backend may dispatch in turn, to pack an operand say; the recorder sees only the outer one.
void dispatch(Primitive primitive);

/// Moves from `primitive`, which is of type `kind`.
void dispatch_kind(const std::type_info& kind, void* primitive);
/// For callers that know one family: naming Primitive would tie each of them to all the others.
template <class Kind>
void dispatch(Kind primitive) {
  dispatch_kind(typeid(Kind), &primitive);
}

/// Raises unless all the defined tensors are on one device, naming `op`.
void check_same_device(std::string_view op, std::initializer_list<Tensor> tensors);

}  // namespace mezzo
