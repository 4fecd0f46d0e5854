#include "mezzo/nn/built_in.h"

#include <map>
#include <typeindex>

#include "mezzo/nn/nn.h"

namespace mezzo::nn {
namespace {

using LayerArguments = Named<LayerDescription::Value>;

LayerDescription::Value argument_value(const auto& value) { return value; }
LayerDescription::Value argument_value(const ConvPadding& padding) {
  return padding.same ? argument_value(std::string("same")) : argument_value(padding.sizes);
}
LayerDescription::Value argument_value(LossReduction reduction) {
  return std::array{"none", "mean", "sum", "batchmean"}[static_cast<size_t>(reduction)];
}
template <class T>
LayerDescription::Value argument_value(const std::optional<T>& value) {
  return value ? argument_value(*value) : std::monostate();
}

/// Within MEZZO_ARGUMENTS: the option that has the name of Python's argument.
#define MEZZO_OPTION(name) {#name, argument_value(options.name)}
#define MEZZO_ARGUMENTS(...) [](const auto& options) { return LayerArguments{__VA_ARGS__}; }

class LayerTable {
 public:
  struct Entry {
    std::string name;
    std::function<LayerArguments(const Module&)> arguments;
    Recipe recipe;
  };

  static const Entry* find(const Module& module) {
    static const LayerTable kTable;
    const auto found = kTable.entries_.find(typeid(module));
    return found != kTable.entries_.end() ? &found->second : nullptr;
  }

 private:
  LayerTable() {
    add<Module>("Module");
    add<ModuleList>("ModuleList");
    add<ModuleDict>("ModuleDict");
    add<Sequential>("Sequential");
    add<Identity>("Identity");
    add_dense_layers();
    add_spatial_layers<1>();
    add_spatial_layers<2>();
    add_spatial_layers<3>();
    add_activations();
    add_recurrent_layers();
    add_losses();
  }

  template <class M>
  void add(const std::string& name) {
    entries_[typeid(M)] = {name,
                           [](const Module& /*module*/) { return LayerArguments(); },
                           {[](const Module& /*original*/) { return std::make_shared<M>(); }}};
  }
  template <class M>
  void add(const std::string& name, LayerArguments (*arguments)(const OptionsOf<M>&)) {
    const auto of_module = [arguments](const Module& module) {
      return arguments(static_cast<const M&>(module).options);
    };
    entries_[typeid(M)] = {name, of_module, recipe_for<M>()};
  }

  void add_dense_layers() {
    add<Linear>("Linear", MEZZO_ARGUMENTS(MEZZO_OPTION(in_features), MEZZO_OPTION(out_features),
                                          MEZZO_OPTION(bias)));
    add<Embedding>("Embedding",
                   MEZZO_ARGUMENTS(MEZZO_OPTION(num_embeddings), MEZZO_OPTION(embedding_dim),
                                   MEZZO_OPTION(padding_idx)));
    add<Flatten>("Flatten", MEZZO_ARGUMENTS(MEZZO_OPTION(start_dim), MEZZO_OPTION(end_dim)));
    add<Unflatten>("Unflatten", MEZZO_ARGUMENTS(MEZZO_OPTION(dim), MEZZO_OPTION(unflattened_size)));
    add<LayerNorm>("LayerNorm",
                   MEZZO_ARGUMENTS(MEZZO_OPTION(normalized_shape), MEZZO_OPTION(eps),
                                   MEZZO_OPTION(elementwise_affine), MEZZO_OPTION(bias)));
    add<RMSNorm>("RMSNorm", MEZZO_ARGUMENTS(MEZZO_OPTION(normalized_shape), MEZZO_OPTION(eps),
                                            MEZZO_OPTION(elementwise_affine)));
    add<GroupNorm>("GroupNorm",
                   MEZZO_ARGUMENTS(MEZZO_OPTION(num_groups), MEZZO_OPTION(num_channels),
                                   MEZZO_OPTION(eps), MEZZO_OPTION(affine)));
    add<Upsample>("Upsample", MEZZO_ARGUMENTS(MEZZO_OPTION(size), MEZZO_OPTION(scale_factor),
                                              MEZZO_OPTION(mode), MEZZO_OPTION(align_corners),
                                              MEZZO_OPTION(recompute_scale_factor)));
    add<PixelShuffle>("PixelShuffle", MEZZO_ARGUMENTS({"upscale_factor", options.factor}));
    add<PixelUnshuffle>("PixelUnshuffle", MEZZO_ARGUMENTS({"downscale_factor", options.factor}));
  }

