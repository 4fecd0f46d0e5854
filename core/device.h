#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace mezzo {

enum class DeviceType : uint8_t { kCPU, kCUDA };
inline constexpr int kDeviceTypeCount = 2;

struct Device {
  DeviceType type = DeviceType::kCPU;
  int index = 0;

  constexpr Device() = default;
  constexpr Device(DeviceType type, int index = 0) : type(type), index(index) {}
  /// As in `Device(kCUDA, 1)`.
  constexpr Device(Device kind, int index) : type(kind.type), index(index) {}
  template <std::convertible_to<std::string_view> Text>
  Device(const Text& text) : Device(parse(text)) {}

  /// Reads "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view text);

  bool is_cpu() const { return type == DeviceType::kCPU; }
  bool is_cuda() const { return type == DeviceType::kCUDA; }
  friend bool operator==(Device, Device) = default;
};

inline constexpr Device kCPU{DeviceType::kCPU, 0};
inline constexpr Device kCUDA{DeviceType::kCUDA, 0};

std::string_view name_of(DeviceType type);
std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace mezzo
