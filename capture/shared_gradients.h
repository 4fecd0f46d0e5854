#pragma once

#include <map>

#include "mezzo/capture/recording.h"

namespace mezzo::capturing {

/// Gives a parameter one gradient for all the recordings of a step, so that a new input shape takes
/// no more memory, and a recording that adds to the gradient can follow any of the others.
class SharedGradients {
 public:
  /// Moves the gradients that a finished recording has made to where earlier ones put theirs.
  void share(Recording& recording);

 private:
  /// By owner, whom the recordings that hold the gradient keep alive too.
  std::map<const TensorImpl*, std::weak_ptr<TensorImpl>> gradients_;
};

}  // namespace mezzo::capturing
