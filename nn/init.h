#pragma once

#include "mezzo/ops/random.h"

/// Ways to fill a parameter. Each works in place, stays off the tape, and returns its tensor.
namespace mezzo::nn::init {

/// The factor that keeps the variance of a signal through the named function. `slope` is that of
/// leaky_relu.
double calculate_gain(std::string_view nonlinearity, double slope = 0.01);

/// How many inputs reach each output of a weight [out, in, ...], and how many outputs each input.
struct Fans {
  int64_t in, out;
};
Fans fans_of(const Tensor& weight);

Tensor constant_(const Tensor& x, Scalar value);
Tensor zeros_(const Tensor& x);
Tensor ones_(const Tensor& x);
Tensor eye_(const Tensor& x);
/// Filters with which a convolution passes its channels on, within each group.
Tensor dirac_(const Tensor& x, int64_t groups = 1);

Tensor uniform_(const Tensor& x, double low = 0, double high = 1,
                const OptionalGenerator& generator = {});
Tensor normal_(const Tensor& x, double mean = 0, double deviation = 1,
               const OptionalGenerator& generator = {});
/// A normal distribution, limited to values from `low` to `high`.
Tensor trunc_normal_(const Tensor& x, double mean = 0, double deviation = 1, double low = -2,
                     double high = 2, const OptionalGenerator& generator = {});

Tensor xavier_uniform_(const Tensor& x, double gain = 1, const OptionalGenerator& generator = {});
Tensor xavier_normal_(const Tensor& x, double gain = 1, const OptionalGenerator& generator = {});
/// `mode` is "fan_in" or "fan_out".
Tensor kaiming_uniform_(const Tensor& x, double slope = 0, std::string_view mode = "fan_in",
                        std::string_view nonlinearity = "leaky_relu",
                        const OptionalGenerator& generator = {});
Tensor kaiming_normal_(const Tensor& x, double slope = 0, std::string_view mode = "fan_in",
                       std::string_view nonlinearity = "leaky_relu",
                       const OptionalGenerator& generator = {});
/// Makes the rows, or the columns if they are fewer, orthogonal and of length `gain`.
Tensor orthogonal_(const Tensor& x, double gain = 1, const OptionalGenerator& generator = {});

/// A normal matrix, with this share of each column zero.
Tensor sparse_(const Tensor& x, double sparsity, double deviation = 0.01,
               const OptionalGenerator& generator = {});

/// How linear and convolution layers start: uniform within 1 / sqrt(fan in). `bias` is optional.
void affine_layer_(const Tensor& weight, const Tensor& bias);
/// How recurrent layers start: uniform within 1 / sqrt(hidden_size).
void recurrent_layer_(const Tensors& parameters, int64_t hidden_size);

}  // namespace mezzo::nn::init
