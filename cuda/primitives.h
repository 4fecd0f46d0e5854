#pragma once

// The `run` of every primitive that has a CUDA form.

#include "mezzo/cuda/library_calls.h"
#include "mezzo/cuda/normalizing.h"
#include "mezzo/cuda/ordering.h"
#include "mezzo/cuda/own_kernels.h"
#include "mezzo/cuda/spatial.h"
