#include "mezzo/nn/sequential.h"

namespace mezzo::nn {

Sequential::Sequential(std::initializer_list<std::shared_ptr<Layer>> layers) {
  for (const auto& layer : layers) append(layer);
}

Sequential& Sequential::append(std::shared_ptr<Layer> layer) {
  MEZZO_CHECK_AS(ValueError, layer, "Sequential: a layer must not be null");
  return push_back(std::to_string(size()), std::move(layer));
}

Layer& Sequential::operator[](int64_t index) const {
  MEZZO_CHECK_AS(IndexError, index >= -size() && index < size(), "Sequential: index ", index,
                 " is out of range for ", size(), " layers");
  return *layers_[index < 0 ? index + size() : index];
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (const Child<Layer>& layer : layers_) x = layer(x);
  return x;
}

}  // namespace mezzo::nn
