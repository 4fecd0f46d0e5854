#include "mezzo/profiler/profile.h"

#include <cstring>
#include <fstream>

#include "mezzo/profiler/chrome_trace.h"
#include "mezzo/profiler/devices.h"
#include "mezzo/profiler/session.h"

namespace mezzo::profiler {
namespace {

class NvtxListener : public Listener {
 public:
  uint64_t open(const SharedOrigin& origin) override {
    tracer_.push_range(origin->name.empty() ? name_of(origin->activity) : origin->name);
    return 1;
  }
  void describe(Primitive& /*primitive*/, Device /*device*/) override {}
  void close(uint64_t /*span*/) override { tracer_.pop_range(); }

 private:
  Tracer& tracer_ = gpu_tracer();
};

}  // namespace

Profile::Profile(const Options& options) {
  MEZZO_CHECK_AS(ValueError, options.skipped_steps >= 0 && options.most_steps >= 0,
                 "profile: a number of steps cannot be negative");
  Session::get().start(options);
}

Profile::~Profile() {
  try {
    stop();
  } catch (const Error& error) {
    warn(error.what());
  }
}

const Trace& Profile::stop() {
  if (trace_) return *trace_;
  trace_.emplace();  // So that a failure does not stop the next profile's session too.
  return trace_.emplace(Session::get().stop());
}

void Profile::export_chrome_trace(const std::filesystem::path& path) {
  const Trace& trace = stop();
  std::ofstream file(path);
  if (file) write_chrome_trace(trace, file);
  MEZZO_CHECK(file.flush(), "export_chrome_trace: cannot write ", path, ": ", std::strerror(errno));
}

EmitNvtx::EmitNvtx() {
  static auto& listener = *new NvtxListener;
  begin_listening(listener);
}

EmitNvtx::~EmitNvtx() { Listener::current() = nullptr; }

}  // namespace mezzo::profiler
