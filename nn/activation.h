#pragma once

#include "mezzo/nn/stateless.h"
#include "mezzo/ops/activation.h"
#include "mezzo/ops/math.h"
#include "mezzo/ops/softmax.h"

namespace mezzo::nn {

template <Tensor (*kFunction)(const Tensor&)>
using PlainActivation = Stateless<NoOptions, kFunction>;

using Sigmoid = PlainActivation<sigmoid>;
using LogSigmoid = PlainActivation<logsigmoid>;
using Tanh = PlainActivation<tanh>;
using Softsign = PlainActivation<softsign>;

struct InplaceOptions {
  bool inplace = false;
};
template <Tensor (*kFunction)(const Tensor&, bool)>
using InplaceActivation = Stateless<InplaceOptions, kFunction, &InplaceOptions::inplace>;

using ReLU = InplaceActivation<relu>;
using ReLU6 = InplaceActivation<relu6>;
using SELU = InplaceActivation<selu>;
using SiLU = InplaceActivation<silu>;
using Mish = InplaceActivation<mish>;
using Hardsigmoid = InplaceActivation<hardsigmoid>;
using Hardswish = InplaceActivation<hardswish>;

struct LeakyReLUOptions {
  double negative_slope = 0.01;
  bool inplace = false;
};
using LeakyReLU = Stateless<LeakyReLUOptions, leaky_relu, &LeakyReLUOptions::negative_slope,
                            &LeakyReLUOptions::inplace>;

struct ELUOptions {
  double alpha = 1;
  bool inplace = false;
};
using ELU = Stateless<ELUOptions, elu, &ELUOptions::alpha, &ELUOptions::inplace>;
using CELU = Stateless<ELUOptions, celu, &ELUOptions::alpha, &ELUOptions::inplace>;

struct GELUOptions {
  std::string approximate = "none";
};
using GELU = Stateless<GELUOptions, gelu, &GELUOptions::approximate>;

struct SoftplusOptions {
  double beta = 1, threshold = 20;
};
using Softplus =
    Stateless<SoftplusOptions, softplus, &SoftplusOptions::beta, &SoftplusOptions::threshold>;

struct HardtanhOptions {
  double min_val = -1, max_val = 1;
  bool inplace = false;
};
using Hardtanh = Stateless<HardtanhOptions, hardtanh, &HardtanhOptions::min_val,
                           &HardtanhOptions::max_val, &HardtanhOptions::inplace>;

struct GLUOptions {
  int64_t dim = -1;
};
using GLU = Stateless<GLUOptions, glu, &GLUOptions::dim>;

struct SoftmaxOptions {
  std::optional<int64_t> dim;
};
/// Without `dim`, warns and takes the dimension that PyTorch would.
int64_t softmax_dim(const Tensor& x, std::optional<int64_t> dim);
template <auto kFunction>
Tensor along_softmax_dim(const Tensor& x, std::optional<int64_t> dim) {
  return kFunction(x, softmax_dim(x, dim), {});
}
using Softmax = Stateless<SoftmaxOptions, along_softmax_dim<softmax>, &SoftmaxOptions::dim>;
using LogSoftmax = Stateless<SoftmaxOptions, along_softmax_dim<log_softmax>, &SoftmaxOptions::dim>;

struct PReLUOptions {
  int64_t num_parameters = 1;
  double init = 0.25;
};

class PReLU : public Layer {
 public:
  explicit PReLU(const PReLUOptions& options = {});

  void reset_parameters();
  Tensor forward(const Tensor& input) override { return prelu(input, weight); }

  PReLUOptions options;
  const Tensor& weight;
};

}  // namespace mezzo::nn
