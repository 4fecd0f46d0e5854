#include "mezzo/python/bindings/layer_twins.h"

#include <typeindex>

#include "mezzo/nn/nn.h"
#include "mezzo/parallel/sync_batch_norm.h"
#include "mezzo/python/bindings/loss_reduction.h"

namespace mezzo::python {
namespace {

using TwinTable = std::map<std::type_index, std::function<LayerTwin(const nn::Module&)>>;

/// The twin's arguments are these fields of the layer's options, in this order.
template <class M, class... Fields>
void add_twin(TwinTable& table, const std::string& name, Fields... fields) {
  table[typeid(M)] = [=](const nn::Module& module) {
    [[maybe_unused]] const auto& layer = static_cast<const M&>(module);
    return LayerTwin{name, py::make_tuple(std::invoke(fields, layer.options)...)};
  };
}

template <class M>
void add_bare_twin(TwinTable& table, const std::string& name) {
  table[typeid(M)] = [name](const nn::Module& /*module*/) { return LayerTwin{name, py::tuple()}; };
}

/// Stands for an argument that C++ lacks, or keeps in a buffer.
constexpr auto kNoArgument = [](const auto& /*options*/) { return py::none(); };

template <class M>
void add_norm_twin(TwinTable& table, const std::string& name) {
  table[typeid(M)] = [name](const nn::Module& module) {
    const auto& [features, eps, momentum, affine, tracks] = static_cast<const M&>(module).options;
    return LayerTwin{module.shares_statistics() ? "SyncBatchNorm" : name,
                     py::make_tuple(features, eps, momentum, affine, tracks)};
  };
}

template <int kAxes>
void add_spatial_twins(TwinTable& table) {
  const auto named = [](const char* stem) { return concat(stem, kAxes, 'd'); };
  using Conv = nn::ConvOptions;
  const auto padding = [](const Conv& options) {
    return options.padding.same ? py::object(py::str("same")) : py::cast(options.padding.sizes);
  };
  add_twin<nn::Conv<kAxes, false>>(table, named("Conv"), &Conv::in_channels, &Conv::out_channels,
                                   &Conv::kernel_size, &Conv::stride, padding, &Conv::dilation,
                                   &Conv::groups, &Conv::bias, &Conv::padding_mode);
  add_twin<nn::Conv<kAxes, true>>(
      table, named("ConvTranspose"), &Conv::in_channels, &Conv::out_channels, &Conv::kernel_size,
      &Conv::stride, padding, &Conv::output_padding, &Conv::groups, &Conv::bias, &Conv::dilation);
  add_norm_twin<nn::TrackingNormNd<nn::BatchNormOptions, kAxes>>(table, named("BatchNorm"));
  add_norm_twin<nn::TrackingNormNd<nn::InstanceNormOptions, kAxes>>(table, named("InstanceNorm"));

  using Max = nn::MaxPoolLayerOptions;
  using Avg = AvgPoolOptions;
  const auto no = [](const auto& /*options*/) { return false; };
  add_twin<nn::MaxPool<kAxes>>(table, named("MaxPool"), &Max::kernel_size, &Max::stride,
                               &Max::padding, &Max::dilation, no, &Max::ceil_mode);
  add_twin<nn::AvgPool<kAxes>>(table, named("AvgPool"), &Avg::kernel_size, &Avg::stride,
                               &Avg::padding, &Avg::ceil_mode, &Avg::count_include_pad,
                               &Avg::divisor_override);
  add_twin<nn::AdaptiveMaxPool<kAxes>>(table, named("AdaptiveMaxPool"),
                                       &nn::AdaptiveMaxPoolOptions::output_size);
  add_twin<nn::AdaptiveAvgPool<kAxes>>(table, named("AdaptiveAvgPool"),
                                       &nn::AdaptiveAvgPoolOptions::output_size);

  const auto amounts = &nn::PadOptions::padding;
  add_twin<nn::ZeroPad<kAxes>>(table, named("ZeroPad"), amounts);
  add_twin<nn::Pad<kAxes, PadMode::kConstant>>(table, named("ConstantPad"), amounts,
                                               &nn::PadOptions::value);
  add_twin<nn::Pad<kAxes, PadMode::kReflect>>(table, named("ReflectionPad"), amounts);
  add_twin<nn::Pad<kAxes, PadMode::kReplicate>>(table, named("ReplicationPad"), amounts);
}

void add_activation_twins(TwinTable& table) {
  using namespace nn;
  add_bare_twin<Sigmoid>(table, "Sigmoid");
  add_bare_twin<LogSigmoid>(table, "LogSigmoid");
  add_bare_twin<Tanh>(table, "Tanh");
  add_bare_twin<Softsign>(table, "Softsign");
  const auto inplace = [](const auto& options) { return options.inplace; };
  add_twin<ReLU>(table, "ReLU", inplace);
  add_twin<ReLU6>(table, "ReLU6", inplace);
  add_twin<SELU>(table, "SELU", inplace);
  add_twin<SiLU>(table, "SiLU", inplace);
  add_twin<Mish>(table, "Mish", inplace);
  add_twin<Hardsigmoid>(table, "Hardsigmoid", inplace);
  add_twin<Hardswish>(table, "Hardswish", inplace);
  add_twin<LeakyReLU>(table, "LeakyReLU", &LeakyReLUOptions::negative_slope, inplace);
  add_twin<ELU>(table, "ELU", &ELUOptions::alpha, inplace);
  add_twin<CELU>(table, "CELU", &ELUOptions::alpha, inplace);
  add_twin<GELU>(table, "GELU", &GELUOptions::approximate);
  add_twin<Softplus>(table, "Softplus", &SoftplusOptions::beta, &SoftplusOptions::threshold);
  add_twin<Hardtanh>(table, "Hardtanh", &HardtanhOptions::min_val, &HardtanhOptions::max_val,
                     inplace);
  add_twin<GLU>(table, "GLU", &GLUOptions::dim);
  add_twin<Softmax>(table, "Softmax", &SoftmaxOptions::dim);
  add_twin<LogSoftmax>(table, "LogSoftmax", &SoftmaxOptions::dim);
  add_twin<PReLU>(table, "PReLU", &PReLUOptions::num_parameters, &PReLUOptions::init);
  add_twin<Dropout>(table, "Dropout", &DropoutOptions::p, inplace);
  add_twin<Dropout1d>(table, "Dropout1d", &DropoutOptions::p, inplace);
  add_twin<Dropout2d>(table, "Dropout2d", &DropoutOptions::p, inplace);
  add_twin<Dropout3d>(table, "Dropout3d", &DropoutOptions::p, inplace);
}

void add_recurrent_twins(TwinTable& table) {
  using Options = nn::RecurrentOptions;
  const auto input = &Options::input_size, hidden = &Options::hidden_size,
             layers = &Options::num_layers;
  const auto bias = &Options::bias, first = &Options::batch_first, both = &Options::bidirectional;
  const auto dropout = &Options::dropout;
  add_twin<nn::LSTM>(table, "LSTM", input, hidden, layers, bias, first, dropout, both,
                     &Options::proj_size);
  add_twin<nn::GRU>(table, "GRU", input, hidden, layers, bias, first, dropout, both);
  add_twin<nn::RNN>(table, "RNN", input, hidden, layers, &Options::nonlinearity, bias, first,
                    dropout, both);
  add_twin<nn::LSTMCell>(table, "LSTMCell", input, hidden, bias);
  add_twin<nn::GRUCell>(table, "GRUCell", input, hidden, bias);
  add_twin<nn::RNNCell>(table, "RNNCell", input, hidden, bias, &Options::nonlinearity);
}

void add_loss_twins(TwinTable& table) {
  using namespace nn;
  const auto reduction = [](const auto& options) { return options.reduction; };
  const auto none = kNoArgument;
  add_twin<MSELoss>(table, "MSELoss", none, none, reduction);
  add_twin<L1Loss>(table, "L1Loss", none, none, reduction);
  add_twin<SmoothL1Loss>(table, "SmoothL1Loss", none, none, reduction, &SmoothL1LossOptions::beta);
  add_twin<HuberLoss>(table, "HuberLoss", reduction, &HuberLossOptions::delta);
  add_twin<KLDivLoss>(table, "KLDivLoss", none, none, reduction, &KLDivLossOptions::log_target);
  const auto ignored = &CrossEntropyOptions::ignore_index;
  add_twin<NLLLoss>(table, "NLLLoss", none, none, ignored, none, reduction);
  add_twin<CrossEntropyLoss>(table, "CrossEntropyLoss", none, none, ignored, none, reduction,
                             &CrossEntropyOptions::label_smoothing);
  add_twin<BCELoss>(table, "BCELoss", none, none, none, reduction);
  add_twin<BCEWithLogitsLoss>(table, "BCEWithLogitsLoss", none, none, none, reduction);
}

TwinTable twin_table() {
  using namespace nn;
  TwinTable table;
  add_bare_twin<Module>(table, "Module");
  add_bare_twin<ModuleList>(table, "ModuleList");
  add_bare_twin<Sequential>(table, "Sequential");
  add_bare_twin<Identity>(table, "Identity");
  add_twin<Linear>(table, "Linear", &LinearOptions::in_features, &LinearOptions::out_features,
                   &LinearOptions::bias);
  add_twin<Embedding>(table, "Embedding", &EmbeddingOptions::num_embeddings,
                      &EmbeddingOptions::embedding_dim, &EmbeddingOptions::padding_idx);
  add_twin<Flatten>(table, "Flatten", &FlattenOptions::start_dim, &FlattenOptions::end_dim);
  add_twin<Unflatten>(table, "Unflatten", &UnflattenOptions::dim,
                      &UnflattenOptions::unflattened_size);
  add_twin<LayerNorm>(table, "LayerNorm", &LayerNormOptions::normalized_shape,
                      &LayerNormOptions::eps, &LayerNormOptions::elementwise_affine,
                      &LayerNormOptions::bias);
  add_twin<RMSNorm>(table, "RMSNorm", &RMSNormOptions::normalized_shape, &RMSNormOptions::eps,
                    &RMSNormOptions::elementwise_affine);
  add_twin<GroupNorm>(table, "GroupNorm", &GroupNormOptions::num_groups,
                      &GroupNormOptions::num_channels, &GroupNormOptions::eps,
                      &GroupNormOptions::affine);
  add_norm_twin<parallel::SyncBatchNorm>(table, "SyncBatchNorm");
  using Resize = InterpolateOptions;
  add_twin<Upsample>(table, "Upsample", &Resize::size, &Resize::scale_factor, &Resize::mode,
                     &Resize::align_corners, &Resize::recompute_scale_factor);
  add_twin<PixelShuffle>(table, "PixelShuffle", &PixelShuffleOptions::factor);
  add_twin<PixelUnshuffle>(table, "PixelUnshuffle", &PixelShuffleOptions::factor);
  add_spatial_twins<1>(table);
  add_spatial_twins<2>(table);
  add_spatial_twins<3>(table);
  add_activation_twins(table);
  add_recurrent_twins(table);
  add_loss_twins(table);
  return table;
}

}  // namespace

std::optional<LayerTwin> layer_twin_of(const nn::Module& module) {
  static const TwinTable kTable = twin_table();
  const auto found = kTable.find(typeid(module));
  return found != kTable.end() ? std::optional(found->second(module)) : std::nullopt;
}

}  // namespace mezzo::python
