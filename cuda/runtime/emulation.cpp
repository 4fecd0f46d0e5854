#include "mezzo/cuda/runtime/emulation.h"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace mezzo::cuda {
namespace {

/// Zero if the variable is unset.
int value_of_switch(const char* name) {
  const char* set = std::getenv(name);
  const std::string text = set != nullptr ? set : "";
  const auto value = static_cast<int>(std::strtol(text.c_str(), nullptr, 10));
  MEZZO_CHECK(text.empty() || (value > 0 && std::to_string(value) == text), name,
              " must be a positive whole number, but is '", text, "'");
  return value;
}

int count_cards() {
  static const int count = [] {
    int found = 0;
    return cudaGetDeviceCount(&found) == cudaSuccess ? found : 0;
  }();
  return count;
}

cudaDeviceProp real_properties(int card) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, card), "describe the device");
  return properties;
}

int architecture_of(const cudaDeviceProp& card) { return card.major * 10 + card.minor; }

}  // namespace

const GpuModel* model_under_test() {
  static const int wanted = value_of_switch("MEZZO_TEST_ARCHITECTURE");
  if (wanted == 0) return nullptr;
  const auto* found = std::ranges::find(kGpuModels, wanted, &GpuModel::architecture);
  MEZZO_CHECK(found != kGpuModels.end(),
              "MEZZO_TEST_ARCHITECTURE must be 80, 86, 89, 90, 100 or 120, but is ", wanted);
  return found;
}

bool architecture_is_lowered() {
  static const bool is_lowered =
      model_under_test() != nullptr && count_cards() > 0 &&
      model_under_test()->architecture < architecture_of(real_properties(0));
  return is_lowered;
}

int apparent_devices() {
  int cards = 0;
  check(cudaGetDeviceCount(&cards), "list the GPUs");
  const int wanted = value_of_switch("MEZZO_TEST_DEVICES");
  return wanted > 0 && cards > 0 ? wanted : cards;
}

int card_of(Device device) noexcept { return device.index % std::max(count_cards(), 1); }

cudaDeviceProp properties_of(Device device) {
  cudaDeviceProp properties = real_properties(card_of(device));
  const GpuModel* model = model_under_test();
  if (model == nullptr || model->architecture == architecture_of(properties)) return properties;
  MEZZO_CHECK(model->architecture < architecture_of(properties), "MEZZO_TEST_ARCHITECTURE is ",
              model->architecture, ", which is later than ", properties.name);
  // Timings are kept by this name, so those of the real card stay as they are.
  const std::string name = concat(properties.name, " as sm_", model->architecture);
  properties.name[name.copy(properties.name, sizeof(properties.name) - 1)] = '\0';
  properties.major = model->architecture / 10;
  properties.minor = model->architecture % 10;
  properties.multiProcessorCount = std::min(properties.multiProcessorCount, model->multiprocessors);
  properties.sharedMemPerBlockOptin =
      std::min<size_t>(properties.sharedMemPerBlockOptin, model->most_shared_bytes);
  return properties;
}

}  // namespace mezzo::cuda
