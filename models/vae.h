#pragma once

#include "mezzo/nn/convolution.h"
#include "mezzo/nn/linear.h"

namespace mezzo::models {

struct VaeOptions {
  int64_t in_channels = 1, height = 28, width = 28;
  int64_t latent_size = 16;
  /// The channels of the first convolution. The second has twice as many.
  int64_t hidden_channels = 32;
};

struct VaeResult {
  /// Of the images' shape: the logit of each pixel's brightness.
  Tensor logits;
  /// [batch]: the divergence of each image's latent distribution from the prior, in nats.
  Tensor divergence;

  auto tensors() { return std::tie(logits, divergence); }
};

/// A small convolutional variational autoencoder (Kingma and Welling, 2014, arXiv 1312.6114).
class Vae : public nn::Module {
 public:
  explicit Vae(const VaeOptions& options = {});

  /// Takes [batch, in_channels, height, width]. It decodes a draw from each image's latent
  /// distribution while training, and otherwise its mean.
  VaeResult forward(const Tensor& images);
  /// The mean and the log variance, each [batch, latent_size].
  std::pair<Tensor, Tensor> encode(const Tensor& images) const;
  /// From [batch, latent_size] to logits.
  Tensor decode(const Tensor& latents) const;

  VaeOptions options;
  nn::Child<nn::Conv2d> down1, down2;
  nn::Child<nn::Linear> to_latent, from_latent;
  nn::Child<nn::ConvTranspose2d> up1, up2;
};

}  // namespace mezzo::models
