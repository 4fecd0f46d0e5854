#include "mezzo/core/device.h"

#include <atomic>
#include <charconv>
#include <utility>

#include "mezzo/core/current_gpu.h"
#include "mezzo/core/error.h"

namespace mezzo {

namespace {

std::atomic<int> default_gpu_index = 0;
thread_local std::optional<Device> threads_gpu;

}  // namespace

Device current_gpu() { return threads_gpu.value_or(Device{DeviceType::kCUDA, default_gpu_index}); }

void set_current_gpu(Device device) {
  choose_gpu_for_thread(device);
  default_gpu_index = device.index;
}

std::optional<Device> choose_gpu_for_thread(std::optional<Device> device) {
  MEZZO_CHECK_AS(ValueError, device.value_or(kCUDA).is_cuda(),
                 "set_device: expected a GPU, but got ", device.value_or(kCUDA));
  return std::exchange(threads_gpu, device);
}

Device Device::parse(std::string_view text) {
  if (text == "cpu" || text == "cpu:0") return kCPU;
  if (text == "cuda") return current_gpu();
  constexpr std::string_view kPrefix = "cuda:";
  if (text.starts_with(kPrefix)) {
    Device device = kCUDA;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + kPrefix.size(), end, device.index);
    if (parsed.ec == std::errc() && parsed.ptr == end && device.index >= 0) return device;
  }
  fail("unknown device '", text, "': expected cpu, cuda or cuda:N");
}

std::string_view name_of(DeviceType type) { return type == DeviceType::kCPU ? "cpu" : "cuda"; }

std::ostream& operator<<(std::ostream& out, Device device) {
  out << name_of(device.type);
  return device.is_cpu() ? out : out << ':' << device.index;
}

}  // namespace mezzo
