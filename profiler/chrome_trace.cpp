#include "mezzo/profiler/chrome_trace.h"

#include <iomanip>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>

namespace mezzo::profiler {
namespace {

constexpr int kFormatVersion = 1;

std::string as_json(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// The host is process 0, and each GPU one of those after it.
struct Track {
  int process, thread;
  friend auto operator<=>(const Track&, const Track&) = default;
};

Track track_of(const Event& event) { return {0, event.thread}; }
Track track_of(const Kernel& kernel) { return {kernel.device + 1, kernel.stream}; }

class Writer {
 public:
  explicit Writer(std::ostream& out) : out_(out) { out_ << std::fixed << std::setprecision(3); }

  void write(const Event& event) {
    const std::string name = event.name.empty() ? name_of(event.activity) : event.name;
    slice(track_of(event), name, name_of(event.activity), event.start, event.duration);
    out_ << R"("module":)" << as_json(event.module) << R"(,"pass":")" << name_of(event.phase)
         << R"(","device time":)" << event.device_time;
    for (size_t i = 0; i < event.input_shapes.size(); ++i)
      out_ << (i == 0 ? R"(,"Input Dims":[)" : ",") << event.input_shapes[i];
    if (!event.input_shapes.empty()) out_ << ']';
    if (event.activity == Activity::kPrimitive) {
      out_ << R"(,"tensors":)" << as_json(describe_tensors(event.work)) << R"(,"flops":)"
           << event.work.flops << R"(,"bytes":)" << event.work.bytes << R"(,"new bytes":)"
           << event.work.new_bytes;
    }
    out_ << "}}";
    for (const Kernel& kernel : event.kernels) write(kernel);
    if (event.kernels.empty()) return;
    ++arrows_;
    arrow_end('s', track_of(event), event.start);
    arrow_end('f', track_of(event.kernels[0]), event.kernels[0].start);
  }

  void write(const Kernel& kernel) {
    slice(track_of(kernel), kernel.name, "kernel", kernel.start, kernel.duration);
    out_ << R"("tensor cores":)" << std::boolalpha << kernel.uses_tensor_cores << "}}";
  }

  void name_tracks() {
    for (const Track track : tracks_) {
      const bool is_host = track.process == 0;
      begin('M', track, "process_name");
      out_ << R"(,"args":{"name":")" << (is_host ? "Host" : concat("GPU ", track.process - 1))
           << "\"}}";
      begin('M', track, "thread_name");
      out_ << R"(,"args":{"name":")" << (is_host ? "thread " : "stream ") << track.thread << "\"}}";
    }
  }

 private:
  void begin(char kind, Track track, const std::string& name) {
    out_ << std::exchange(separator_, ",\n") << R"({"ph":")" << kind << R"(","pid":)"
         << track.process << R"(,"tid":)" << track.thread << R"(,"name":)" << as_json(name);
  }

  /// Leaves the arguments open.
  void slice(Track track, const std::string& name, const char* category, double start,
             double duration) {
    tracks_.insert(track);
    begin('X', track, name);
    out_ << R"(,"cat":")" << category << R"(","ts":)" << start << R"(,"dur":)" << duration
         << R"(,"args":{)";
  }

  void arrow_end(char kind, Track track, double time) {
    begin(kind, track, "launch");
    out_ << R"(,"cat":"launch","bp":"e","id":)" << arrows_ << R"(,"ts":)" << time << '}';
  }

  std::ostream& out_;
  const char* separator_ = "\n";
  std::set<Track> tracks_;
  int64_t arrows_ = 0;
};

}  // namespace

void write_chrome_trace(const Trace& trace, std::ostream& out) {
  out << R"({"schemaVersion":)" << kFormatVersion << R"(,"displayTimeUnit":"ms","traceEvents":[)";
  Writer writer(out);
  for (const Event& event : trace.events) writer.write(event);
  for (const Kernel& kernel : trace.other_kernels) writer.write(kernel);
  writer.name_tracks();
  out << "\n]}\n";
}

}  // namespace mezzo::profiler
