#include "mezzo/models/vae.h"

#include "mezzo/ops/activation.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/view.h"

namespace mezzo::models {
namespace {

const VaeOptions& checked(const VaeOptions& options) {
  const Shape sizes{options.in_channels, options.height, options.width, options.latent_size,
                    options.hidden_channels};
  MEZZO_CHECK_AS(ValueError, std::ranges::min(sizes) > 0,
                 "Vae: every size must be positive, but they are ", sizes);
  return options;
}

/// The features of one image, after both halvings.
Shape features_of(const VaeOptions& options) {
  return {2 * options.hidden_channels, ceil_div(options.height, 4), ceil_div(options.width, 4)};
}

}  // namespace

Vae::Vae(const VaeOptions& options)
    : options(checked(options)),
      down1(add<nn::Conv2d>("down1", options.in_channels, options.hidden_channels, 3, 2, 1)),
      down2(add<nn::Conv2d>("down2", options.hidden_channels, features_of(options)[0], 3, 2, 1)),
      to_latent(
          add<nn::Linear>("to_latent", features_of(options).numel(), 2 * options.latent_size)),
      from_latent(
          add<nn::Linear>("from_latent", options.latent_size, features_of(options).numel())),
      up1(add<nn::ConvTranspose2d>("up1", features_of(options)[0], options.hidden_channels, 4, 2,
                                   1)),
      up2(add<nn::ConvTranspose2d>("up2", options.hidden_channels, options.in_channels, 4, 2, 1)) {}

std::pair<Tensor, Tensor> Vae::encode(const Tensor& images) const {
  const Shape image{options.in_channels, options.height, options.width};
  MEZZO_CHECK(images.dim() == 4 && Shape(images.shape().begin() + 1, images.shape().end()) == image,
              "Vae: expected a batch of images of shape ", image, ", but got ", images.shape());
  const Tensors halves = chunk(to_latent(relu(down2(relu(down1(images)))).flatten(1)), 2, 1);
  return {halves[0], halves[1]};
}

Tensor Vae::decode(const Tensor& latents) const {
  const Tensor features = unflatten(relu(from_latent(latents)), 1, features_of(options));
  return up2(relu(up1(features))).narrow(2, 0, options.height).narrow(3, 0, options.width);
}

VaeResult Vae::forward(const Tensor& images) {
  const auto [mean, log_variance] = encode(images);
  const Tensor deviation = exp(0.5 * log_variance);
  const Tensor latents =
      is_training() ? mean + deviation * randn(mean.shape(), deviation.dtype(), mean.device())
                    : mean;
  return {decode(latents), 0.5 * (mean * mean + deviation * deviation - 1 - log_variance).sum({1})};
}

}  // namespace mezzo::models
