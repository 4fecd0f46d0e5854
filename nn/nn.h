#pragma once

// Every module, and the ops that models are written with.
#include "mezzo/nn/clip.h"
#include "mezzo/nn/dropout.h"
#include "mezzo/nn/embedding.h"
#include "mezzo/nn/linear.h"
#include "mezzo/nn/recurrent.h"
#include "mezzo/ops/ops.h"
