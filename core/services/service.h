#pragma once

#include <functional>
#include <memory>
#include <typeindex>

#include "mezzo/core/device.h"

/// Narrow interfaces that only some backends offer, so that Backend itself stays small.
namespace mezzo {

using ServiceFactory = std::function<std::shared_ptr<void>(Device)>;
void offer_service(std::type_index service, DeviceType type, ServiceFactory make);
void* find_service(std::type_index service, Device device);

/// The device's one `Service`, made on first use and never destroyed. Null if it offers none.
template <class Service>
Service* service(Device device) {
  return static_cast<Service*>(find_service(typeid(Service), device));
}

/// A backend defines one of these, as a constant, for each service that it offers.
template <class Service>
struct Offer {
  Offer(DeviceType type, std::shared_ptr<Service> (*make)(Device)) {
    offer_service(typeid(Service), type, make);
  }
};

}  // namespace mezzo
