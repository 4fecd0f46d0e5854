#pragma once

#include "mezzo/core/tensor.h"

/// A tensor may be stored in one layout, such as channels-last, while it stands for one in another:
/// its nominal layout, which is the one that PyTorch would have chosen. Kernels see only the stored
/// layout. The nominal one decides what is a view, and is what Python reports. Where a view or a
/// borrower needs the nominal layout to be real, the tensor moves to it, with all its aliases.
///
/// `detach`, `set_data` and the views in ops/ are such aliases. Those from `Tensor::alias` and
/// core/views.h are not: they stay behind with the old values, which suits a backward pass.
namespace mezzo {

/// The stored layout, unless `x` has another.
const Layout& nominal_layout(const Tensor& x);
inline bool has_nominal_layout(const Tensor& x) { return x.impl().nominal != nullptr; }

/// Makes `x`, which is dense and has no aliases yet, stand for a tensor with these dense strides.
const Tensor& set_nominal_strides(const Tensor& x, const Shape& strides);
/// The same, with the dimensions in the nominal order of `model`, if that has a nominal layout.
const Tensor& inherit_nominal_strides(const Tensor& x, const Tensor& model);

/// Makes `view` an alias of `source`, at `nominal` in the memory that `source` stands for.
void set_nominal_view(const Tensor& view, const Tensor& source, const Layout& nominal);
/// `pick(x)` as an alias of `x`. `pick` takes the same view of any tensor of that shape.
template <class Pick>
Tensor nominal_view(const Tensor& x, const Pick& pick) {
  Tensor view = pick(x);
  if (has_nominal_layout(x)) set_nominal_view(view, x, pick(x.alias(nominal_layout(x))).layout());
  return view;
}

/// Moves `x` and its aliases to new memory, in which their nominal layouts are the stored ones.
void materialize_layout(const Tensor& x);
/// Makes `parameter` move whenever `gradient` does, so that later gradients need not.
void tie_layouts(const Tensor& gradient, const Tensor& parameter);

}  // namespace mezzo
