#include "mezzo/lowering/convolution_rewrites.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"

namespace mezzo {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;
using MaybeRewrite = std::optional<ConvolutionRewrite>;

/// The number of channels in a group beyond which tensor cores gain nothing.
constexpr int64_t kFullWidth = 32;

/// A rewrite with `count` copies of the weight, each `distance` elements after the last.
ConvolutionRewrite with_copies(ConvolutionRewrite rewrite, const Shape& weight, int64_t count,
                               int64_t distance) {
  rewrite.original = weight;
  rewrite.copies = {weight, channels_last::strides(rewrite.weight)};
  rewrite.original.insert(0, 1);
  rewrite.copies.shape.insert(0, count);
  rewrite.copies.strides.insert(0, distance);
  return rewrite;
}

MaybeRewrite pad_channels(const Convolution& c, int64_t multiple) {
  const int64_t in = round_up(c.input.size(1), multiple),
                out = round_up(c.output.size(1), multiple);
  const Shape weight = c.weight.shape().with(0, out).with(1, in);
  if (c.geometry.groups > 1 || weight == c.weight.shape()) return {};
  return with_copies({"padded channels", c.input.shape().with(1, in), weight,
                      c.output.shape().with(1, out), c.geometry},
                     c.weight.shape(), 1, 0);
}

/// Neighbouring groups become one, with a block-diagonal weight.
MaybeRewrite merge_groups(const Convolution& c) {
  const int64_t groups = c.geometry.groups, in = c.weight.size(1), out = c.weight.size(0) / groups;
  int64_t merged = kFullWidth / std::min(in, out);
  while (merged > 1 && groups % merged != 0) --merged;
  if (merged <= 1) return {};

  ConvolutionRewrite rewrite{"merged groups", c.input.shape(),
                             c.weight.shape().with(1, merged * in), c.output.shape(), c.geometry};
  rewrite.geometry.groups /= merged;
  const int64_t block = out * rewrite.weight.numel() / rewrite.weight[0];
  rewrite = with_copies(rewrite, c.weight.shape().with(0, out), merged, block + in);
  rewrite.copies.shape.insert(0, groups / merged);
  rewrite.copies.strides.insert(0, merged * block);
  rewrite.original = rewrite.copies.shape;
  return rewrite;
}

/// Runs of positions along the last axis become channels, which moves nothing in memory. Each
/// position of a run has its own copy of the weight, shifted along the run that it reads.
MaybeRewrite fold_positions(const Convolution& c, int64_t multiple) {
  const int64_t in = c.input.size(1), out = c.output.size(1), width = c.output.size(4);
  const int64_t stride = c.geometry.stride[2], padding = c.geometry.padding[2],
                dilation = c.geometry.dilation[2];
  if (c.geometry.groups > 1 || c.input.size(4) != width * stride) return {};
  const auto is_aligned = [&](int64_t run) {
    return run * stride * in % multiple == 0 && run * out % multiple == 0;
  };
  const auto is_full = [&](int64_t run) {
    return std::min(run * stride * in, run * out) >= kFullWidth ||
           std::max(run * stride * in, run * out) >= 4 * kFullWidth;
  };
  int64_t run = 1;
  while (width % (2 * run) == 0 && !(is_aligned(run) && is_full(run))) run *= 2;
  if (run == 1 || !is_aligned(run)) return {};

  const int64_t read = run * stride;
  const int64_t overhang = (c.weight.size(4) - 1) * dilation + 1 - padding - stride;
  const int64_t margin = ceil_div(std::max(padding, overhang), read);
  ConvolutionRewrite rewrite{
      "folded positions",
      c.input.shape().with(1, read * in).with(4, width / run),
      c.weight.shape().with(0, run * out).with(1, read * in).with(4, 2 * margin + 1),
      c.output.shape().with(1, run * out).with(4, width / run),
      {c.geometry.stride.with(2, 1), c.geometry.padding.with(2, margin),
       c.geometry.dilation.with(2, 1)}};
  rewrite = with_copies(rewrite, c.weight.shape(), run, rewrite.weight.numel() / run + stride * in);
  rewrite.copies.strides.back() = dilation * in;
  rewrite.copies.offset = (margin * read - padding) * in;
  return rewrite;
}

void add_into(const Tensor& total, const Tensor& part) {
  store(total, formula([](Expr a, Expr b) { return a + b; }, total, part));
}

/// The part of a convolution that makes `count` slices of the output along `dim`, from `first` on.
/// A gradient is added to what is there, except for the input's when the batch is what is cut.
void run_piece(Pass pass, const Convolution& whole, int dim, int64_t first, int64_t count,
               const ConvolutionRunner& runner) {
  Convolution piece = whole;
  piece.output = views::slice(whole.output, dim, first, count);
  if (pass == Pass::kWeightGradient) piece.weight = empty_like(whole.weight);
  if (dim == 0) {
    piece.input = views::slice(whole.input, 0, first, count);
    runner(piece);
  } else {
    // The piece has no padding along the cut: any that it reads is written out.
    const prim::ConvolutionGeometry& geometry = whole.geometry;
    const int axis = dim - 2;
    const int64_t start = first * geometry.stride[axis] - geometry.padding[axis];
    const int64_t length = (count - 1) * geometry.stride[axis] +
                           (whole.weight.size(dim) - 1) * geometry.dilation[axis] + 1;
    const int64_t low = std::clamp<int64_t>(start, 0, whole.input.size(dim)),
                  high = std::clamp<int64_t>(start + length, 0, whole.input.size(dim));
    piece.geometry.padding[axis] = 0;
    piece.input = channels_last::empty(whole.input.shape().with(dim, length), whole.input.dtype(),
                                       whole.input.device());
    const Tensor in_whole = views::slice(whole.input, dim, low, high - low),
                 in_piece = views::slice(piece.input, dim, low - start, high - low);
    if (pass != Pass::kInputGradient) {
      if (high - low < length) fill(piece.input, 0);
      copy(in_piece, in_whole);
    }
    runner(piece);
    if (pass == Pass::kInputGradient) add_into(in_whole, in_piece);
  }
  if (pass == Pass::kWeightGradient) add_into(whole.weight, piece.weight);
}

}  // namespace

