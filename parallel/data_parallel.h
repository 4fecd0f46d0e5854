#pragma once

#include "mezzo/nn/wrapper.h"
#include "mezzo/parallel/replicas.h"

namespace mezzo::parallel {

using ReplicaCall = std::function<Tensors(size_t replica, const Tensors& inputs)>;

/// Cuts `inputs` along `dim`, has each replica's thread `call` it on its piece, and joins the
/// outputs on `output_device`. A scalar input goes to all, and scalar outputs become a vector. The
/// backward pass runs on those threads too, and leaves the summed gradients with the module.
Tensors run_in_parallel(const std::shared_ptr<Replicas>& replicas, const Tensors& inputs,
                        const ReplicaCall& call, int64_t dim, Device output_device);

struct DataParallelOptions {
  /// A device may be listed more than once. The module must be on the first.
  std::vector<Device> devices;
  /// By default the first.
  std::optional<Device> output_device;
  int64_t dim = 0;
};

/// Divides each batch among replicas of a module, in one process.
template <class M>
class DataParallel : public nn::Wrapper {
 public:
  /// `make_replica` makes a module of the same structure, whose values do not matter.
  DataParallel(const std::shared_ptr<M>& wrapped, const DataParallelOptions& options,
               const std::function<std::shared_ptr<M>()>& make_replica)
      : module(register_module(kChildName, wrapped)), options_(options), modules_{wrapped} {
    MEZZO_CHECK_AS(ValueError, !options.devices.empty(), "DataParallel: there are no devices");
    while (modules_.size() < options.devices.size()) modules_.push_back(make_replica());
    replicas_ = make_owned_by_process<Replicas>(
        std::vector<std::shared_ptr<Module>>(modules_.begin(), modules_.end()), options.devices,
        [](const std::function<void()>& block) { block(); });
  }
  /// For a module that is made from its `options`.
  DataParallel(const std::shared_ptr<M>& wrapped, const DataParallelOptions& options)
      : DataParallel(wrapped, options, [&] { return std::make_shared<M>(wrapped->options); }) {}

  template <class... Arguments>
  auto forward(const Arguments&... arguments) {
    std::tuple<Arguments...> whole(arguments...);
    decltype(module(arguments...)) joined;
    const auto call_replica = [&](size_t replica, const Tensors& pieces) {
      std::tuple<Arguments...> own(arguments...);
      nn::TensorSlots(own).set(pieces);
      auto result = std::apply([&](auto&... x) { return nn::call(*modules_[replica], x...); }, own);
      if (replica == 0) joined = result;
      return nn::TensorSlots(result).get();
    };
    const Tensors outputs =
        run_in_parallel(replicas_, nn::TensorSlots(whole).get(), call_replica, options_.dim,
                        options_.output_device.value_or(options_.devices[0]));
    nn::TensorSlots(joined).set(outputs);
    return joined;
  }
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) {
    return nn::call(*this, arguments...);
  }

  nn::Child<M> module;

 private:
  DataParallelOptions options_;
  std::vector<std::shared_ptr<M>> modules_;
  std::shared_ptr<Replicas> replicas_;
};

}  // namespace mezzo::parallel
