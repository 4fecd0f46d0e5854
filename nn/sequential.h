#pragma once

#include "mezzo/nn/layer.h"

namespace mezzo::nn {

/// Calls its layers one after another. They are named by their positions.
///
///     nn::Sequential net;
///     net.append<nn::Linear>(784, 256).append<nn::Dropout>(0.1).append<nn::Linear>(256, 10);
class Sequential : public Layer {
 public:
  Sequential() = default;
  Sequential(std::initializer_list<std::shared_ptr<Layer>> layers);

  Sequential& append(std::shared_ptr<Layer> layer);
  /// Constructs the layer.
  template <class M, class... Arguments>
  Sequential& append(Arguments&&... arguments) {
    return append(std::make_shared<M>(std::forward<Arguments>(arguments)...));
  }

  int64_t size() const { return std::ssize(layers_); }
  /// A negative index counts from the end.
  Layer& operator[](int64_t index) const;

  Tensor forward(const Tensor& input) override;

 private:
  std::vector<Child<Layer>> layers_;
};

}  // namespace mezzo::nn
