#pragma once

#include "mezzo/nn/layer.h"

namespace mezzo::nn {

/// Calls its layers one after another. Unless given names, they are named by their positions.
///
///     nn::Sequential net(nn::Linear(784, 256), nn::ReLU());
///     net.append<nn::Dropout>(0.1).append<nn::Linear>(256, 10);
class Sequential : public Layer {
 public:
  Sequential() = default;
  Sequential(std::initializer_list<std::shared_ptr<Layer>> layers);
  template <std::derived_from<Layer>... Layers>
  explicit Sequential(Layers&&... layers) {
    (push_back(std::forward<Layers>(layers)), ...);
  }

  Sequential& append(std::shared_ptr<Layer> layer);
  /// Constructs the layer.
  template <class M, class... Arguments>
  Sequential& append(Arguments&&... arguments) {
    return append(make<M>(std::forward<Arguments>(arguments)...));
  }
  template <class M>
  Sequential& append(const OptionsOf<M>& options) {
    return append(make<M>(options));
  }
  template <class M, std::integral Number>
    requires std::constructible_from<M, std::initializer_list<Number>>
  Sequential& append(std::initializer_list<Number> sizes) {
    return append(std::make_shared<M>(sizes));
  }
  /// These take a temporary layer, or a shared pointer to one.
  template <class Entry>
  Sequential& push_back(Entry&& layer) {
    return append(share(std::forward<Entry>(layer)));
  }
  template <class Entry>
  Sequential& push_back(const std::string& name, Entry&& layer) {
    layers_.push_back(register_module<Layer>(name, share(std::forward<Entry>(layer))));
    return *this;
  }

  int64_t size() const { return std::ssize(layers_); }
  auto begin() const { return layers_.begin(); }
  auto end() const { return layers_.end(); }
  /// A negative index counts from the end.
  Layer& operator[](int64_t index) const;
  template <class M>
  M& at(int64_t index) const {
    Layer& layer = (*this)[index];
    MEZZO_CHECK(is_a<M>(&layer), "Sequential: layer ", index, " is a ", layer.name(),
                ", which is not the type that was asked for");
    return *layer.as<M>();
  }

  Tensor forward(const Tensor& input) override;

 private:
  std::vector<Child<Layer>> layers_;
};

/// A function as a layer: `nn::Functional([](const Tensor& x) { return x.sin(); })`.
class Functional : public Layer {
 public:
  using Function = std::function<Tensor(const Tensor&)>;
  explicit Functional(Function function) : options(std::move(function)) {}

  Tensor forward(const Tensor& input) override { return options(input); }

  Function options;
};

}  // namespace mezzo::nn
