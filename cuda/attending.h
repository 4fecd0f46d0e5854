#pragma once

#include "mezzo/core/primitives/attending.h"