void ConvolutionRewrite::run(Pass pass, const Convolution& convolution,
                             const ConvolutionRunner& runner) const {
  const Tensor& result = convolution.result(pass);
  const auto stand_in = [&](const Tensor& x, const Shape& shape) {
    if (shape.numel() == x.numel())
      return x.alias({shape, channels_last::strides(shape), x.layout().offset});
    return &x == &result ? channels_last::empty(shape, x.dtype(), x.device())
                         : channels_last::zero_padded(x, shape, x.dtype());
  };
  const Convolution wide{stand_in(convolution.input, input),
                         channels_last::empty(weight, convolution.input.dtype(), result.device()),
                         stand_in(convolution.output, output), geometry, convolution.allow_tf32};
  const Tensor narrow = views::reshape(convolution.weight, original),
               placed = wide.weight.alias(copies);
  if (pass == Pass::kWeightGradient) {
    runner(wide);
    dispatch(prim::Reduce{prim::Reduction::kSum, value_of(placed), placed.shape(), {narrow}});
    return;
  }
  fill(wide.weight, 0);
  copy(placed, narrow);
  runner(wide);
  if (wide.result(pass).numel() > result.numel())
    copy(result, views::corner(wide.result(pass), result.shape()));
}

std::vector<ConvolutionRewrite> rewrites_of(const Convolution& convolution, int64_t multiple) {
  std::vector<ConvolutionRewrite> found;
  for (const MaybeRewrite& rewrite :
       {merge_groups(convolution), fold_positions(convolution, multiple),
        pad_channels(convolution, multiple)}) {
    if (rewrite) found.push_back(*rewrite);
  }
  return found;
}

void run_as_gemm(Pass pass, const Convolution& convolution) {
  const Tensor input = channels_last::rows(convolution.input),
               weight = channels_last::rows(convolution.weight),
               output = channels_last::rows(convolution.output);
  prim::Matmul gemm{input, views::transposed(weight), output};
  if (pass == Pass::kInputGradient) gemm = {output, weight, input};
  if (pass == Pass::kWeightGradient) gemm = {views::transposed(output), input, weight};
  gemm.allow_tf32 = convolution.allow_tf32;
  dispatch(std::move(gemm));
}

void run_in_pieces(Pass pass, const Convolution& convolution, int64_t most_elements,
                   const ConvolutionRunner& runner) {
  const Tensor& output = convolution.output;
  if (std::max(convolution.input.numel(), output.numel()) <= most_elements ||
      output.numel() == output.size(1)) {
    runner(convolution);
    return;
  }
  int dim = 0;
  while (dim == 1 || output.size(dim) == 1) ++dim;

  Convolution whole = convolution;
  if (pass == Pass::kWeightGradient)
    whole.weight = empty_like(whole.weight, compute_type(whole.weight.dtype()));
  if (pass == Pass::kWeightGradient || (pass == Pass::kInputGradient && dim > 0))
    fill(whole.result(pass), 0);
  const auto run_half = [&](const Convolution& half) {
    run_in_pieces(pass, half, most_elements, runner);
  };
  const int64_t size = output.size(dim);
  run_piece(pass, whole, dim, 0, size / 2, run_half);
  run_piece(pass, whole, dim, size / 2, size - size / 2, run_half);
  if (pass == Pass::kWeightGradient) copy(convolution.weight, whole.weight);
}

}  // namespace mezzo
