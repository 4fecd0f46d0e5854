#include <cupti.h>
#include <cxxabi.h>
#include <nvtx3/nvToolsExt.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

#include "mezzo/core/error.h"
#include "mezzo/core/services/library_version.h"
#include "mezzo/cuda/runtime/linked_library.h"
#include "mezzo/cuda/tracing/hardware.h"

namespace mezzo::cuda {
namespace {

constexpr auto kTagKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2;
/// Tags are reported only for the calls that are traced too.
constexpr std::array kTraced = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                CUPTI_ACTIVITY_KIND_MEMCPY,
                                CUPTI_ACTIVITY_KIND_MEMSET,
                                CUPTI_ACTIVITY_KIND_RUNTIME,
                                CUPTI_ACTIVITY_KIND_DRIVER,
                                CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};

void check_cupti(CUptiResult status) {
  const char* name = "an unknown error";
  if (status != CUPTI_SUCCESS) cuptiGetResultString(status, &name);
  MEZZO_CHECK(status == CUPTI_SUCCESS, "CUPTI failed with ", name,
              "; is another profiler attached to this process?");
}

std::string demangled(const char* symbol) {
  // A plain name such as "f" would be read as a type.
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), &std::free);
  return name ? name.get() : symbol;
}

const char* name_of_copy(uint8_t kind) {
  if (kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD) return "Memcpy HtoD";
  return kind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH ? "Memcpy DtoH" : "Memcpy DtoD";
}

/// What CUPTI has delivered, from a thread of its own.
class Inbox {
 public:
  static Inbox& get() {
    static auto& inbox = *new Inbox;
    return inbox;
  }

  static void CUPTIAPI lend(uint8_t** buffer, size_t* bytes, size_t* most_records) {
    constexpr size_t kBytes = size_t{4} << 20;
    *buffer = new uint8_t[kBytes];
    *bytes = kBytes;
    *most_records = 0;
  }

  static void CUPTIAPI receive(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                               size_t /*bytes*/, size_t used) {
    const std::scoped_lock lock(get().mutex_);
    CUpti_Activity* record = nullptr;
    while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) get().read(record);
    delete[] buffer;
  }

  std::vector<Tracer::Launch> take() {
    const std::scoped_lock lock(mutex_);
    std::unordered_map<uint64_t, std::set<uint64_t>> graph_calls_by_tag;
    for (const Tracer::Launch& launch : launches_) {
      if (launch.node >= 0) graph_calls_by_tag[tag_by_call_[launch.tag]].insert(launch.tag);
    }
    for (Tracer::Launch& launch : launches_) {
      const uint64_t call = std::exchange(launch.tag, tag_by_call_[launch.tag]);
      if (launch.tag == 0) continue;
      const std::set<uint64_t>& graphs = graph_calls_by_tag[launch.tag];
      launch.node +=
          std::distance(graphs.begin(), graphs.lower_bound(call)) * Tracer::kNodesOfGraph;
    }
    tag_by_call_.clear();
    return std::exchange(launches_, {});
  }

 private:
  // Later versions of these records only add fields at the end.
  void read(const CUpti_Activity* record) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
      const auto [entry, is_new] = names_.try_emplace(kernel.name);
      if (is_new) entry->second = demangled(kernel.name);
      add(kernel, entry->second);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto& copy = *reinterpret_cast<const CUpti_ActivityMemcpy5*>(record);
      add(copy, name_of_copy(copy.copyKind));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      add(*reinterpret_cast<const CUpti_ActivityMemset4*>(record), "Memset");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
      const auto& link = *reinterpret_cast<const CUpti_ActivityExternalCorrelation*>(record);
      if (link.externalKind == kTagKind) tag_by_call_[link.correlationId] = link.externalId;
    }
  }

  /// Until `take`, the tag is the number of the call that made the launch.
  template <class Record>
  void add(const Record& record, const std::string& name) {
    if (record.end == 0) return;  // It has not finished.
    // The upper half of a node's id is its graph's.
    const int64_t node =
        record.graphNodeId != 0 ? int64_t{static_cast<uint32_t>(record.graphNodeId)} : -1;
    launches_.push_back({name, static_cast<int>(record.deviceId), static_cast<int>(record.streamId),
                         static_cast<int64_t>(record.start), static_cast<int64_t>(record.end),
                         uses_tensor_cores(name), record.correlationId, node});
  }

  std::mutex mutex_;
  std::vector<Tracer::Launch> launches_;
  std::unordered_map<uint64_t, uint64_t> tag_by_call_;
  std::unordered_map<std::string, std::string> names_;
};

class CuptiTracer : public Tracer {
 public:
  /// PyTorch's profiler may share this copy of CUPTI, so the callbacks are claimed every time.
  void start() override {
    check_cupti(cuptiActivityRegisterTimestampCallback([]() -> uint64_t { return now_ns(); }));
    check_cupti(cuptiActivityRegisterCallbacks(Inbox::lend, Inbox::receive));
    for (const CUpti_ActivityKind kind : kTraced) check_cupti(cuptiActivityEnable(kind));
  }

  void push_tag(uint64_t tag) override { cuptiActivityPushExternalCorrelationId(kTagKind, tag); }
  void pop_tag() override {
    uint64_t tag = 0;
    cuptiActivityPopExternalCorrelationId(kTagKind, &tag);
  }

  std::vector<Launch> stop() override {
    for (const CUpti_ActivityKind kind : kTraced) check_cupti(cuptiActivityDisable(kind));
    check_cupti(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    return Inbox::get().take();
  }

  DeviceLimits limits(int device) override { return nominal_limits(device); }
  void push_range(const std::string& name) override { nvtxRangePushA(name.c_str()); }
  void pop_range() override { nvtxRangePop(); }
};

/// Before CUDA 13, CUPTI counted its versions by itself.
std::string dotted(uint32_t version) {
  return version < 10000 ? concat(version) : dotted_version(version);
}

}  // namespace
}  // namespace mezzo::cuda

extern "C" mezzo::Tracer* mezzo_new_tracer() { return new mezzo::cuda::CuptiTracer; }

extern "C" void mezzo_library_versions(std::vector<mezzo::LibraryVersion>& libraries) {
  using namespace mezzo::cuda;
  uint32_t version = 0;
  // Some releases do not tell without a driver.
  const bool is_known = cuptiGetVersion(&version) == CUPTI_SUCCESS;
  libraries.push_back({"CUPTI", dotted(CUPTI_API_VERSION), is_known ? dotted(version) : "",
                       library_path(&cuptiGetVersion)});
}
