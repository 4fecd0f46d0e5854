#pragma once

#include "mezzo/core/primitives/fused.h"
