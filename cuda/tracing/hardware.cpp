#include "mezzo/cuda/tracing/hardware.h"

#include <algorithm>
#include <array>

#include "mezzo/cuda/runtime/emulation.h"

namespace mezzo::cuda {
namespace {

/// Floating-point operations of one multiprocessor in one cycle. Tensor cores are dense.
struct Rates {
  double float32, float64, half;
};

Rates rates_of(const cudaDeviceProp& device) {
  const bool is_for_data_centres = device.minor == 0;
  if (device.major == 8 && is_for_data_centres) return {128, 128, 2048};
  if (device.major == 9) return {256, 256, 4096};
  if (device.major == 10) return {256, 128, 8192};
  // A GeForce card runs at half speed when it sums in float32.
  return {256, 4, std::string_view(device.name).find("GeForce") == std::string::npos ? 1024. : 512};
}

double hertz(cudaDeviceAttr clock, int device) {
  int kilohertz = 0;
  check(cudaDeviceGetAttribute(&kilohertz, clock, device), "read a clock rate");
  return kilohertz * 1e3;
}

}  // namespace

DeviceLimits nominal_limits(int index) {
  const int device = card_of({DeviceType::kCUDA, index});
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the device");
  const double cycles = properties.multiProcessorCount * hertz(cudaDevAttrClockRate, device);
  const Rates rates = rates_of(properties);
  return {.name = properties.name,
          .bytes = 2 * hertz(cudaDevAttrMemoryClockRate, device) * properties.memoryBusWidth / 8,
          .float32 = rates.float32 * cycles,
          .float64 = rates.float64 * cycles,
          .tf32 = rates.half / 2 * cycles,
          .half = rates.half * cycles};
}

bool uses_tensor_cores(std::string_view kernel) {
  const auto mentions = [&](std::string_view part) {
    return kernel.find(part) != std::string::npos;
  };
  // cuDNN calls its whole family of kernels "xmma", helpers and those on the other cores included.
  constexpr std::array kAgainst = {"ffma", "simt", "workspace", "reduce"};
  constexpr std::array kFor = {"nvjet", "xmma", "tensorop", "wmma",
                               "gmma",  "hmma", "16816",    "1688"};
  // Mezzo's own kernels that multiply on them.
  constexpr std::array kOwn = {"short_attention",
                               "flash_attention",
                               "first_rows_gemm",
                               "narrow_cells",
                               "wide_cells",
                               "direct_convolution",
                               "direct_weight_gradient",
                               "implicit_gemm<",
                               "halo_weight_gradient",
                               "mapped_gemm",
                               "logit_sweep",
                               "tall_gemms",
                               "scaled_gemm"};
  return std::ranges::any_of(kOwn, mentions) ||
         (std::ranges::none_of(kAgainst, mentions) && std::ranges::any_of(kFor, mentions));
}

}  // namespace mezzo::cuda
