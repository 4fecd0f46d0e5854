#pragma once

#include "mezzo/nn/module.h"
#include "mezzo/parallel/device_links.h"

namespace mezzo::parallel {

/// Lasting copies of a module, each with a device and a thread. Replica 0 is the module itself, and
/// replicas on one device share the memory of their parameters.
class Replicas {
 public:
  /// All the modules have the structure of the first, which is on the first device.
  Replicas(std::vector<std::shared_ptr<nn::Module>> modules, std::vector<Device> devices,
           Waiter waiter);

  size_t size() const { return modules_.size(); }
  Device device(size_t replica) const { return devices_[replica]; }
  /// The same order for every replica.
  const Tensors& parameters(size_t replica) const { return parameters_[replica]; }

  /// Brings parameters, buffers and modes up to date with the module's, and calls `work` on the
  /// threads of the first `count` replicas.
  void forward(size_t count, const std::function<void(size_t replica)>& work);
  ReplicaThreads& threads() { return threads_; }

  /// Takes the gradients of each replica's parameters, any of which may be undefined, and returns
  /// their sums on the module's device.
  Tensors reduce(const std::vector<Tensors>& gradients);

 private:
  void follow_parameters();
  void follow_buffers(size_t count);
  /// Copies of the module's `tensors` for each of `leaders_` but the first.
  std::vector<Flat> broadcast(const Tensors& tensors);
  size_t leader_index(size_t replica) const;

  std::vector<std::shared_ptr<nn::Module>> modules_;
  std::vector<Device> devices_;
  /// The first replica on each device.
  std::vector<size_t> leaders_;
  std::vector<Tensors> parameters_;
  /// The storages and versions of the parameters that the other devices hold.
  std::vector<uint64_t> sent_;
  ReplicaThreads threads_;
  std::optional<DeviceLinks> links_;
};

}  // namespace mezzo::parallel
