#include "mezzo/parallel/placement.h"

#include <array>
#include <charconv>
#include <cstdlib>

#include "mezzo/core/error.h"

namespace mezzo::parallel {
namespace {

/// The names of a launcher's variables.
struct Launcher {
  const char *rank, *size, *local_rank, *local_size, *job;
};

// The innermost first: mpirun may run under Slurm, and torchrun under either.
constexpr std::array<Launcher, 4> kLaunchers = {{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "SLURM_JOB_ID"},
    // A batch script has a SLURM_PROCID too, but only srun's tasks have a step.
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE",
     "SLURM_JOB_ID"},
}};

std::string text(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<int> number(const char* name) {
  const std::string value = text(name);
  if (value.empty()) return {};
  int result = -1;
  const char* end = std::from_chars(value.data(), value.data() + value.size(), result).ptr;
  MEZZO_CHECK_AS(ValueError, *end == '\0' && result >= 0, name, " must be a whole number, but is '",
                 value, "'");
  return result;
}

/// Whether srun started the ranks themselves. If it started only a launcher on each machine, or on
/// some, then its step says nothing about where the job's ranks are.
bool is_slurm_step(const Launcher& launcher) {
  const std::string size = text(launcher.size);
  return !size.empty() && text("SLURM_STEP_NUM_TASKS") == size &&
         text("SLURM_PROCID") == text(launcher.rank);
}

int port_of(const Launcher& launcher) {
  if (const auto port = number("MEZZO_MASTER_PORT")) return *port;
  if (const auto port = number("MASTER_PORT")) {
    // torchrun's agent listens on MASTER_PORT itself, and another job's is often on the next.
    constexpr int kDistance = 10000;
    if (text("TORCHELASTIC_USE_AGENT_STORE") != "True") return *port;
    return *port >= 2 * kDistance ? *port - kDistance : *port + kDistance;
  }
  const std::string job =
      text(launcher.job) + (is_slurm_step(launcher) ? text("SLURM_STEP_ID") : "");
  if (job.empty()) return Placement().port;
  // Below the ports that the system hands out, and seldom the same for two jobs.
  return 20000 + static_cast<int>(std::hash<std::string>()(job) % 10000);
}

std::string address_of(const Launcher& launcher) {
  std::string given = text("MASTER_ADDR");
  const std::string size = text(launcher.size);
  const bool is_step = is_slurm_step(launcher);
  if ((!size.empty() && text(launcher.local_size) == size) ||
      (is_step && text("SLURM_STEP_NUM_NODES") == "1") || given == "localhost")
    return Placement().address;
  if (!given.empty()) return given;
  const std::string nodes = is_step ? text("SLURM_STEP_NODELIST") : "";
  return first_slurm_node(nodes.empty() ? text("SLURM_NODELIST") : nodes);
}

}  // namespace

std::optional<Placement> Placement::from_environment() {
  for (const Launcher& launcher : kLaunchers) {
    const auto rank = number(launcher.rank), size = number(launcher.size);
    if (!rank || !size) continue;
    const int local_rank =
        number(launcher.local_rank).value_or(number("SLURM_LOCALID").value_or(*rank));
    return Placement{*rank, *size, local_rank, address_of(launcher), port_of(launcher)};
  }
  return {};
}

Placement Placement::of(int rank, int world_size) {
  Placement placement{rank, world_size, rank};
  if (!text("MASTER_ADDR").empty()) placement.address = address_of(kLaunchers[0]);
  placement.port = port_of(kLaunchers[0]);
  return placement;
}

std::string first_slurm_node(const std::string& list) {
  std::string name;
  bool in_range = false, past_first = false;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      in_range = letter == '[';
      past_first = false;
    } else if (!in_range && letter == ',') {
      break;
    } else {
      past_first |= in_range && (letter == ',' || letter == '-');
      if (!past_first) name += letter;
    }
  }
  return name;
}

}  // namespace mezzo::parallel
