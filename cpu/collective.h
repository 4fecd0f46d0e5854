#pragma once

#include "mezzo/core/primitives/collective.h"
