#pragma once

#include <map>

#include "mezzo/capture/record/recording.h"

namespace mezzo::capturing {

/// Gives a parameter one gradient for all the recordings of a step, so that a new input shape takes
/// no more memory, and a recording that adds to the gradient can follow any of the others.
class SharedGradients {
 public:
  /// Moves the gradients that a finished recording has made to where earlier ones put theirs.
  void share(Recording& recording);

 private:
  /// The gradients in each storage, by their owners, whom the recordings keep alive too.
  std::map<std::vector<const TensorImpl*>, std::vector<std::weak_ptr<TensorImpl>>> gradients_;
};

}  // namespace mezzo::capturing
