#pragma once

#include <variant>

#include "mezzo/core/primitives/attention.h"
#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/primitives/collective.h"
#include "mezzo/core/primitives/convolution.h"
#include "mezzo/core/primitives/ctc.h"
#include "mezzo/core/primitives/custom_kernel.h"
#include "mezzo/core/primitives/first_rows.h"
#include "mezzo/core/primitives/float8.h"
#include "mezzo/core/primitives/grid_sample.h"
#include "mezzo/core/primitives/indexed_map.h"
#include "mezzo/core/primitives/linear_loss.h"
#include "mezzo/core/primitives/map_reduce.h"
#include "mezzo/core/primitives/nearest_code.h"
#include "mezzo/core/primitives/ordering.h"
#include "mezzo/core/primitives/padding.h"
#include "mezzo/core/primitives/recurrent.h"
#include "mezzo/core/primitives/region.h"
#include "mezzo/core/primitives/row_passes.h"
#include "mezzo/core/primitives/single_query.h"
#include "mezzo/core/primitives/spatial.h"
#include "mezzo/core/primitives/tall_gemms.h"

namespace mezzo {
namespace prim {

template <class... A, class... B>
Family<A..., B...> operator+(Family<A...>, Family<B...>);
template <class... Members>
std::variant<Members...> variant_of(Family<Members...>);

using AllFamilies =
    decltype(BasicFamily() + RecurrentFamily() + OrderingFamily() + ConvolutionFamily() +
             SpatialFamily() + RowPassesFamily() + AttentionFamily() + RegionFamily() +
             FirstRowsFamily() + Float8Family() + TallGemmsFamily() + SingleQueryFamily() +
             LinearLossFamily() + MapReduceFamily() + NearestCodeFamily() + IndexedMapFamily() +
             PaddingFamily() + CollectiveFamily() + CtcFamily() + GridSampleFamily() +
             CustomKernelFamily());

}  // namespace prim

struct Origin;

/// The closed set of things that a device can be asked to do. Each is a plain struct that names the
/// tensors which it reads and writes; the caller allocates the outputs. Tensors may have any
/// strides unless a field says otherwise.
struct Primitive : decltype(variant_of(prim::AllFamilies())) {
  using variant::variant;
  /// Where in a model the work comes from, if anything asked to know.
  std::shared_ptr<const Origin> origin;
};

const char* name_of(const Primitive& primitive);
void visit_fields(Primitive& primitive, Fields& fields);

}  // namespace mezzo