  template <int kAxes>
  void add_spatial_layers() {
    const auto named = [](const char* stem) { return concat(stem, kAxes, 'd'); };
    const auto convolution = [](const ConvOptions& options, bool transposed) {
      LayerArguments all{MEZZO_OPTION(in_channels), MEZZO_OPTION(out_channels),
                         MEZZO_OPTION(kernel_size), MEZZO_OPTION(stride),
                         MEZZO_OPTION(padding),     MEZZO_OPTION(dilation),
                         MEZZO_OPTION(groups),      MEZZO_OPTION(bias)};
      if (transposed) all.push_back(MEZZO_OPTION(output_padding));
      if (!transposed) all.push_back(MEZZO_OPTION(padding_mode));
      return all;
    };
    using Describe = decltype(convolution);
    add<Conv<kAxes, false>>(named("Conv"), [](const auto& all) { return Describe()(all, false); });
    add<Conv<kAxes, true>>(named("ConvTranspose"),
                           [](const auto& all) { return Describe()(all, true); });
    const auto norm =
        MEZZO_ARGUMENTS(MEZZO_OPTION(num_features), MEZZO_OPTION(eps), MEZZO_OPTION(momentum),
                        MEZZO_OPTION(affine), MEZZO_OPTION(track_running_stats));
    add<TrackingNormNd<BatchNormOptions, kAxes>>(named("BatchNorm"), norm);
    add<TrackingNormNd<InstanceNormOptions, kAxes>>(named("InstanceNorm"), norm);

    add<MaxPool<kAxes>>(
        named("MaxPool"),
        MEZZO_ARGUMENTS(MEZZO_OPTION(kernel_size), MEZZO_OPTION(stride), MEZZO_OPTION(padding),
                        MEZZO_OPTION(dilation), MEZZO_OPTION(ceil_mode)));
    add<AvgPool<kAxes>>(
        named("AvgPool"),
        MEZZO_ARGUMENTS(MEZZO_OPTION(kernel_size), MEZZO_OPTION(stride), MEZZO_OPTION(padding),
                        MEZZO_OPTION(ceil_mode), MEZZO_OPTION(count_include_pad),
                        MEZZO_OPTION(divisor_override)));
    const auto size = MEZZO_ARGUMENTS(MEZZO_OPTION(output_size));
    add<AdaptiveMaxPool<kAxes>>(named("AdaptiveMaxPool"), size);
    add<AdaptiveAvgPool<kAxes>>(named("AdaptiveAvgPool"), size);

    const auto amounts = MEZZO_ARGUMENTS(MEZZO_OPTION(padding));
    add<ZeroPad<kAxes>>(named("ZeroPad"), amounts);
    add<Pad<kAxes, PadMode::kConstant>>(
        named("ConstantPad"), MEZZO_ARGUMENTS(MEZZO_OPTION(padding), MEZZO_OPTION(value)));
    add<Pad<kAxes, PadMode::kReflect>>(named("ReflectionPad"), amounts);
    add<Pad<kAxes, PadMode::kReplicate>>(named("ReplicationPad"), amounts);
  }

  void add_activations() {
    add<Sigmoid>("Sigmoid");
    add<LogSigmoid>("LogSigmoid");
    add<Tanh>("Tanh");
    add<Softsign>("Softsign");
    const auto inplace = MEZZO_ARGUMENTS(MEZZO_OPTION(inplace));
    add<ReLU>("ReLU", inplace);
    add<ReLU6>("ReLU6", inplace);
    add<SELU>("SELU", inplace);
    add<SiLU>("SiLU", inplace);
    add<Mish>("Mish", inplace);
    add<Hardsigmoid>("Hardsigmoid", inplace);
    add<Hardswish>("Hardswish", inplace);
    add<LeakyReLU>("LeakyReLU",
                   MEZZO_ARGUMENTS(MEZZO_OPTION(negative_slope), MEZZO_OPTION(inplace)));
    const auto alpha = MEZZO_ARGUMENTS(MEZZO_OPTION(alpha), MEZZO_OPTION(inplace));
    add<ELU>("ELU", alpha);
    add<CELU>("CELU", alpha);
    add<GELU>("GELU", MEZZO_ARGUMENTS(MEZZO_OPTION(approximate)));
    add<Softplus>("Softplus", MEZZO_ARGUMENTS(MEZZO_OPTION(beta), MEZZO_OPTION(threshold)));
    add<Hardtanh>("Hardtanh", MEZZO_ARGUMENTS(MEZZO_OPTION(min_val), MEZZO_OPTION(max_val),
                                              MEZZO_OPTION(inplace)));
    const auto dim = MEZZO_ARGUMENTS(MEZZO_OPTION(dim));
    add<GLU>("GLU", dim);
    add<Softmax>("Softmax", dim);
    add<LogSoftmax>("LogSoftmax", dim);
    add<PReLU>("PReLU", MEZZO_ARGUMENTS(MEZZO_OPTION(num_parameters), MEZZO_OPTION(init)));
    const auto dropout = MEZZO_ARGUMENTS(MEZZO_OPTION(p), MEZZO_OPTION(inplace));
    add<Dropout>("Dropout", dropout);
    add<Dropout1d>("Dropout1d", dropout);
    add<Dropout2d>("Dropout2d", dropout);
    add<Dropout3d>("Dropout3d", dropout);
  }

