#include "mezzo/autograd/checkpoint.h"

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/segment.h"
#include "mezzo/core/repeated_draws.h"

namespace mezzo::autograd {
namespace {

/// The outermost first.
thread_local std::vector<Surroundings::Enter> open_surroundings;

void run_within(std::span<const Surroundings::Enter> surroundings,
                const std::function<void()>& run) {
  if (surroundings.empty()) return run();
  surroundings[0]([&] {
    const Surroundings again(surroundings[0]);
    run_within(surroundings.subspan(1), run);
  });
}

/// All that it takes to run the function again.
struct Rerun {
  Forward forward;
  Tensors inputs;
  Modes modes = mezzo::modes();
  std::vector<Surroundings::Enter> surroundings = open_surroundings;
  Operands draws = {};
  /// The inputs and leaves, which must not change in between.
  std::vector<Saved> sources = {};
  std::vector<Edge> exits = {};

  Tensors run() {
    const ModesGuard restore;
    mezzo::modes() = modes;
    const RepeatedDraws repeated(draws);
    return forward(inputs);
  }

  Tensors operator()(const Tensors& grads, const Needs& /*needs*/) {
    for (const Saved& source : sources) source.get();
    Tensors again;
    run_within(surroundings, [&] { again = run(); });
    Tensors outputs, seeds;
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!grads[i].defined()) continue;
      MEZZO_CHECK(again.size() == grads.size() && again[i].defined() &&
                      again[i].shape() == grads[i].shape() && again[i].requires_grad(),
                  "checkpoint: the function returned something else when it ran again");
      outputs.push_back(again[i]);
      seeds.push_back(grads[i]);
    }
    const bool taped = tape_backward();
    return grad_up_to(exits, outputs, seeds, "checkpoint", taped, taped);
  }
};

}  // namespace

Surroundings::Surroundings(Enter enter) { open_surroundings.push_back(std::move(enter)); }

Surroundings::~Surroundings() { open_surroundings.pop_back(); }

Tensors checkpoint(Forward forward, const Tensors& inputs) {
  if (!is_grad_enabled()) return forward(inputs);
  Rerun rerun{std::move(forward), inputs};
  for (const Tensor& x : inputs) {
    rerun.sources.emplace_back(x);
    edge_of(x);  // A view's producer is made on demand, and belongs outside the segment.
  }
  // The first run is taped as well, for that shows which tensors the function uses.
  const Segment segment;
  Tensors outputs = rerun.run();

  std::vector<Edge> ends;
  Tensors results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Edge edge = edge_of(outputs[i]);
    if (!segment.contains(edge)) continue;
    ends.push_back(std::move(edge));
    outputs[i] = results[i] = outputs[i].detach();
  }
  const std::vector<Edge> exits = rerun.exits = segment.exits(std::move(ends));
  for (const Edge& exit : exits) rerun.sources.emplace_back(exit.node->leaf);

  const auto node = std::make_shared<Node>("checkpoint", exits, results);
  node->backward = std::move(rerun);
  for (int i = 0; i < std::ssize(results); ++i) {
    if (!results[i].defined()) continue;
    history_of(results[i]).producer = {node, i};
    mark_if_view(results[i], inputs);
  }
  return outputs;
}

}  // namespace mezzo::autograd
