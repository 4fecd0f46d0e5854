#pragma once

#include <deque>

#include "mezzo/profiler/trace.h"

namespace mezzo::profiler {

/// An activity as it is noted while the program runs, which has to be quick.
struct Span {
  SharedOrigin origin;
  int thread = 0;
  /// The number of the span that was open around it, or 0.
  uint64_t parent = 0;
  int64_t opened_ns = 0, start_ns = 0, end_ns = 0;
  Work work;
  /// Whether its number marks the launches that are made inside it.
  bool is_tag = false;
  /// For a replay that launches a graph, as `Executable::node_ends` gives them.
  std::vector<int64_t> node_ends;
};

/// Spans with consecutive numbers, in the order in which they were opened.
struct Spans {
  uint64_t first_number = 1;
  std::deque<Span> all;

  uint64_t next_number() const { return first_number + all.size(); }
  bool contains(uint64_t number) const { return number >= first_number && number < next_number(); }
  Span& operator[](uint64_t number) { return all[number - first_number]; }
};

/// Gives each primitive its op and its kernels. The limits are left to the caller.
Trace assemble(Spans spans, const std::vector<Tracer::Launch>& launches, bool record_shapes);

}  // namespace mezzo::profiler
