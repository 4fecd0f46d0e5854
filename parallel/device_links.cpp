#include "mezzo/parallel/device_links.h"

#include <set>

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/gpu_properties.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives.h"
#include "mezzo/core/recorder.h"
#include "mezzo/parallel/supervisor.h"

namespace mezzo::parallel {
namespace {

constexpr Duration kTimeout = std::chrono::minutes(2);

/// Where the threads of one process meet.
class Noticeboard {
 public:
  void set(const std::string& key, const std::string& value) {
    const std::scoped_lock lock(mutex_);
    values_[key] = value;
    changed_.notify_all();
  }
  std::string get(const std::string& key) {
    std::unique_lock lock(mutex_);
    MEZZO_CHECK(changed_.wait_for(lock, kTimeout, [&] { return values_.contains(key); }),
                "DataParallel: waited in vain for ", key);
    return values_[key];
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

bool suits_nccl(const std::vector<Device>& devices) {
  if (devices.size() == 1 || !std::ranges::all_of(devices, &Device::is_cuda)) return false;
  std::set<std::string> cards;
  for (const Device device : devices) cards.insert(gpu_properties(device).uuid);
  return cards.size() == devices.size() && has_collective_library(DeviceType::kCUDA);
}

}  // namespace

DeviceLinks::DeviceLinks(const std::vector<Device>& devices, std::vector<size_t> replicas,
                         ReplicaThreads& threads)
    : devices_(devices), replicas_(std::move(replicas)), threads_(threads) {
  if (!suits_nccl(devices)) return;
  const CollectiveLibrary& library = collective_library(devices[0]);
  Noticeboard board;
  communicators_.resize(devices.size());
  on_each_device([&](size_t rank) {
    communicators_[rank] = library.connect(
        {static_cast<int>(rank), static_cast<int>(devices.size()), Placement().address, kTimeout,
         std::bind_front(&Noticeboard::set, &board), std::bind_front(&Noticeboard::get, &board)},
        devices[rank]);
  });
}

DeviceLinks::~DeviceLinks() {
  // Releasing a communicator aborts what it still has queued, such as the last sum of gradients.
  for (size_t rank = 0; rank < communicators_.size(); ++rank) backend(devices_[rank]).drain();
}

void DeviceLinks::on_each_device(const std::function<void(size_t)>& work) {
  // The devices wait for each other, so they cannot take turns, as they would for a recorder.
  forbid_skipping("uses several GPUs");
  run_queued_work();
  const Recorder::Scope unrecorded(nullptr);
  threads_.run(replicas_.back() + 1, [&](size_t replica) {
    const auto found = std::ranges::find(replicas_, replica);
    if (found != replicas_.end()) work(found - replicas_.begin());
  });
}

void DeviceLinks::communicate(const std::vector<Flat>& flats, prim::Collective::Kind kind) {
  for (size_t i = 0; i < flats[0].vectors.size(); ++i) {
    on_each_device([&](size_t rank) {
      dispatch(prim::Communicate{
          {.kind = kind, .output = flats[rank].vectors[i], .communicator = communicators_[rank]}});
    });
  }
}

void DeviceLinks::broadcast(const std::vector<Flat>& flats) {
  if (!communicators_.empty()) return communicate(flats, prim::Collective::Kind::kBroadcast);
  for (const Flat& flat : std::span(flats).subspan(1)) {
    for (size_t i = 0; i < flat.vectors.size(); ++i) copy(flat.vectors[i], flats[0].vectors[i]);
  }
}

void DeviceLinks::reduce(const std::vector<Flat>& flats) {
  if (!communicators_.empty()) return communicate(flats, prim::Collective::Kind::kAllReduce);
  for (const Flat& flat : std::span(flats).subspan(1)) {
    for (size_t i = 0; i < flat.vectors.size(); ++i) {
      const Tensor& total = flats[0].vectors[i];
      store(total, formula([](Expr a, Expr b) { return a + b; }, total,
                           on_device(flat.vectors[i], total.device())));
    }
  }
}

}  // namespace mezzo::parallel
