#include <cmath>

#include "mezzo/profiler/findings.h"

namespace mezzo::profiler {
namespace {

using Kind = Work::Kind;

/// The share of a device's limit that a good kernel reaches, and that below which one is poor.
constexpr double kGood = 0.6, kPoor = 0.2;
/// A shorter primitive is bound by latency, which no limit describes.
constexpr double kLeastGpuTime = 25, kLeastCpuTime = 500;
/// Rows of a multiple of this many elements suit tensor cores in any dtype.
constexpr int64_t kRowMultiple = 8;

std::string awkward(int64_t size) {
  return concat(size, " is not a multiple of ", kRowMultiple, " (", round_up(size, kRowMultiple),
                " is)");
}

/// The size that a copy extends to a multiple, or cuts back from one, for a GEMM in its op.
std::optional<int64_t> padded_size(const Event& copy, const std::vector<const Event*>& gemms) {
  if (copy.work.kind != Kind::kCopy && copy.work.kind != Kind::kCast) return std::nullopt;
  for (const int64_t size : copy.work.tensors[0].shape) {
    for (const Event* gemm : gemms) {
      const auto has = [&](int64_t wanted) {
        return std::ranges::any_of(gemm->work.tensors,
                                   [&](const auto& use) { return use.shape.contains(wanted); });
      };
      if (!has(size) &&
          (has(round_up(size, kRowMultiple)) || has(round_up(size, kRowMultiple / 2))))
        return size;
    }
  }
  return std::nullopt;
}

std::string why_off_tensor_cores(const Work& work) {
  if (work.dtype == kFloat64) return "it is in float64";
  if (work.dtype == kFloat32 && !work.allows_tf32) return "it is in float32, and TF32 is off";
  return work.awkward_size != 0 ? awkward(work.awkward_size) : "its shape has no such kernel";
}

/// The median of each primitive's share of the time, so that a kernel is blamed neither for another
/// program's turn on the device, nor for the kernels beside it.
class UsualTimes {
 public:
  explicit UsualTimes(const Trace& trace) : trace_(trace) {
    for (const Event& event : trace.events) {
      if (event.activity != Activity::kPrimitive) continue;
      times_[key_of(event)].push_back(event.work.device.is_cpu() ? event.busy_time
                                                                 : event.device_share);
    }
    for (auto& [key, times] : times_) std::ranges::sort(times);
  }

  double of(const Event& primitive) const {
    const std::vector<double>& times = times_.at(key_of(primitive));
    return times[(times.size() - 1) / 2];
  }

 private:
  std::string key_of(const Event& primitive) const {
    return trace_.events[*primitive.parent].name + primitive.name +
           describe_tensors(primitive.work);
  }

  const Trace& trace_;
  std::map<std::string, std::vector<double>> times_;
};

/// Puts each primitive under the one cause that explains it best.
class Judge {
 public:
  explicit Judge(const Trace& trace)
      : copies(trace), off_tensor_cores(trace), slow(trace), trace_(trace), usual_(trace) {
    for (const Event& event : trace.events) {
      if (event.work.kind == Kind::kProduct) gemms_by_op_[*event.parent].push_back(&event);
    }
  }

  void judge(const Event& event) {
    const Work& work = event.work;
    const DeviceLimits* limits = trace_.limits_of(work.device);
    if (limits == nullptr || work.kind >= Kind::kCommunication || work.tensors.empty()) return;
    const double time = usual_.of(event);
    if (work.kind == Kind::kRearrangement) {
      copies.add(event, time, describe_tensors(work));
    } else if (const auto size = padded_size(event, gemms_by_op_[*event.parent])) {
      copies.add(event, time, "pads a GEMM, as " + awkward(*size));
    } else if (!judge_tensor_cores(event, time, *limits)) {
      judge_speed(event, time, *limits);
    }
  }

  Places copies, off_tensor_cores, slow;

 private:
  bool judge_tensor_cores(const Event& event, double time, const DeviceLimits& limits) {
    const Work& work = event.work;
    if (work.kind != Kind::kProduct || event.kernels.empty() ||
        std::ranges::any_of(event.kernels, &Kernel::uses_tensor_cores))
      return false;
    // A thin GEMM waits for memory on any core.
    const Floors without({.flops = work.flops, .bytes = work.bytes}, limits);
    if (without.arithmetic < without.memory) return false;
    const Floors with({.flops = work.flops, .bytes = work.bytes, .dtype = kBFloat16}, limits);
    const double saving = time - std::max(with.higher() / kGood, kLeastGpuTime / 2);
    if (saving > 0)
      off_tensor_cores.add(event, saving,
                           describe_tensors(work) + "; " + why_off_tensor_cores(work));
    return true;
  }

  void judge_speed(const Event& event, double time, const DeviceLimits& limits) {
    const Work& work = event.work;
    const bool on_cpu = work.device.is_cpu();
    // On a CPU, an elementwise formula is bound by arithmetic that is not counted.
    if (on_cpu && work.kind != Kind::kProduct) return;
    const Floors floors(work, limits);
    if (time < (on_cpu ? kLeastCpuTime : kLeastGpuTime) || floors.higher() >= kPoor * time) return;
    std::string detail = describe_tensors(work);
    if (work.awkward_size != 0 && !on_cpu) detail += "; " + awkward(work.awkward_size);
    slow.add(event, time - floors.higher() / kGood, detail);
  }

  const Trace& trace_;
  UsualTimes usual_;
  std::map<size_t, std::vector<const Event*>> gemms_by_op_;
};

Advice advice_on(const Places& places, const char* cause, const std::string& finding,
                 const char* remedy) {
  return {cause, places.time(), 0, finding, remedy, places.costliest()};
}

}  // namespace

std::vector<Advice> device_findings(const Trace& trace, double start) {
  Judge judge(trace);
  for (const Event& event : trace.events) {
    if (event.activity == Activity::kPrimitive && event.start >= start) judge.judge(event);
  }
  return {
      advice_on(
          judge.copies, "layout-copies", "Some copies only rearrange or pad memory.",
          "Drop contiguous() after a transpose, as ops take any strides; avoid reshape across "
          "permuted dimensions; make widths and vocabularies multiples of 8."),
      advice_on(judge.off_tensor_cores, "no-tensor-cores", "Some GEMMs run off the tensor cores.",
                "Run the forward pass under mezzo.autocast, or call "
                "mezzo.set_float32_matmul_precision(\"high\"); make sizes multiples of 8."),
      advice_on(judge.slow, "slow-kernels",
                concat("Some kernels reach under ", std::lround(100 * kPoor),
                       "% of the device's arithmetic and of its bandwidth."),
                "Thin shapes, strided reads and long chains of dependent steps leave a device "
                "idle. Try a larger batch, wider layers or another layout.")};
}

}  // namespace mezzo::profiler
