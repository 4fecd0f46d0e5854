#include "mezzo/nn/vector_quantizer.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/peers.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/loss.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/nearest_code.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/view.h"

namespace mezzo::nn {
namespace {

const VectorQuantizerOptions& checked(const VectorQuantizerOptions& options) {
  MEZZO_CHECK_AS(ValueError, options.num_codes > 0 && options.code_size > 0,
                 "VectorQuantizer: num_codes and code_size must be positive, but are ",
                 options.num_codes, " and ", options.code_size);
  MEZZO_CHECK_AS(ValueError, options.decay >= 0 && options.decay <= 1,
                 "VectorQuantizer: decay must be from 0 to 1, but is ", options.decay);
  MEZZO_CHECK_AS(ValueError, options.restart_below >= 0 && options.restart_below < 1,
                 "VectorQuantizer: restart_below must be from 0 to below 1, but is ",
                 options.restart_below);
  return options;
}

void count_members(const Tensor& members, const Tensor& indices) {
  const Tensor one = ones({1, 1}, members.dtype(), members.device());
  index_add_(members, 0, indices, expand(one, {indices.numel(), 1}));
}

Tensor perplexity_of(const Tensor& members) {
  const auto entropy = [](Expr n, Expr all) { return where(n > 0, -(n / all) * log(n / all), 0); };
  return exp(sum_to({}, formula(entropy, members, members.sum()), members.dtype()));
}

}  // namespace

VectorQuantizer::VectorQuantizer(const VectorQuantizerOptions& options)
    : options(checked(options)),
      codebook(register_buffer("codebook", randn({options.num_codes, options.code_size}))),
      counts(register_buffer("counts", zeros({options.num_codes}))) {}

Tensor VectorQuantizer::decode(const Tensor& indices) const {
  MEZZO_CHECK(indices.dim() > 0, "VectorQuantizer: indices must be [batch, ...], but are a scalar");
  return movedim(embedding(indices, codebook), {-1}, {1});
}

Quantized VectorQuantizer::forward(const Tensor& input) {
  MEZZO_CHECK(input.dim() >= 2 && input.size(1) == codebook.size(1),
              "VectorQuantizer: expected [batch, ", codebook.size(1), ", ...], but the input is ",
              input.shape());
  const Tensor plain = input.detach(), vectors = packed(movedim(plain, {1}, {-1}));
  const Tensor indices = nearest_code(vectors, codebook), chosen = decode(indices);
  Tensor members;
  if (is_training()) {
    members = follow(views::as_rows(vectors), flatten(indices));
  } else {
    members = zeros({codebook.size(0), 1}, kFloat32, input.device());
    count_members(members, flatten(indices));
  }
  // The difference is exactly zero, and carries the gradient.
  return {in_format_of(chosen.to(input.dtype()) + (input - plain), input),
          mse_loss(input, chosen) * options.commitment_cost, perplexity_of(members), indices};
}

Tensor VectorQuantizer::follow(const Tensor& rows, const Tensor& indices) {
  const int64_t codes = codebook.size(0), width = codebook.size(1);
  const DType dtype = compute_type(codebook.dtype());
  // One tensor, so that peers meet once. Each offers every code a vector to restart at.
  const Tensor statistics = zeros({codes, 2 * width + 2}, dtype, rows.device());
  const Tensors parts = split_with_sizes(statistics, {width, 1, width, 1}, 1);
  const Tensor &sums = parts[0], &members = parts[1], &offered = parts[2], &offers = parts[3];
  index_add_(sums, 0, indices, rows.to(dtype));
  count_members(members, indices);
  if (options.restart_below > 0 && rows.size(0) > 0) {
    copy(offered, index_select(rows, 0, randint(0, rows.size(0), {codes}, kInt64, rows.device())));
    fill(offers, 1);
  }
  sum_over_peers(statistics);

  const Tensor faults = sum_to({}, formula([](Expr s) { return !isfinite(s); }, sums), dtype);
  const Tensor total = members.sum(), count = unsqueeze(counts, 1);
  const auto moved_count = [](Expr old, Expr n, Expr all, Expr bad, Expr decay, Expr least_share) {
    const Expr moved = decay * old + (1 - decay) * n, least = least_share * all;
    const Expr sound = bad == 0 && all > 0, restarts = sound && moved < least;
    // A new start comes with enough credit to gather members.
    return std::array{where(restarts, 2 * least, where(sound, moved, old)),
                      where(sound && n > 0 && moved > 0, (1 - decay) * n / moved, 0), restarts};
  };
  const Tensor rate = empty_like(count, dtype), restarts = empty_like(count, dtype);
  store({count, rate, restarts}, formula(moved_count, count, members, total, faults, options.decay,
                                         options.restart_below / static_cast<double>(codes)));
  const auto moved_code = [](Expr old, Expr sum, Expr n, Expr r, Expr anew, Expr start, Expr k) {
    return where(anew, start / k, where(r > 0, old + r * (sum / n - old), old));
  };
  store(codebook, formula(moved_code, codebook, sums, members, rate, restarts, offered, offers));
  return members;
}

}  // namespace mezzo::nn
