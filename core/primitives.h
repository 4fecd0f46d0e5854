#pragma once

#include <variant>

#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/primitives/normalizing.h"
#include "mezzo/core/primitives/ordering.h"
#include "mezzo/core/primitives/recurrent.h"
#include "mezzo/core/primitives/spatial.h"

namespace mezzo {
namespace prim {

template <class... A, class... B>
Family<A..., B...> operator+(Family<A...>, Family<B...>);
template <class... Members>
std::variant<Members...> variant_of(Family<Members...>);

}  // namespace prim

/// The closed set of things that a device can be asked to do. Each is a plain struct that names the
/// tensors which it reads and writes; the caller allocates the outputs. Tensors may have any
/// strides unless a field says otherwise.
using Primitive =
    decltype(variant_of(prim::BasicFamily() + prim::RecurrentFamily() + prim::OrderingFamily() +
                        prim::SpatialFamily() + prim::NormalizingFamily()));

const char* name_of(const Primitive& primitive);
void visit_fields(Primitive& primitive, Fields& fields);

}  // namespace mezzo
