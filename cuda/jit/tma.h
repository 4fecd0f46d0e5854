#pragma once

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

/// What Hopper's TMA asks of the host. See cuda/jit/hopper.cuh.
namespace mezzo::cuda {

inline constexpr int64_t kPanelColumns = 64;

inline bool suits_tma(const Tensor& matrix) {
  return matrix.stride(1) == 1 && matrix.stride(0) >= matrix.size(1) &&
         (address_of(matrix) | matrix.stride(0) * size_of(matrix.dtype())) % kWidestAccess == 0;
}

/// `matrix`, or a copy of it that suits.
inline Tensor for_tma(Launcher& gpu, const Tensor& matrix) {
  if (suits_tma(matrix)) return matrix;
  const int64_t stride = round_up(matrix.size(1), kWidestAccess / size_of(matrix.dtype()));
  Tensor aligned = views::corner(empty({matrix.size(0), stride}, matrix.dtype(), matrix.device()),
                                 matrix.shape());
  run(gpu, prim::Map{value_of(matrix), {aligned}});
  return aligned;
}

/// Ends a struct that holds a tensor map.
inline void align_like_tensor_maps(Arguments& arguments) {
  arguments.resize(round_up(std::ssize(arguments), Launcher::kTensorMapAlignment / 8));
}

}  // namespace mezzo::cuda
