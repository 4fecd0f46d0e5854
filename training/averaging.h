#pragma once

#include "mezzo/nn/module.h"

namespace mezzo {

/// Makes each parameter of `averaged`, a clone of `model`, `decay` times itself plus the rest of
/// the model's, and copies the buffers. A fixed decay gives a moving average. For the plain mean of
/// n + 1 models, as in stochastic weight averaging, it is n / (n + 1).
void update_average(nn::Module& averaged, const nn::Module& model, double decay);

}  // namespace mezzo
