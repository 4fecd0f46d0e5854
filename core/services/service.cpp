#include "mezzo/core/services/service.h"

#include <map>
#include <mutex>

#include "mezzo/core/backend.h"

namespace mezzo {
namespace {

struct Services {
  struct Offered {
    ServiceFactory make;
    std::map<int, std::shared_ptr<void>> by_device_index;
  };

  static Services& get() {
    // Never destroyed, like the backends that they belong to.
    static auto& services = *new Services;
    return services;
  }

  std::recursive_mutex mutex;
  std::map<std::pair<std::type_index, DeviceType>, Offered> offered;
};

}  // namespace

void offer_service(std::type_index service, DeviceType type, ServiceFactory make) {
  Services& services = Services::get();
  const std::scoped_lock lock(services.mutex);
  services.offered[{service, type}].make = std::move(make);
}

void* find_service(std::type_index service, Device device) {
  backend(device);  // Loads the library that makes the offers.
  Services& services = Services::get();
  const std::scoped_lock lock(services.mutex);
  const auto found = services.offered.find({service, device.type});
  if (found == services.offered.end()) return nullptr;
  std::shared_ptr<void>& instance = found->second.by_device_index[device.index];
  if (!instance) instance = found->second.make(device);
  return instance.get();
}

}  // namespace mezzo
