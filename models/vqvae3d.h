#pragma once

#include "mezzo/nn/sequential.h"
#include "mezzo/nn/vector_quantizer.h"

namespace mezzo::models {

struct VqVae3dOptions {
  int64_t in_channels = 1;
  /// These are for the quantizer of each level.
  int64_t num_codes = 256;
  double decay = 0.99, commitment_cost = 0.25, restart_below = 0.03;
};

struct VqVaeResult {
  /// Of the input's shape.
  Tensor reconstruction;
  /// The sum of the quantizers' losses, to which a reconstruction loss is to be added.
  Tensor commitment;
  /// [3], from the coarsest level to the finest.
  Tensor perplexities;

  auto tensors() { return std::tie(reconstruction, commitment, perplexities); }
};

/// A VQ-VAE for whole volumes, after Tudosiu et al. (2020, arXiv 2002.05692). It has codes for
/// every 64th, 16th and 4th position along each axis. Its residual blocks need no norm, as they
/// start as Fixup prescribes (Zhang, Dauphin and Ma, 2019, arXiv 1901.09321).
class VqVae3d : public nn::Module {
 public:
  explicit VqVae3d(const VqVae3dOptions& options = {});

  /// Takes [batch, in_channels, depth, height, width], of any size.
  VqVaeResult forward(const Tensor& volumes);

  /// A block that narrows its input, and the quantizer that follows it.
  class Level : public nn::Module {
   public:
    Level(int64_t inputs, int64_t width, const VqVae3dOptions& options);
    nn::Quantized forward(const Tensor& x) const { return quantizer(narrow(x)); }

    nn::Child<nn::Layer> narrow;
    nn::Child<nn::VectorQuantizer> quantizer;
  };

  VqVae3dOptions options;
  /// A number says how often the level's size has been halved.
  nn::Child<nn::Sequential> encode2, encode4, encode6;
  nn::Child<Level> code6, code4, code2;
  nn::Child<nn::Sequential> hint4, hint2, decode6, decode4, decode2;
};

}  // namespace mezzo::models
