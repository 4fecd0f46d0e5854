#include "mezzo/core/stepwise_recurrence.h"
#include "mezzo/cuda/recurrent.h"

namespace mezzo::cuda {

void run(Launcher& /*gpu*/, const prim::CellLoop& forward) { stepwise::run(forward); }
void run(Launcher& /*gpu*/, const prim::CellLoopBackward& backward) { stepwise::run(backward); }

}  // namespace mezzo::cuda
