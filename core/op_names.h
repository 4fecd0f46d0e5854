#pragma once

// The ops that are also methods of Tensor. Only names are listed: a method hands its arguments to
// the function of that name in ops/, which alone declares them. So a method costs a file nothing
// until it is called, and a new overload or argument does not touch this file.

// clang-format off
/// Elementwise ops without options. These two lists also give each its in-place form, and its
/// Python function and methods.
#define MEZZO_UNARY_OPS(X) \
  X(abs) X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atanh) X(ceil) X(cos) X(cosh) X(digamma) \
  X(erf) X(erfc) X(erfinv) X(exp) X(exp2) X(expm1) X(floor) X(frac) X(lgamma) X(log) X(log10) \
  X(log1p) X(log2) X(logical_not) X(neg) X(reciprocal) X(round) X(rsqrt) X(sigmoid) X(sign) X(sin) \
  X(sinh) X(sqrt) X(tan) X(tanh) X(trunc)
#define MEZZO_BINARY_OPS(X) \
  X(atan2) X(bitwise_and) X(bitwise_left_shift) X(bitwise_or) X(bitwise_right_shift) \
  X(bitwise_xor) X(eq) X(floor_divide) X(fmod) X(ge) X(gt) X(le) X(logaddexp) X(logical_and) \
  X(logical_or) X(logical_xor) X(lt) X(maximum) X(minimum) X(ne) X(remainder) X(xlogy)

/// Other ops that have an in-place form, whose name ends in an underscore.
#define MEZZO_OPS_WITH_IN_PLACE_FORMS(X) \
  X(add) X(addcdiv) X(addcmul) X(addmm) X(baddbmm) X(bernoulli) X(bitwise_not) X(clamp_max) \
  X(clamp_min) X(cumprod) X(cumsum) X(div) X(index_add) X(index_copy) X(index_fill) X(lerp) \
  X(masked_fill) X(masked_scatter) X(mul) X(nan_to_num) X(pow) X(relu) X(scatter) X(scatter_add) \
  X(square) X(sub) X(tril) X(triu)

#define MEZZO_OTHER_OPS(X) \
  X(allclose) X(argmax) X(argmin) X(argsort) X(bincount) X(bmm) X(chunk) X(cummax) X(cummin) \
  X(detach_) X(diag) X(diag_embed) X(diagonal) X(diff) X(dot) X(equal) X(exponential_) X(fill_) \
  X(fill_diagonal_) X(gather) X(grad_fn) X(index_reduce) X(index_select) X(is_leaf) X(is_pinned) \
  X(isclose) X(isfinite) X(isinf) X(isnan) X(kthvalue) X(log_softmax) X(logcumsumexp) X(logit) \
  X(masked_select) X(matmul) X(max) X(median) X(min) X(mm) X(multinomial) X(mv) X(nonzero) \
  X(normal_) X(outer) X(pin_memory) X(quantile) X(random_) X(register_hook) X(repeat_interleave) \
  X(retain_grad) X(scatter_reduce) X(select) X(softmax) X(sort) X(take) X(take_along_dim) X(topk) \
  X(trace) X(transpose_) X(unbind) X(unfold) X(uniform_) X(unsqueeze_) X(zero_)

/// Ops whose first or second argument may be in braces: the method, the function, and the type
/// that braces stand for.
#define MEZZO_OPS_WITH_BRACES(X) \
  X(all, all, Shape) X(amax, amax, Shape) X(amin, amin, Shape) X(any, any, Shape) \
  X(as_strided, as_strided, Shape) X(broadcast_to, expand, Shape) \
  X(clamp, clamp, std::optional<Scalar>) X(clamp_, clamp_, std::optional<Scalar>) \
  X(clip, clamp, std::optional<Scalar>) X(clip_, clamp_, std::optional<Scalar>) \
  X(count_nonzero, count_nonzero, Shape) X(expand, expand, Shape) X(flip, flip, Shape) \
  X(logsumexp, logsumexp, Shape) X(movedim, movedim, Shape) X(nanmean, nanmean, Shape) \
  X(nansum, nansum, Shape) X(norm, norm, Shape) X(prod, prod, Shape) X(repeat, repeat, Shape) \
  X(roll, roll, Shape) X(rot90, rot90, Shape) X(split, split, std::vector<int64_t>) \
  X(split_with_sizes, split_with_sizes, std::vector<int64_t>) X(squeeze, squeeze, Shape) \
  X(squeeze_, squeeze_, Shape) X(std, stddev, Shape) X(tile, tile, Shape) \
  X(unflatten, unflatten, Shape) X(var, var, Shape)
// clang-format on

/// Applies `X` to each name of the first four lists, in-place forms included. `BOTH` must apply it
/// to a name and to that name with an underscore.
#define MEZZO_PLAIN_OPS(X, BOTH) \
  MEZZO_UNARY_OPS(BOTH)          \
  MEZZO_BINARY_OPS(BOTH) MEZZO_OPS_WITH_IN_PLACE_FORMS(BOTH) MEZZO_OTHER_OPS(X)

// Inside a class, a method hides the functions of its name. From here they are found by their
// arguments' namespace, at the point of the call, so core/ includes nothing of ops/.
namespace mezzo::detail {

#define MEZZO_RELAY_TO(method, function, ...)                   \
  template <class... Arguments>                                 \
  decltype(auto) call_##method(const Arguments&... arguments) { \
    return function(arguments...);                              \
  }
#define MEZZO_RELAY(name) MEZZO_RELAY_TO(name, name, )
#define MEZZO_RELAY_BOTH(name) MEZZO_RELAY(name) MEZZO_RELAY(name##_)
MEZZO_PLAIN_OPS(MEZZO_RELAY, MEZZO_RELAY_BOTH)
MEZZO_OPS_WITH_BRACES(MEZZO_RELAY_TO)
#undef MEZZO_RELAY_BOTH
#undef MEZZO_RELAY
#undef MEZZO_RELAY_TO

}  // namespace mezzo::detail
