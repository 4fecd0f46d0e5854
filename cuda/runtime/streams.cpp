#include "mezzo/cuda/runtime/streams.h"

#include "mezzo/core/origin.h"
#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/recorder.h"

namespace mezzo::cuda {

FaultBox::FaultBox(Device device) : device_(device) {
  const DeviceScope scope(device);
  check(cudaHostAlloc(reinterpret_cast<void**>(&log_.fault), sizeof(Fault), cudaHostAllocMapped),
        "start the device");
  *log_.fault = {};
  check(cudaMalloc(reinterpret_cast<void**>(&log_.taken), sizeof(int)), "start the device");
  check(cudaMemset(log_.taken, 0, sizeof(int)), "start the device");
  check(cudaDeviceSynchronize(), "start the device");
}

void FaultBox::follow(const FaultBox& source) const {
  const std::scoped_lock lock(following_);
  sources_.insert(&source);
}

void FaultBox::raise_if_any() const {
  raise_own();
  const std::scoped_lock lock(following_);
  for (const FaultBox* source : sources_) source->raise_own();
}

void FaultBox::raise_own() const {
  if (log_.fault->kind == Fault::kNone) return;
  // Of several threads that wait for the device, only one may take the record.
  const std::scoped_lock lock(taking_);
  if (log_.fault->kind == Fault::kNone) return;
  const DeviceScope scope(device_);
  // Queued kernels may meet the same bad input, which should not be reported twice.
  check(cudaDeviceSynchronize(), "finish its work");
  const Fault fault = std::exchange(*log_.fault, {});
  check(cudaMemset(log_.taken, 0, sizeof(int)), "clear an error");
  check(cudaDeviceSynchronize(), "clear an error");
  if (fault.kind == Fault::kFailedAssert) fail(fault.text);
  fail<IndexError>(prim::index_error_message(fault.text, fault.index, fault.size));
}

CudaStream::CudaStream(Device device, const FaultBox& faults, Priority priority)
    : device_(device), faults_(faults) {
  const DeviceScope scope(device);
  stream_ = decltype(stream_)::make(cudaStreamCreateWithPriority, cudaStreamNonBlocking,
                                    static_cast<int>(priority));
}

OwnedEvent CudaStream::mark() const {
  const DeviceScope scope(device_);
  auto event = OwnedEvent::make(cudaEventCreateWithFlags, cudaEventDisableTiming);
  check(cudaEventRecord(event.get(), get()), "mark a stream");
  return event;
}

void CudaStream::wait_for(const OwnedEvent& mark) const {
  const DeviceScope scope(device_);
  check(cudaStreamWaitEvent(get(), mark.get()), "order two streams");
}

void CudaStream::synchronize() {
  forbid_skipping("waits for a stream");
  run_queued_work();
  const ActivityScope activity(Activity::kWaiting, "Stream.synchronize");
  const DeviceScope scope(device_);
  check(cudaStreamSynchronize(get()), "finish its work");
  faults_.raise_if_any();
}

void CudaStream::wait(const Event& event) {
  forbid_skipping("waits for an event");
  cudaEvent_t recorded = static_cast<const CudaEvent&>(event).get();
  const DeviceScope scope(device_);
  if (recorded != nullptr) check(cudaStreamWaitEvent(get(), recorded), "wait for an event");
}

void CudaEvent::record(Stream& stream) {
  forbid_skipping("records an event");
  run_queued_work();
  const DeviceScope scope(stream.device());
  const bool has_moved = !event_ || stream_->device() != stream.device();
  stream_ = &static_cast<CudaStream&>(stream);
  if (has_moved) event_ = OwnedEvent::make(cudaEventCreateWithFlags, cudaEventDefault);
  check(cudaEventRecord(get(), stream_->get()), "record an event");
}

bool CudaEvent::has_happened() const {
  if (!event_) return true;
  const DeviceScope scope(stream_->device());
  return cudaEventQuery(get()) == cudaSuccess;
}

void CudaEvent::synchronize() {
  const ActivityScope activity(Activity::kWaiting, "Event.synchronize");
  if (!event_) return;
  const DeviceScope scope(stream_->device());
  check(cudaEventSynchronize(get()), "finish its work");
  stream_->faults().raise_if_any();
}

double CudaEvent::milliseconds_until(const Event& end) const {
  const auto& later = static_cast<const CudaEvent&>(end);
  MEZZO_CHECK(event_ && later.event_ && has_happened() && later.has_happened(),
              "elapsed_time: both events must have been recorded and have happened");
  const DeviceScope scope(stream_->device());
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, get(), later.get()), "time two events");
  return milliseconds;
}

}  // namespace mezzo::cuda
