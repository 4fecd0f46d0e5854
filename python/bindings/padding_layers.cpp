#include "mezzo/nn/padding.h"
#include "mezzo/python/bindings/per_axis.h"

namespace mezzo::python {
namespace {

using namespace mezzo::nn;

template <int kAxes>
void bind_layers(Scopes& scopes) {
  using ConstantPad = Pad<kAxes, PadMode::kConstant>;
  const Field padding = per_axis(required("padding", &PadOptions::padding));
  bind_module<ConstantPad>(scopes.nn, name_with_axes("ConstantPad", kAxes), "Pads with a value.",
                           {padding, required("value", &PadOptions::value)});
  bind_module<ZeroPad<kAxes>, ConstantPad>(scopes.nn, name_with_axes("ZeroPad", kAxes),
                                           "Pads with zeros.", {padding});
  bind_module<Pad<kAxes, PadMode::kReflect>>(scopes.nn, name_with_axes("ReflectionPad", kAxes),
                                             "Pads with a mirror image of the border.", {padding});
  bind_module<Pad<kAxes, PadMode::kReplicate>>(scopes.nn, name_with_axes("ReplicationPad", kAxes),
                                               "Pads by repeating the edge.", {padding});
}

const Binding kBinding([](Scopes& scopes) {
  bind_layers<1>(scopes);
  bind_layers<2>(scopes);
  bind_layers<3>(scopes);
});

}  // namespace
}  // namespace mezzo::python
