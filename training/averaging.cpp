#include "mezzo/training/averaging.h"

#include "mezzo/autograd/grad_mode.h"
#include "mezzo/ops/in_place.h"

namespace mezzo {

void update_average(nn::Module& averaged, const nn::Module& model, double decay) {
  MEZZO_CHECK_AS(ValueError, decay >= 0 && decay <= 1,
                 "update_average: the decay must be from 0 to 1, but is ", decay);
  const Tensors means = averaged.parameters(), latest = model.parameters(),
                copies = averaged.buffers(), buffers = model.buffers();
  MEZZO_CHECK_AS(ValueError,
                 std::ranges::equal(means, latest, {}, &Tensor::shape, &Tensor::shape) &&
                     std::ranges::equal(copies, buffers, {}, &Tensor::shape, &Tensor::shape),
                 "update_average: the two modules' tensors differ in number or in shape");
  const NoGradGuard no_grad;
  for (size_t i = 0; i < means.size(); ++i) means[i].lerp_(latest[i].type_as(means[i]), 1 - decay);
  for (size_t i = 0; i < copies.size(); ++i) copies[i].copy_(buffers[i]);
}

}  // namespace mezzo
