#include "mezzo/models/activations.h"

#include <map>

#include "mezzo/ops/activation.h"
#include "mezzo/ops/math.h"

namespace mezzo::models {

Activation activation_named(const std::string& name, const char* setting) {
  constexpr Activation kFittedGelu = [](const Tensor& x) { return gelu(x, "tanh"); },
                       kSilu = [](const Tensor& x) { return silu(x); };
  static const std::map<std::string, Activation> kActivations = {
      {"gelu", [](const Tensor& x) { return gelu(x); }},
      {"gelu_fast", kFittedGelu},
      {"gelu_new", kFittedGelu},
      {"gelu_pytorch_tanh", kFittedGelu},
      {"mish", [](const Tensor& x) { return mish(x); }},
      {"relu", [](const Tensor& x) { return relu(x); }},
      {"silu", kSilu},
      {"swish", kSilu},
      {"tanh", [](const Tensor& x) { return tanh(x); }}};
  if (const auto found = kActivations.find(name); found != kActivations.end()) return found->second;
  std::string known;
  for (const auto& entry : kActivations) known += (known.empty() ? "" : ", ") + entry.first;
  fail<ValueError>(setting, " '", name, "' is not one of ", known);
}

}  // namespace mezzo::models
