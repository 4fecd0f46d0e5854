#include <nccl.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <map>
#include <set>
#include <thread>

#include "mezzo/core/services/communicator.h"
#include "mezzo/core/services/library_version.h"
#include "mezzo/cuda/runtime/gpu.h"
#include "mezzo/cuda/runtime/linked_library.h"

namespace mezzo::cuda {
namespace {

using Kind = prim::Collective::Kind;
using Clock = std::chrono::steady_clock;

/// NCCL has no int16, and FP8 only on some GPUs. Those travel as bytes, and are never reduced.
DType carrier_of(DType dtype) {
  return dtype == kBool || dtype == kInt16 || is_float8(dtype) ? kUInt8 : dtype;
}

ncclDataType_t type_of(DType dtype) {
  static const std::map<DType, ncclDataType_t> kTypes = {
      {kUInt8, ncclUint8},     {kInt8, ncclInt8},       {kInt32, ncclInt32},
      {kInt64, ncclInt64},     {kFloat16, ncclFloat16}, {kBFloat16, ncclBfloat16},
      {kFloat32, ncclFloat32}, {kFloat64, ncclFloat64}};
  return kTypes.at(carrier_of(dtype));
}

size_t count_of(const Tensor& x) {
  return x.numel() * size_of(x.dtype()) / size_of(carrier_of(x.dtype()));
}

ncclRedOp_t op_of(prim::Collective::Op op) {
  constexpr std::array kOps = {ncclSum, ncclAvg, ncclProd, ncclMin, ncclMax};
  return kOps[static_cast<size_t>(op)];
}

void check_status(ncclResult_t status) {
  MEZZO_CHECK(status == ncclSuccess || status == ncclInProgress,
              "NCCL: ", ncclGetErrorString(status), ' ', ncclGetLastError(nullptr));
}

void set_default(const char* name, const std::string& value) { setenv(name, value.c_str(), 0); }

bool ranks_share_a_gpu(const Gpu& gpu, const Meeting& meeting) {
  const cudaUUID_t& own = gpu.properties().uuid;
  meeting.set(concat("the GPU of rank ", meeting.rank), {own.bytes, sizeof(own.bytes)});
  std::set<std::string> gpus;
  for (int rank = 0; rank < meeting.size; ++rank)
    gpus.insert(meeting.get(concat("the GPU of rank ", rank)));
  return std::ssize(gpus) < meeting.size;
}

/// NCCL takes its settings from the environment, where the user's own come first.
void configure(const Gpu& gpu, const Meeting& meeting) {
  set_default("NCCL_RAS_ENABLE", "0");
  if (meeting.address.starts_with("127.")) set_default("NCCL_SOCKET_IFNAME", "lo");
  if (!ranks_share_a_gpu(gpu, meeting)) return;
  // NCCL accepts this only from ranks that seem to be on different machines.
  set_default("NCCL_HOSTID", concat("mezzo-", meeting.address, '-', getpid()));
  set_default("NCCL_IB_DISABLE", "1");
  if (meeting.rank == 0) warn("ranks share a GPU, which serves for tests but is slow");
}

ncclUniqueId agree_on_id(const Meeting& meeting) {
  constexpr const char* kKey = "the NCCL id of rank 0";
  ncclUniqueId id{};
  if (meeting.rank == 0) {
    check_status(ncclGetUniqueId(&id));
    meeting.set(kKey, {id.internal, sizeof(id.internal)});
  }
  meeting.get(kKey).copy(id.internal, sizeof(id.internal));
  return id;
}

/// Tells how far streams have got, from flags that they set in host memory. Events would not do: a
/// copy to the host that waits behind a stuck collective holds a lock that asking about them needs.
class Milestones {
 public:
  /// The flags are never freed, as that would wait for the device.
  Milestones() {
    check(cudaHostAlloc(reinterpret_cast<void**>(&flags_), kCount, cudaHostAllocMapped),
          "watch collectives");
  }

  void add(cudaStream_t stream) {
    uint8_t* flag = nullptr;
    {
      const std::scoped_lock lock(mutex_);
      if (added_ - passed_ == kCount) return;
      if (added_ == passed_) last_progress_ = Clock::now();
      flag = &flags_[added_++ % kCount];
      *flag = 0;
    }
    check(cudaMemsetAsync(flag, 1, 1, stream), "watch a collective");
  }

  /// Zero if all have been passed.
  Clock::duration time_without_progress() {
    const std::scoped_lock lock(mutex_);
    for (; passed_ < added_ && std::atomic_ref(flags_[passed_ % kCount]) != 0; ++passed_)
      last_progress_ = Clock::now();
    return passed_ == added_ ? Clock::duration() : Clock::now() - last_progress_;
  }

 private:
  static constexpr size_t kCount = 1 << 16;

  uint8_t* flags_ = nullptr;
  std::mutex mutex_;
  size_t added_ = 0, passed_ = 0;
  Clock::time_point last_progress_;
};

/// The communicator does not block, as only such a one can be aborted safely.
class Nccl : public Communicator {
 public:
  Nccl(Gpu& gpu, std::chrono::milliseconds timeout) : gpu_(gpu), timeout_(timeout) {}
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() override {
    if (communicator_ != nullptr) released_ = release();
    if (released_.valid()) released_.wait_for(std::chrono::seconds(2));
  }

