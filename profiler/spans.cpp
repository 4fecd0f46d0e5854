#include "mezzo/profiler/spans.h"

#include <map>

namespace mezzo::profiler {
namespace {

/// For a primitive that no op has claimed.
std::string name_of_lone(const Span& primitive) {
  switch (primitive.work.kind) {
    case Work::Kind::kFill:
      return "fill";
    case Work::Kind::kCopy:
    case Work::Kind::kRearrangement:
      return "copy";
    case Work::Kind::kCast:
      return "cast";
    default:
      return primitive.origin->name;
  }
}

std::vector<Shape> shapes_read_by(const Work& work) {
  std::vector<Shape> shapes;
  for (const Work::TensorUse& use : work.tensors) {
    if (!use.is_written) shapes.push_back(use.shape);
  }
  return shapes;
}

class Assembly {
 public:
  Assembly(Spans& spans, bool record_shapes)
      : spans_(spans), record_shapes_(record_shapes), zero_ns_(spans.all.front().opened_ns) {
    for (Span& span : spans.all) add(span);
  }

  void add(const Tracer::Launch& launch) {
    const Kernel kernel{launch.name,
                        launch.device,
                        launch.stream,
                        since_start(launch.start_ns),
                        static_cast<double>(launch.end_ns - launch.start_ns) / 1e3,
                        launch.uses_tensor_cores};
    if (const auto event = launcher_of(launch)) {
      trace.events[*event].kernels.push_back(kernel);
    } else if (launch.tag == 0 && kernel.start >= 0) {
      trace.other_kernels.push_back(kernel);
    }
  }

  Trace trace;

 private:
  double since_start(int64_t ns) const { return static_cast<double>(ns - zero_ns_) / 1e3; }

  std::optional<size_t> event_of(uint64_t number) const {
    if (!spans_.contains(number)) return std::nullopt;
    return event_of_span_[number - spans_.first_number];
  }

  std::optional<size_t> launcher_of(const Tracer::Launch& launch) const {
    const std::optional<size_t> tagged = event_of(launch.tag);
    if (!tagged || !primitives_by_replay_.contains(*tagged)) return tagged;
    const std::vector<int64_t>& ends = spans_[launch.tag].node_ends;
    const std::vector<size_t>& primitives = primitives_by_replay_.at(*tagged);
    const auto position = std::ranges::upper_bound(ends, launch.node) - ends.begin();
    return position < std::ssize(primitives) ? primitives[position] : tagged;
  }

  Event& append(const Origin& origin, const Span& span, std::optional<size_t> parent) {
    Event& event =
        trace.events.emplace_back(Event{origin.activity,
                                        origin.name,
                                        origin.module,
                                        origin.phase,
                                        {},
                                        span.thread,
                                        parent,
                                        since_start(span.start_ns),
                                        static_cast<double>(span.end_ns - span.start_ns) / 1e3});
    if (record_shapes_) event.input_shapes = origin.input_shapes;
    return event;
  }

  /// Most ops have no span, as they said their name only at their end.
  size_t op_around(const Span& primitive, std::optional<size_t> parent) {
    const SharedOrigin& op = primitive.origin->outer;
    const bool is_claimed = op && is_op(op->activity);
    if (is_claimed && parent && spans_[primitive.parent].origin == op) return *parent;
    auto& [latest_op, position] = latest_by_thread_[primitive.thread];
    if (is_claimed && latest_op == op.get() && trace.events[position].parent == parent) {
      Event& event = trace.events[position];
      event.duration = since_start(primitive.end_ns) - event.start;
      return position;
    }
    Event& event = append(is_claimed ? *op : *primitive.origin, primitive, parent);
    event.start = since_start(primitive.opened_ns);
    event.duration = since_start(primitive.end_ns) - event.start;
    if (!is_claimed) {
      event.activity = Activity::kOp;
      event.name = name_of_lone(primitive);
    }
    latest_op = is_claimed ? op.get() : nullptr;
    return position = trace.events.size() - 1;
  }

  void add(Span& span) {
    std::optional<size_t> parent = event_of(span.parent);
    if (span.origin->activity == Activity::kPrimitive) {
      Event& op = trace.events[parent.emplace(op_around(span, parent))];
      if (record_shapes_ && op.input_shapes.empty() && op.activity == Activity::kOp)
        op.input_shapes = shapes_read_by(span.work);
    }
    Event& event = append(*span.origin, span, parent);
    event.overhead = static_cast<double>(span.start_ns - span.opened_ns) / 1e3;
    event.work = std::move(span.work);
    event_of_span_.push_back(trace.events.size() - 1);
    const Event* replay = trace.around(event, [](Activity a) { return a == Activity::kReplaying; });
    if (replay != nullptr && event.activity == Activity::kPrimitive)
      primitives_by_replay_[replay - trace.events.data()].push_back(event_of_span_.back());
  }

  Spans& spans_;
  bool record_shapes_;
  int64_t zero_ns_;
  std::vector<size_t> event_of_span_;
  std::map<size_t, std::vector<size_t>> primitives_by_replay_;
  std::map<int, std::pair<const Origin*, size_t>> latest_by_thread_;
};

}  // namespace

Trace assemble(Spans spans, const std::vector<Tracer::Launch>& launches, bool record_shapes) {
  if (spans.all.empty()) return {};
  Assembly assembly(spans, record_shapes);
  for (const Tracer::Launch& launch : launches) assembly.add(launch);
  assembly.trace.add_up();
  return std::move(assembly.trace);
}

}  // namespace mezzo::profiler
