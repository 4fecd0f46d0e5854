#include "mezzo/profiler/session.h"

#include <pthread.h>

#include <limits>
#include <utility>

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/recorder.h"
#include "mezzo/profiler/devices.h"

namespace mezzo::profiler {
namespace {

constexpr size_t kMostSpans = 400'000;
constexpr const char* kBusy = "profile: another profile or emit_nvtx is running; stop it first";

/// The numbers of this thread's open spans, outermost first.
thread_local std::vector<uint64_t> open_spans;
thread_local bool is_own_work = false;

int thread_number() {
  static std::atomic<int> count = 0;
  thread_local const int number = count++;
  return number;
}

Tracer* started_tracer() {
  try {
    gpu_tracer().start();
    return &gpu_tracer();
  } catch (const Error& error) {
    warn(concat("profile: there will be no GPU times: ", error.what()));
    return nullptr;
  }
}

}  // namespace

void begin_listening(Listener& listener) {
  // A data loader's workers must not fill copies of the profile.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { Listener::current() = nullptr; });
  Listener* none = nullptr;
  MEZZO_CHECK(Listener::current().compare_exchange_strong(none, &listener), kBusy);
}

Session& Session::get() {
  static auto& session = *new Session;
  return session;
}

void Session::start(const Options& options) {
  MEZZO_CHECK(Listener::current() == nullptr && state_ == State::kIdle, kBusy);
  Tracer* tracer = options.time_kernels && cuda_is_available() ? started_tracer() : nullptr;
  const std::scoped_lock lock(mutex_);
  begin_listening(*this);
  state_ = State::kListening;
  options_ = options;
  tracer_ = tracer;
  needs_first_launch_ = tracer != nullptr;
  steps_ = 0;
}

uint64_t Session::open(const SharedOrigin& origin) {
  if (is_own_work) return 0;
  const int64_t now = now_ns();
  const std::scoped_lock lock(mutex_);
  if (spans_.all.size() == kMostSpans) end();
  if (state_ != State::kListening) return 0;
  std::erase_if(open_spans, [&](uint64_t number) {
    return !spans_.contains(number) || spans_[number].end_ns != 0;
  });
  const uint64_t number = spans_.next_number(), parent = open_spans.empty() ? 0 : open_spans.back();
  spans_.all.push_back({origin, thread_number(), parent, now, now});
  open_spans.push_back(number);
  if (origin->activity == Activity::kPreparing) tag_launches(number);
  return number;
}

void Session::describe(Primitive& primitive, Device device) {
  Work work = work_of(primitive, device);
  if (device.is_cuda() && needs_first_launch_.exchange(false)) make_first_launch(device);

  const std::scoped_lock lock(mutex_);
  if (!is_in_span()) return;
  if (std::ranges::find(devices_, device) == devices_.end()) devices_.push_back(device);
  if (device.is_cuda()) tag_launches(open_spans.back());
  Span& span = spans_[open_spans.back()];
  span.work = std::move(work);
  span.start_ns = now_ns();
}

bool Session::follows_graph(std::span<const int64_t> node_ends) {
  const std::scoped_lock lock(mutex_);
  if (is_in_span()) {
    spans_[open_spans.back()].node_ends.assign(node_ends.begin(), node_ends.end());
    tag_launches(open_spans.back());
  }
  return true;
}

bool Session::is_in_span() const {
  return state_ == State::kListening && !open_spans.empty() && spans_.contains(open_spans.back());
}

void Session::make_first_launch(Device device) {
  constexpr uint64_t kTagOfNoSpan = std::numeric_limits<uint64_t>::max();
  const Recorder::Scope unrecorded(nullptr);
  gpu_tracer().push_tag(kTagOfNoSpan);
  is_own_work = true;
  filled({1}, 0, kFloat32, device);
  is_own_work = false;
  gpu_tracer().pop_tag();
}

void Session::tag_launches(uint64_t number) {
  if (tracer_ == nullptr) return;
  tracer_->push_tag(number);
  spans_[number].is_tag = true;
}

void Session::close(uint64_t number) {
  const int64_t now = now_ns();
  const std::scoped_lock lock(mutex_);
  if (state_ != State::kListening || !spans_.contains(number)) return;
  Span& span = spans_[number];
  span.end_ns = now;
  if (span.is_tag) tracer_->pop_tag();
  if (ends_step(span.origin->activity) && !is_inside_step(span)) count_step();
}

bool Session::is_inside_step(const Span& span) {
  if (!spans_.contains(span.parent)) return false;
  const Span& outer = spans_[span.parent];
  return ends_step(outer.origin->activity) || is_inside_step(outer);
}

void Session::count_step() {
  ++steps_;
  if (steps_ == options_.skipped_steps) first_wanted_ = spans_.next_number();
  if (steps_ == options_.skipped_steps + 1) {
    for (; spans_.first_number < first_wanted_; ++spans_.first_number) spans_.all.pop_front();
  }
  if (options_.most_steps > 0 && steps_ == options_.skipped_steps + options_.most_steps) end();
}

void Session::end() {
  if (state_ != State::kListening) return;
  state_ = State::kEnded;
  Listener::current() = nullptr;
  const int64_t now = now_ns();
  for (Span& span : spans_.all) {
    if (span.end_ns == 0) span.end_ns = now;
  }
  if (tracer_ == nullptr) return;
  for (const Device device : devices_) backend(device).drain();
  launches_ = tracer_->stop();
}

Trace Session::stop() {
  std::unique_lock lock(mutex_);
  end();
  state_ = State::kIdle;
  Spans spans = std::exchange(spans_, {spans_.next_number()});
  const std::vector<Device> devices = std::exchange(devices_, {});
  lock.unlock();
  if (spans.all.size() == kMostSpans)
    warn(concat("profile: only the first ", kMostSpans, " events were kept; profile fewer steps"));

  Trace trace = assemble(std::move(spans), std::exchange(launches_, {}), options_.record_shapes);
  for (const Device device : devices) {
    if (device.is_cpu() || tracer_ != nullptr) trace.limits.emplace_back(device, limits_of(device));
  }
  return trace;
}

}  // namespace mezzo::profiler