  void add_recurrent_layers() {
#define MEZZO_CELL MEZZO_OPTION(input_size), MEZZO_OPTION(hidden_size), MEZZO_OPTION(bias)
#define MEZZO_STACK                                                                       \
  MEZZO_CELL, MEZZO_OPTION(num_layers), MEZZO_OPTION(batch_first), MEZZO_OPTION(dropout), \
      MEZZO_OPTION(bidirectional)
    add<LSTM>("LSTM", MEZZO_ARGUMENTS(MEZZO_STACK, MEZZO_OPTION(proj_size)));
    add<GRU>("GRU", MEZZO_ARGUMENTS(MEZZO_STACK));
    add<RNN>("RNN", MEZZO_ARGUMENTS(MEZZO_STACK, MEZZO_OPTION(nonlinearity)));
    add<LSTMCell>("LSTMCell", MEZZO_ARGUMENTS(MEZZO_CELL));
    add<GRUCell>("GRUCell", MEZZO_ARGUMENTS(MEZZO_CELL));
    add<RNNCell>("RNNCell", MEZZO_ARGUMENTS(MEZZO_CELL, MEZZO_OPTION(nonlinearity)));
#undef MEZZO_STACK
#undef MEZZO_CELL
  }

  /// Their weights are buffers, and no arguments.
  void add_losses() {
    const auto reduction = MEZZO_ARGUMENTS(MEZZO_OPTION(reduction));
    add<MSELoss>("MSELoss", reduction);
    add<L1Loss>("L1Loss", reduction);
    add<BCELoss>("BCELoss", reduction);
    add<BCEWithLogitsLoss>("BCEWithLogitsLoss", reduction);
    add<SmoothL1Loss>("SmoothL1Loss", MEZZO_ARGUMENTS(MEZZO_OPTION(reduction), MEZZO_OPTION(beta)));
    add<HuberLoss>("HuberLoss", MEZZO_ARGUMENTS(MEZZO_OPTION(reduction), MEZZO_OPTION(delta)));
    add<KLDivLoss>("KLDivLoss", MEZZO_ARGUMENTS(MEZZO_OPTION(reduction), MEZZO_OPTION(log_target)));
    add<NLLLoss>("NLLLoss", MEZZO_ARGUMENTS(MEZZO_OPTION(ignore_index), MEZZO_OPTION(reduction)));
    add<CrossEntropyLoss>("CrossEntropyLoss",
                          MEZZO_ARGUMENTS(MEZZO_OPTION(ignore_index), MEZZO_OPTION(reduction),
                                          MEZZO_OPTION(label_smoothing)));
  }

  std::map<std::type_index, Entry> entries_;
};

#undef MEZZO_ARGUMENTS
#undef MEZZO_OPTION

}  // namespace

std::optional<LayerDescription> describe_layer(const Module& module) {
  const LayerTable::Entry* entry = LayerTable::find(module);
  if (entry == nullptr) return std::nullopt;
  const bool synchronized = module.as<TrackingNorm>() != nullptr && module.shares_statistics();
  return LayerDescription{synchronized ? "SyncBatchNorm" : entry->name, entry->arguments(module)};
}

Recipe built_in_recipe(const Module& module) {
  const LayerTable::Entry* entry = LayerTable::find(module);
  return entry != nullptr ? entry->recipe : Recipe();
}

}  // namespace mezzo::nn
