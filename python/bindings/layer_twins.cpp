#include "mezzo/python/bindings/layer_twins.h"

#include "mezzo/nn/built_in.h"
#include "mezzo/parallel/sync_batch_norm.h"

namespace mezzo::python {

std::optional<LayerTwin> layer_twin_of(const nn::Module& module) {
  if (typeid(module) == typeid(parallel::SyncBatchNorm)) {
    nn::BatchNorm1d same(module.as<parallel::SyncBatchNorm>()->options);
    same.synchronized = true;
    return layer_twin_of(same);
  }
  const std::optional<nn::LayerDescription> layer = nn::describe_layer(module);
  if (!layer) return std::nullopt;
  LayerTwin twin{layer->name};
  for (const auto& [name, value] : layer->arguments) twin.arguments[name.c_str()] = value;
  return twin;
}

}  // namespace mezzo::python
