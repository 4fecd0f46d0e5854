#pragma once

#include <array>

#include "mezzo/core/device.h"
#include "mezzo/cuda/runtime/check.h"

/// Two switches with which one card tests the code for other machines. They change only what Mezzo
/// believes of it: cuBLAS, cuDNN and NCCL still see the real one.
namespace mezzo::cuda {

/// What the choice of a kernel depends on.
struct GpuModel {
  int architecture, multiprocessors;
  int64_t most_shared_bytes;
};

/// The A100, RTX 3090, L4, H100, B200 and RTX 5090.
inline constexpr std::array<GpuModel, 6> kGpuModels = {{{80, 108, 163 << 10},
                                                        {86, 82, 99 << 10},
                                                        {89, 58, 99 << 10},
                                                        {90, 132, 227 << 10},
                                                        {100, 148, 227 << 10},
                                                        {120, 170, 99 << 10}}};

/// The one that MEZZO_TEST_ARCHITECTURE names, or null.
const GpuModel* model_under_test();
/// Whether a real GPU stands in for that one. It then runs portable code, which its driver
/// finishes.
bool architecture_is_lowered();

/// One for each card, or MEZZO_TEST_DEVICES, which take turns over the cards.
int apparent_devices();
/// CUDA's own index.
int card_of(Device device) noexcept;

/// As the switches leave them.
cudaDeviceProp properties_of(Device device);

}  // namespace mezzo::cuda