  void connect(const Meeting& meeting) {
    configure(gpu_, meeting);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check_status(ncclCommInitRankConfig(&communicator_, meeting.size, agree_on_id(meeting),
                                        meeting.rank, &config));
    wait_until_ready(meeting.check);
  }

  void run(const prim::Collective& collective) override {
    if (collective.kind != Kind::kExchange && collective.output.numel() == 0) return;
    {
      const std::scoped_lock lock(mutex_);
      MEZZO_CHECK(communicator_ != nullptr, *why_aborted_);
      check_status(queue(collective));
    }
    wait_until_ready([] {});
  }

  void expect_completion() override {
    const DeviceScope scope(gpu_.device());
    milestones_.add(gpu_.stream().get());
  }

  void check() override {
    state();
    MEZZO_CHECK(milestones_.time_without_progress() < timeout_, "a collective on ", gpu_.device(),
                " did not finish in time");
  }

  void abort(const std::string& reason) override {
    const std::scoped_lock lock(mutex_);
    if (communicator_ == nullptr) return;
    // The kernels will end with wrong results, which nothing must read or save. The text is never
    // freed, as the fault may be raised at any time.
    why_aborted_ = new std::string(reason);
    Fault& fault = *gpu_.fault_log().fault;
    fault.text = why_aborted_->c_str();
    std::atomic_ref(fault.kind).store(Fault::kFailedAssert);
    released_ = release();
  }

 private:
  ncclResult_t queue_exchange(const prim::Collective& exchange) const {
    ncclResult_t status = ncclGroupStart();
    const auto add = [&](const auto& parcels, auto transfer) {
      for (const auto& [data, peer, tag] : parcels) {
        if (status != ncclSuccess || data.numel() == 0) continue;
        status = transfer(data.data(), data.numel() * size_of(data.dtype()), ncclUint8, peer,
                          communicator_, gpu_.stream().get());
      }
    };
    add(exchange.sent, ncclSend);
    add(exchange.received, ncclRecv);
    const ncclResult_t launched = ncclGroupEnd();
    return status != ncclSuccess ? status : launched;
  }

  ncclResult_t queue(const prim::Collective& collective) const {
    if (collective.kind == Kind::kExchange) return queue_exchange(collective);
    const Tensor &input = collective.input, &output = collective.output;
    const ncclDataType_t type = type_of(output.dtype());
    const ncclRedOp_t op = op_of(collective.op);
    cudaStream_t stream = gpu_.stream().get();
    void* out = output.data();
    switch (collective.kind) {
      case Kind::kAllReduce:
        return ncclAllReduce(out, out, count_of(output), type, op, communicator_, stream);
      case Kind::kBroadcast:
        return ncclBroadcast(out, out, count_of(output), type, collective.root, communicator_,
                             stream);
      case Kind::kAllGather:
        return ncclAllGather(input.data(), out, count_of(input), type, communicator_, stream);
      default:
        return ncclReduceScatter(input.data(), out, count_of(output), type, op, communicator_,
                                 stream);
    }
  }

  ncclResult_t state() {
    const std::scoped_lock lock(mutex_);
    MEZZO_CHECK(communicator_ != nullptr, *why_aborted_);
    ncclResult_t status = ncclSuccess;
    check_status(ncclCommGetAsyncError(communicator_, &status));
    check_status(status);
    return status;
  }

  /// Until then NCCL has not queued its kernels, so nothing else may touch the stream.
  void wait_until_ready(const std::function<void()>& check_job) {
    const auto start = Clock::now();
    while (state() == ncclInProgress) {
      const auto waited = Clock::now() - start;
      MEZZO_CHECK(waited < timeout_, "NCCL could not connect to the other ranks in time");
      check_job();
      // Queueing takes microseconds; connecting may take seconds.
      if (waited > std::chrono::milliseconds(2)) std::this_thread::sleep_for(waited / 100);
      std::this_thread::yield();
    }
  }

  /// On a thread of its own: this stops the kernels at once, but then waits for every graph that
  /// holds one to be destroyed.
  std::future<void> release() {
    std::packaged_task<void()> task(
        [owned = std::exchange(communicator_, nullptr), device = gpu_.device()] {
          const DeviceScope scope(device);
          ncclCommAbort(owned);
        });
    std::future<void> done = task.get_future();
    std::thread(std::move(task)).detach();
    return done;
  }

  Gpu& gpu_;
  std::chrono::milliseconds timeout_;
  std::mutex mutex_;
  ncclComm_t communicator_ = nullptr;
  const std::string* why_aborted_ = nullptr;
  std::future<void> released_;
  Milestones milestones_;
};

std::shared_ptr<Communicator> connect(const Meeting& meeting, Device device) {
  const DeviceScope scope(device);
  auto made = std::make_shared<Nccl>(gpu_of(device), meeting.timeout);
  made->connect(meeting);
  return made;
}

}  // namespace
}  // namespace mezzo::cuda

extern "C" const mezzo::CollectiveLibrary mezzo_collectives{mezzo::cuda::connect};

extern "C" void mezzo_library_versions(std::vector<mezzo::LibraryVersion>& libraries) {
  using namespace mezzo::cuda;
  int loaded = 0;
  ncclGetVersion(&loaded);
  libraries.push_back({"NCCL", dotted_version(NCCL_VERSION_CODE), dotted_version(loaded),
                       library_path(&ncclGetVersion)});
}
