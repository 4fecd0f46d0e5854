#pragma once

// Every module, and the ops that models are written with.
#include "mezzo/nn/activation.h"
#include "mezzo/nn/attention.h"
#include "mezzo/nn/clip.h"
#include "mezzo/nn/clone.h"
#include "mezzo/nn/composite_layers.h"
#include "mezzo/nn/composite_losses.h"
#include "mezzo/nn/convolution.h"
#include "mezzo/nn/dropout.h"
#include "mezzo/nn/embedding.h"
#include "mezzo/nn/init.h"
#include "mezzo/nn/layer.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/loss.h"
#include "mezzo/nn/module.h"
#include "mezzo/nn/module_list.h"
#include "mezzo/nn/norm.h"
#include "mezzo/nn/padding.h"
#include "mezzo/nn/pooling.h"
#include "mezzo/nn/recurrent.h"
#include "mezzo/nn/sequential.h"
#include "mezzo/nn/shaping.h"
#include "mezzo/nn/stateless.h"
#include "mezzo/nn/transformer.h"
#include "mezzo/nn/transformer_stacks.h"
#include "mezzo/nn/upsampling.h"
#include "mezzo/nn/vector_quantizer.h"
#include "mezzo/nn/weight_norm.h"
#include "mezzo/ops/ops.h"

// Where libtorch keeps these.
namespace mezzo::nn {
namespace functional = mezzo;
namespace utils {
using nn::clip_grad_norm_, nn::clip_grad_value_;
}
}  // namespace mezzo::nn
