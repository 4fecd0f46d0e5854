#pragma once

#include "mezzo/core/random.h"

namespace mezzo {

// Each takes the default generator of the tensor's device, unless one is given.
using OptionalGenerator = std::optional<Generator>;

const Tensor& uniform_(const Tensor& x, double low = 0, double high = 1,
                       const OptionalGenerator& generator = {});
const Tensor& normal_(const Tensor& x, double mean = 0, double deviation = 1,
                      const OptionalGenerator& generator = {});
/// Integers from `low` up to, but not including, `high`.
const Tensor& random_(const Tensor& x, int64_t low, int64_t high,
                      const OptionalGenerator& generator = {});
/// Always above zero.
const Tensor& exponential_(const Tensor& x, double rate = 1,
                           const OptionalGenerator& generator = {});
/// Ones with probability `p`, which is a number or is broadcast, and else zeros.
const Tensor& bernoulli_(const Tensor& x, const Operand& p = 0.5,
                         const OptionalGenerator& generator = {});

Tensor rand(const Shape& shape, DType dtype = kFloat32, Device device = kCPU);
Tensor randn(const Shape& shape, DType dtype = kFloat32, Device device = kCPU);
Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype = kInt64,
               Device device = kCPU);

void check_probability(const char* op, double p);

/// The mask is never stored: the backward pass draws it again.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);
const Tensor& dropout_(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace mezzo
