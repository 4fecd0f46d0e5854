#pragma once

// The `run` of every primitive that has a CUDA form.

#include "mezzo/cuda/attending.h"
#include "mezzo/cuda/collective.h"
#include "mezzo/cuda/convolving.h"
#include "mezzo/cuda/fused.h"
#include "mezzo/cuda/linear_loss.h"
#include "mezzo/cuda/map_reduce.h"
#include "mezzo/cuda/matmul.h"
#include "mezzo/cuda/normalizing.h"
#include "mezzo/cuda/ordering.h"
#include "mezzo/cuda/own_kernels.h"
#include "mezzo/cuda/quantizing.h"
#include "mezzo/cuda/recurrent.h"
#include "mezzo/cuda/single_query.h"
#include "mezzo/cuda/spatial.h"
