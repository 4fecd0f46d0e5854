#include "mezzo/parallel/flat.h"

#include <map>

#include "mezzo/core/block_pool.h"
#include "mezzo/core/dispatch.h"

namespace mezzo::parallel {

Flat::Flat(const Tensors& models, Device device, DType (*type_for)(DType)) {
  std::map<DType, int64_t> lengths;
  std::vector<std::pair<DType, Layout>> places;
  for (const Tensor& model : models) {
    const DType dtype = type_for != nullptr ? type_for(model.dtype()) : model.dtype();
    const Shape& shape = model.shape();
    places.emplace_back(dtype, Layout{shape, strides_like(shape, model.strides()), lengths[dtype]});
    // Aligned as a tensor of its own would be, so that the same kernels serve it.
    lengths[dtype] += round_up(model.numel(), BlockPool::kAlignment / size_of(dtype));
  }
  std::map<DType, Tensor> by_type;
  for (const auto& [dtype, length] : lengths)
    vectors.push_back(by_type[dtype] = empty({length}, dtype, device));
  for (const auto& [dtype, layout] : places) parts.push_back(by_type[dtype].alias(layout));
}

Flat Flat::of(const Tensors& tensors) {
  Flat flat(tensors, tensors.empty() ? kCPU : tensors[0].device());
  copy_each(flat.parts, tensors);
  return flat;
}

void copy_each(const Tensors& targets, const Tensors& sources) {
  prim::MapEach each;
  for (size_t i = 0; i < targets.size(); ++i)
    each.maps.push_back({value_of(sources[i]), {targets[i]}});
  dispatch(std::move(each));
}

}  // namespace mezzo::parallel
