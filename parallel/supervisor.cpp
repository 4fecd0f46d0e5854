#include "mezzo/parallel/supervisor.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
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

Job::Job(const Placement& placement, Duration timeout) {
  if (placement.world_size == 1) return;
  const auto inspect = [this] {
    const std::scoped_lock lock(mutex_);
    for (Communicator* library : libraries_) library->check();
  };
  const auto abort = [this](const std::string& reason) {
    const std::scoped_lock lock(mutex_);
    for (Communicator* library : libraries_) library->abort(reason);
  };
  membership_ =
      std::make_unique<Membership>(placement, timeout, Membership::Duties{inspect, abort});
}

void Job::watch(Communicator& library) {
  const std::scoped_lock lock(mutex_);
  libraries_.push_back(&library);
}

void Job::forget(Communicator& library) {
  const std::scoped_lock lock(mutex_);
  std::erase(libraries_, &library);
}

/// A skipped step launches its collectives unseen, so they are announced before each replay.
class Supervisor::Watch : public HostState {
 public:
  explicit Watch(std::shared_ptr<Supervisor> owner) : owner_(std::move(owner)) {}

  void add(const std::vector<Message>& calls) {
    calls_.insert(calls_.end(), calls.begin(), calls.end());
  }
  void before_replay() override { owner_->membership().announce(calls_); }
  void after_replay() override { owner_->library_->expect_completion(); }

 private:
  std::shared_ptr<Supervisor> owner_;
  std::vector<Message> calls_;
};

Supervisor::Supervisor(std::shared_ptr<Job> job, protocol::Channel channel, std::vector<int> ranks,
                       int own, Device device)
    : job_(std::move(job)),
      channel_(std::move(channel)),
      ranks_(std::move(ranks)),
      own_(own),
      device_(device) {
  channel_.confirms = device.is_cpu();
  const CollectiveLibrary& library = collective_library(device);
  Meeting meeting{own, static_cast<int>(ranks_.size()), Placement().address,
                  channel_.timeout + protocol::kGrace};
  if (ranks_.size() == 1) {
    std::map<std::string, std::string> values;
    meeting.set = [&](const std::string& key, const std::string& value) { values[key] = value; };
    meeting.get = [&](const std::string& key) { return values.at(key); };
    library_ = library.connect(meeting, device);
    return;
  }
  const std::string place = " in the group " + channel_.name;
  meeting.address = membership().address();
  meeting.set = [&](const std::string& key, const std::string& value) {
    membership().set(key + place, value);
  };
  meeting.get = [&](const std::string& key) { return membership().get(key + place); };
  meeting.check = [this] { membership().check(); };
  try {
    library_ = library.connect(meeting, device);
  } catch (const std::exception& error) {
    membership().suspect(error.what());
  }
  job_->watch(*library_);
}

Supervisor::~Supervisor() { stop_watching(); }

void Supervisor::meet_on_host(const std::string& purpose) {
  if (is_alone()) return;
  const protocol::Channel channel{channel_.name + " on the host", channel_.timeout, true};
  const prim::Collective meeting{.kind = prim::Collective::Kind::kAllReduce,
                                 .output = empty({0}, kInt32, kCPU),
                                 .purpose = purpose};
  membership().announce(protocol::calls_of(meeting, channel, ranks_, own_));
}

void Supervisor::dispatch(prim::Collective collective) {
  const bool runs_ahead = !is_alone() && !device_.is_cpu();
  Recorder* recorder = Recorder::current();
  if (runs_ahead) {
    const std::vector<Message> calls = protocol::calls_of(collective, channel_, ranks_, own_);
    membership().announce(calls);
    if (Watch* watch = recorder ? recorder->watch<Watch>(this, shared_from_this()) : nullptr)
      watch->add(calls);
  }
  collective.communicator = shared_from_this();
  mezzo::dispatch(prim::Communicate{std::move(collective)});
  if (!runs_ahead) return;
  const auto expect = [self = shared_from_this()] { self->library_->expect_completion(); };
  recorder != nullptr ? recorder->after_queued(expect) : expect();
}

void Supervisor::run(const prim::Collective& collective) {
  if (is_alone()) return library_->run(collective);
  if (device_.is_cpu())
    membership().announce(protocol::calls_of(collective, channel_, ranks_, own_));
  try {
    library_->run(collective);
  } catch (const std::exception& error) {
    membership().suspect(error.what());
  }
}

}  // namespace mezzo::parallel
