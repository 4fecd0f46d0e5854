#pragma once

#include <map>
#include <set>

#include "mezzo/profiler/advice.h"
#include "mezzo/profiler/timeline.h"

/// The rules behind `advise`. Each returns what it finds, however little that would save.
namespace mezzo::profiler {

/// Adds up the time that is lost at each place in a model.
class Places {
 public:
  explicit Places(const Trace& trace) : trace_(trace) {}

  /// Events of one op with one `detail` are one place, in however many modules they are.
  void add(const Event& event, double time, const std::string& detail = "");

  int64_t count() const { return count_; }
  double time() const { return time_; }
  std::vector<std::string> costliest() const;

 private:
  struct Place {
    std::string op, detail;
    std::set<std::string> modules;
    int64_t count = 0;
    double time = 0;
  };

  const Trace& trace_;
  std::map<std::string, Place> places_;
  int64_t count_ = 0;
  double time_ = 0;
};

/// Why the host holds the device up.
std::vector<Advice> host_findings(const Trace& trace, const Timeline& timeline);

/// Why primitives, from `start` on, take longer than they need.
std::vector<Advice> device_findings(const Trace& trace, double start);

}  // namespace mezzo::profiler
