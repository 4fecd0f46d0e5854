#include "mezzo/optim/state_dict.h"

namespace mezzo::optim {

namespace {

io::Value stored(const OptionValue& option) {
  const auto as_value = []<class T>(const T& value) -> io::Value {
    if constexpr (requires { std::tuple_size<T>::value; }) {
      return io::Tuple{io::List(value.begin(), value.end())};
    } else {
      return value;
    }
  };
  return std::visit(as_value, option);
}

OptionValue restored(const io::Value& value, const OptionValue& model) {
  const auto like = [&]<class T>(const T& /*kind*/) -> OptionValue {
    if constexpr (requires { std::tuple_size<T>::value; }) {
      T result{};
      const io::List& items = value.items();
      MEZZO_CHECK_AS(ValueError, items.size() == result.size(), "load_state_dict: an option needs ",
                     result.size(), " numbers");
      for (size_t i = 0; i < items.size(); ++i)
        result[i] = items[i].get_if<io::None>() != nullptr ? Options::kUnset : items[i].number();
      return result;
    } else if constexpr (std::is_same_v<T, double>) {
      return value.number();
    } else {
      return value.get_if<io::None>() != nullptr ? T() : value.as<T>();
    }
  };
  return std::visit(like, model);
}

Options restored(const io::Value& group, Options options) {
  if (const io::Value* lr = group.find("initial_lr")) options.set("initial_lr", lr->number());
  for (const auto& [name, model] : options.values()) {
    if (const io::Value* value = group.find(name)) options.set(name, restored(*value, model));
  }
  return options;
}

}  // namespace

io::Value state_dict(Optimizer& optimizer) {
  MEZZO_CHECK(!optimizer.is_sharded(), "state_dict: this optimizer's state is sharded; call ",
              "parallel::consolidated_state_dict on every rank");
  return partial_state_dict(optimizer);
}

io::Value partial_state_dict(Optimizer& optimizer) {
  io::Dict states;
  io::List groups;
  int64_t next_id = 0;
  for (size_t i = 0; i < optimizer.group_count(); ++i) {
    io::Dict group;
    for (const auto& [name, value] : optimizer.group(i).options.values())
      group.emplace_back(name, stored(value));
    io::List ids;
    for (const Tensor& parameter : optimizer.group(i).params) {
      const Optimizer::State& state = optimizer.state(parameter);
      if (!state.empty()) states.emplace_back(next_id, io::to_dict(state));
      ids.emplace_back(next_id++);
    }
    group.emplace_back("params", std::move(ids));
    groups.emplace_back(std::move(group));
  }
  return io::Dict{{"state", std::move(states)}, {"param_groups", std::move(groups)}};
}

void load_state_dict(Optimizer& optimizer, const io::Value& saved) {
  const io::List& groups = saved["param_groups"].items();
  MEZZO_CHECK_AS(ValueError, groups.size() == optimizer.group_count(),
                 "load_state_dict: ", groups.size(), " groups were saved, but the optimizer has ",
                 optimizer.group_count());
  std::vector<Options> options;
  std::vector<std::pair<Tensor, Optimizer::State>> states;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Tensors& params = optimizer.group(i).params;
    const io::List& ids = groups[i]["params"].items();
    MEZZO_CHECK_AS(ValueError, ids.size() == params.size(), "load_state_dict: group ", i,
                   " was saved with ", ids.size(), " parameters, but has ", params.size());
    options.push_back(restored(groups[i], optimizer.group(i).options));
    for (size_t j = 0; j < ids.size(); ++j) {
      Optimizer::State state;
      if (const io::Value* found = saved["state"].find(ids[j].as<int64_t>())) {
        for (auto& named : io::named_tensors(*found)) state.insert(std::move(named));
      }
      states.emplace_back(params[j], copy_of_state(params[j], state));
    }
  }
  for (size_t i = 0; i < options.size(); ++i) optimizer.group(i).options = options[i];
  for (auto& [parameter, state] : states) optimizer.set_state(parameter, std::move(state));
}

}  // namespace mezzo::optim
