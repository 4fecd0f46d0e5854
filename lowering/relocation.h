#pragma once

#include <optional>

#include "mezzo/core/formula.h"

/// Following a view of some elements to another place where those elements, or their like, lie.
namespace mezzo {

/// The dimensions that have more than one element, from the outermost in memory to the innermost.
Shape memory_order(const Layout& layout);
/// Whether both have one shape and the same strides, leaving aside dimensions of size 1.
bool lie_alike(const Tensor& a, const Tensor& b);
/// Whether, besides, they are the same memory.
bool same_places(const Tensor& a, const Tensor& b);
/// With size 1 in each dimension along which `x` is broadcast.
Tensor unexpanded(const Tensor& x);

/// `view` picks some elements of `from`, to whose shape `to` broadcasts. Gives the view that picks
/// the same ones of `to`; nothing if `view` strays outside `from`, or if no strides can do that.
std::optional<Layout> relocated(const Layout& view, const Layout& from, const Layout& to);
std::optional<Tensor> relocated(const Tensor& view, const Tensor& from, const Tensor& to);

/// For an operand of a loop over the elements of `from`: the one that gives the same values in a
/// loop over those of `view`.
std::optional<Operand> seen_through(const Operand& operand, const Layout& from, const Layout& view);

}  // namespace mezzo
