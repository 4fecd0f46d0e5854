#include "mezzo/training/run_state.h"

#include <set>

#include "mezzo/core/copy.h"
#include "mezzo/optim/state_dict.h"
#include "mezzo/parallel/sharding.h"

namespace mezzo {
namespace {

constexpr const char* kRandomPart = "random";

io::Value state_of(const Generator& generator) {
  return io::Dict{{"seed", static_cast<int64_t>(generator.seed())}, {"draws", generator.draws()}};
}

void restore_generator(const Generator& generator, const io::Value& saved) {
  generator.set_state(saved["seed"].as<int64_t>(), saved["draws"].as<int64_t>());
}

io::Value default_generators_state() {
  io::Dict states{{"cpu", state_of(default_generator(kCPU))}};
  for (const Generator& generator : default_generators()) {
    if (generator.device().is_cuda())
      states.emplace_back(concat(generator.device()), state_of(generator));
  }
  return states;
}

void restore_default_generators(const io::Value& saved) {
  // For the devices that had drawn nothing yet.
  manual_seed(saved["cpu"]["seed"].as<int64_t>());
  for (const auto& [device, state] : saved.as<io::Dict>())
    restore_generator(default_generator(io::text_of(device)), state);
}

io::Value tensor_or_none(const Tensor& x) { return x.defined() ? io::Value(x) : io::Value(); }

void restore_tensor(Tensor& target, const io::Value& value) {
  const Tensor saved = value.get_if<io::None>() != nullptr ? Tensor() : value.as<Tensor>();
  if (!target.defined() || !saved.defined()) {
    target = saved;
  } else if (target.shape() == saved.shape() && target.dtype() == saved.dtype()) {
    copy(target, saved);
  } else {
    target = on_device(saved, target.device());
  }
}

io::Dict values_of_parts(const std::vector<RunState::Part>& parts) {
  io::Dict all;
  for (const RunState::Part& part : parts) all.emplace_back(part.name, part.object.get());
  return all;
}

/// A module or an optimizer copies its state, which must not take the device's memory twice.
io::Value load_for(const std::filesystem::path& path, bool keeps_tensors) {
  return io::load(path, keeps_tensors ? std::nullopt : std::optional(kCPU));
}

}  // namespace

Stateful::Stateful(nn::Module& module)
    : get([&module] { return io::to_dict(module.state_dict()); }),
      set([&module](const io::Value& saved) { module.load_state_dict(io::named_tensors(saved)); }) {
}

Stateful::Stateful(optim::Optimizer& optimizer)
    : get([&optimizer] {
        const auto group = parallel::default_group();
        return optimizer.is_sharded() && group
                   ? parallel::consolidated_state_dict(optimizer, *group)
                   : optim::state_dict(optimizer);
      }),
      set([&optimizer](const io::Value& saved) { optim::load_state_dict(optimizer, saved); }) {}

Stateful::Stateful(optim::LBFGS& optimizer) : keeps_tensors(true) {
  optim::LBFGSState& state = optimizer.state;
  const std::vector<RunState::Part> parts{{"evaluations", state.evaluations},
                                          {"iterations", state.iterations},
                                          {"direction", state.direction},
                                          {"distance", state.distance},
                                          {"gradient", state.gradient},
                                          {"loss", state.loss},
                                          {"gradient_changes", state.gradient_changes},
                                          {"moves", state.moves},
                                          {"inverse_curvatures", state.inverse_curvatures},
                                          {"scale", state.scale}};
  get = [parts] { return values_of_parts(parts); };
  set = [parts, &state](const io::Value& saved) {
    // Its tensors may share memory, so none is written in place.
    state = {};
    for (const RunState::Part& part : parts) part.object.set(saved[part.name]);
  };
}

Stateful::Stateful(amp::GradScaler& scaler)
    : get([&scaler] {
        const amp::GradScalerState state = scaler.state();
        // Python's keys. The options are for its sake, and are not restored.
        return io::Dict{{"scale", state.scale},
                        {"growth_factor", scaler.options().growth_factor},
                        {"backoff_factor", scaler.options().backoff_factor},
                        {"growth_interval", scaler.options().growth_interval},
                        {"_growth_tracker", state.growth_tracker},
                        {"skipped_steps", state.skipped_steps},
                        {"skips_at_floor", state.skips_at_floor}};
      }),
      set([&scaler](const io::Value& saved) {
        scaler.set_state({saved["scale"].number(), saved["_growth_tracker"].as<int64_t>(),
                          saved["skipped_steps"].as<int64_t>(),
                          saved["skips_at_floor"].as<int64_t>()});
      }) {}

Stateful::Stateful(Generator& generator)
    : get([&generator] { return state_of(generator); }),
      set([&generator](const io::Value& saved) { restore_generator(generator, saved); }) {}

Stateful::Stateful(Tensor& tensor)
    : get([&tensor] { return tensor_or_none(tensor); }),
      set([&tensor](const io::Value& saved) { restore_tensor(tensor, saved); }),
      keeps_tensors(true) {}

Stateful::Stateful(Tensors& tensors)
    : get([&tensors] {
        io::List items;
        for (const Tensor& x : tensors) items.push_back(tensor_or_none(x));
        return items;
      }),
      set([&tensors](const io::Value& saved) {
        const io::List& items = saved.items();
        tensors.resize(items.size());
        for (size_t i = 0; i < items.size(); ++i) restore_tensor(tensors[i], items[i]);
      }),
      keeps_tensors(true) {}

Stateful::Stateful(std::string& text)
    : get([&text] { return text; }),
      set([&text](const io::Value& saved) { text = saved.as<std::string>(); }) {}

Stateful::Stateful(std::vector<double>& numbers)
    : get([&numbers] { return io::List(numbers.begin(), numbers.end()); }),
      set([&numbers](const io::Value& saved) {
        numbers.clear();
        for (const io::Value& item : saved.items()) numbers.push_back(item.number());
      }) {}

RunState::RunState(std::initializer_list<Part> parts) : parts_(parts) {
  std::set<std::string_view> names{kRandomPart};
  for (const Part& part : parts_) {
    MEZZO_CHECK_AS(ValueError, names.insert(part.name).second, "RunState: the name '", part.name,
                   "' is taken");
  }
}

void RunState::save(const std::filesystem::path& path) const {
  io::Dict all = values_of_parts(parts_);
  all.emplace_back(kRandomPart, default_generators_state());
  io::save(std::move(all), path);
}

void RunState::restore(const std::filesystem::path& path) const {
  const io::Value saved = load_for(path, std::ranges::any_of(parts_, [](const Part& part) {
                                     return part.object.keeps_tensors;
                                   }));
  for (const Part& part : parts_)
    MEZZO_CHECK(saved.find(part.name), path.string(), " has no '", part.name, "' to restore");
  for (const Part& part : parts_) {
    try {
      part.object.set(saved[part.name]);
    } catch (const Error& error) {
      fail(path.string(), ": cannot restore '", part.name, "': ", error.what());
    }
  }
  if (const io::Value* random = saved.find(kRandomPart)) restore_default_generators(*random);
}

void load(const Stateful& object, const std::filesystem::path& path) {
  object.set(load_for(path, object.keeps_tensors));
}

}  // namespace mezzo
