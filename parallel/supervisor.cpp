#include "mezzo/parallel/supervisor.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/plugin.h"
#include "mezzo/core/recorder.h"
#include "mezzo/parallel/protocol.h"

namespace mezzo::parallel {

namespace {

void* find_library(DeviceType type) {
  return find_in_plugin(type == DeviceType::kCPU ? "libmezzo_gloo.so" : "libmezzo_nccl.so",
                        "mezzo_collectives");
}

}  // namespace

bool has_collective_library(DeviceType type) {
  try {
    return find_library(type) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

const CollectiveLibrary& collective_library(Device device) {
  backend(device);  // Raises if the device cannot be used.
  void* found = find_library(device.type);
  MEZZO_CHECK(found != nullptr, "this build of Mezzo has no ",
              device.is_cpu() ? "gloo backend; install libgloo-dev" : "nccl backend; install NCCL",
              ", and build it again");
  return *static_cast<const CollectiveLibrary*>(found);
}

/// A skipped step launches its collectives unseen, so they are announced before each replay.
class Supervisor::Watch : public HostState {
 public:
  explicit Watch(std::shared_ptr<Supervisor> owner) : owner_(std::move(owner)) {}

  void add(Message call) { calls_.push_back(std::move(call)); }
  void before_replay() override { owner_->membership_->announce(calls_); }
  void after_replay() override { owner_->library_->expect_completion(); }

 private:
  std::shared_ptr<Supervisor> owner_;
  std::vector<Message> calls_;
};

Supervisor::Supervisor(const Placement& placement, Device device, Duration timeout)
    : device_(device) {
  const CollectiveLibrary& library = collective_library(device);
  Meeting meeting{placement.rank, placement.world_size, Placement().address,
                  timeout + protocol::kGrace};
  if (placement.world_size == 1) {
    std::map<std::string, std::string> values;
    meeting.set = [&](const std::string& key, const std::string& value) { values[key] = value; };
    meeting.get = [&](const std::string& key) { return values.at(key); };
    library_ = library.connect(meeting, device);
    return;
  }
  membership_ = std::make_unique<Membership>(
      placement, timeout, /*confirms=*/device.is_cpu(),
      Membership::Duties{[this] { check(); }, [this](const std::string& why) { abort(why); }});
  meeting.address = membership_->address();
  meeting.set = std::bind_front(&Membership::set, membership_.get());
  meeting.get = std::bind_front(&Membership::get, membership_.get());
  meeting.check = [this] { membership_->check(); };
  try {
    auto connected = library.connect(meeting, device);
    const std::scoped_lock lock(mutex_);
    library_ = std::move(connected);
  } catch (const std::exception& error) {
    membership_->suspect(error.what());
  }
}

void Supervisor::dispatch(prim::Collective collective) {
  const bool runs_ahead = membership_ && !device_.is_cpu();
  Recorder* recorder = Recorder::current();
  if (runs_ahead) {
    Message call = protocol::call_of(collective);
    membership_->announce({call});
    if (Watch* watch = recorder ? recorder->watch<Watch>(this, shared_from_this()) : nullptr)
      watch->add(std::move(call));
  }
  collective.communicator = shared_from_this();
  mezzo::dispatch(prim::Communicate{std::move(collective)});
  if (!runs_ahead) return;
  const auto expect = [self = shared_from_this()] { self->library_->expect_completion(); };
  recorder != nullptr ? recorder->after_queued(expect) : expect();
}

void Supervisor::run(const prim::Collective& collective) {
  if (!membership_) return library_->run(collective);
  if (device_.is_cpu()) membership_->announce({protocol::call_of(collective)});
  try {
    library_->run(collective);
  } catch (const std::exception& error) {
    membership_->suspect(error.what());
  }
}

void Supervisor::check() {
  const std::scoped_lock lock(mutex_);
  if (library_) library_->check();
}

void Supervisor::abort(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (library_) library_->abort(reason);
}

}  // namespace mezzo::parallel
