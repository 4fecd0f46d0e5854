#pragma once

#include <optional>
#include <string>

namespace mezzo::parallel {

/// Where this process stands in a job.
struct Placement {
  int rank = 0, world_size = 1;
  /// Among the ranks on this machine.
  int local_rank = 0;
  /// Where rank 0 listens. If that is a loopback address, nothing listens on any other.
  std::string address = "127.0.0.1";
  int port = 29500;

  /// Reads the variables of `mezzo launch` and torchrun, else mpirun's, else Slurm's. Empty if none
  /// of them started this process. The address is empty if the launcher does not give it.
  static std::optional<Placement> from_environment();
  /// For a rank that was started by hand. Reads only MASTER_ADDR and MASTER_PORT.
  static Placement of(int rank, int world_size);
};

/// The first name in a list such as "gpu[03-05,9],login".
std::string first_slurm_node(const std::string& list);

}  // namespace mezzo::parallel
