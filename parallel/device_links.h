#pragma once

#include "mezzo/core/services/communicator.h"
#include "mezzo/parallel/flat.h"
#include "mezzo/parallel/replica_threads.h"

namespace mezzo::parallel {

/// Carries tensors between the distinct devices of one process: by NCCL if each is a card of its
/// own, and otherwise by plain copies. Arguments have an entry for each device, and the first is
/// the root.
class DeviceLinks {
 public:
  /// `replicas` names, for each device, the one of `threads` that speaks for it.
  DeviceLinks(const std::vector<Device>& devices, std::vector<size_t> replicas,
              ReplicaThreads& threads);
  DeviceLinks(const DeviceLinks&) = delete;
  DeviceLinks& operator=(const DeviceLinks&) = delete;
  ~DeviceLinks();

  void broadcast(const std::vector<Flat>& flats);
  /// Leaves the sum in the root's.
  void reduce(const std::vector<Flat>& flats);

 private:
  void on_each_device(const std::function<void(size_t device)>& work);
  void communicate(const std::vector<Flat>& flats, prim::Collective::Kind kind);

  std::vector<Device> devices_;
  std::vector<size_t> replicas_;
  ReplicaThreads& threads_;
  std::vector<std::shared_ptr<Communicator>> communicators_;
};

}  // namespace mezzo::parallel
