#include "mezzo/data/data_loader.h"

#include "mezzo/core/current_gpu.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/origin.h"
#include "mezzo/core/recorder.h"
#include "mezzo/data/workers.h"
#include "mezzo/ops/factories.h"

namespace mezzo::data {
namespace {

DataLoaderOptions checked_loader_options(DataLoaderOptions options) {
  MEZZO_CHECK_AS(ValueError,
                 options.batch_size > 0 && options.prefetch_factor > 0 && options.workers >= 0,
                 "DataLoader: batch_size and prefetch_factor must be positive and workers not "
                 "negative, but they are ",
                 options.batch_size, ", ", options.prefetch_factor, " and ", options.workers);
  MEZZO_CHECK_AS(ValueError, !options.shuffle || !options.sampler,
                 "DataLoader: give shuffle or a sampler, not both");
  if (options.shuffle) options.sampler = RandomSampler();
  if (!options.sampler) options.sampler = SequentialSampler();
  return options;
}

/// Pinning starts CUDA on the thread's current GPU, which must be the one that is in use.
void pin_for(Device gpu, Tensors& batch) {
  const auto restore = [before = choose_gpu_for_thread(gpu)](void* /*unused*/) {
    choose_gpu_for_thread(before);
  };
  const std::shared_ptr<void> restorer(nullptr, restore);
  for (Tensor& x : batch) {
    if (x.defined() && x.is_cpu()) x = pin_memory(x);
  }
}

}  // namespace

BatchSource::BatchSource(std::function<int64_t()> dataset_size, Fetch fetch,
                         DataLoaderOptions options)
    : dataset_size_(std::move(dataset_size)),
      fetch_(std::move(fetch)),
      options_(checked_loader_options(std::move(options))),
      seed_(options_.seed ? *options_.seed : randint(INT64_MAX, {}).item<uint64_t>()),
      workers_(make_owned_by_process<Workers>(options_.workers)) {}

const Indices& BatchSource::order() {
  if (order_) return *order_;
  const int64_t count = dataset_size_();
  Indices order = options_.sampler({count, epoch_, seed_});
  for (const int64_t index : order) {
    MEZZO_CHECK_AS(IndexError, index >= 0 && index < count, "DataLoader: the sampler gave index ",
                   index, ", but the data set has ", count, " samples");
  }
  return order_.emplace(std::move(order));
}

int64_t BatchSource::size() {
  const int64_t count = std::ssize(order());
  return options_.drop_last ? count / options_.batch_size : ceil_div(count, options_.batch_size);
}

void BatchSource::move_to(int64_t epoch, int64_t position) {
  workers_->cancel();
  order_.reset();
  epoch_ = epoch;
  position_ = requested_ = position;
}

void BatchSource::start_pass() {
  if (position_ > 0 && !is_restored_) move_to(epoch_ + 1, 0);
}

void BatchSource::request_ahead() {
  const Indices& all = order();
  const int64_t least = options_.drop_last ? options_.batch_size : 1;
  const int64_t ahead = std::max<int64_t>(options_.workers * options_.prefetch_factor, 1);
  while (workers_->pending() < ahead && std::ssize(all) - requested_ >= least) {
    const int64_t end = requested_ + std::min(options_.batch_size, std::ssize(all) - requested_);
    Indices indices(all.begin() + requested_, all.begin() + end);
    // By the place and the first sample, so that neither two batches nor two ranks draw alike.
    const Generator noise = Epoch{0, epoch_, seed_ + indices[0]}.generator(requested_ + 1);
    workers_->request([fetch = fetch_, indices = std::move(indices), noise, to = options_.device] {
      const DefaultGeneratorScope own_draws(noise);
      const Recorder::Scope unrecorded(nullptr);
      const ModesGuard restore;
      modes() = {};
      Tensors batch = fetch(indices);
      if (to && to->is_cuda()) pin_for(*to, batch);
      return batch;
    });
    requested_ = end;
  }
}

std::optional<Tensors> BatchSource::next_in_epoch() {
  forbid_skipping("takes a batch from a loader");
  const ActivityScope activity(Activity::kLoading, "DataLoader");
  is_restored_ = false;
  request_ahead();
  if (workers_->pending() == 0) {
    move_to(epoch_ + 1, 0);
    return std::nullopt;
  }
  position_ += std::min(options_.batch_size, requested_ - position_);
  Tensors batch = workers_->take();
  request_ahead();
  for (Tensor& x : batch) {
    if (x.defined() && options_.device) x = x.to(*options_.device);
  }
  return batch;
}

Tensors BatchSource::next_in_any_epoch() {
  std::optional<Tensors> batch = next_in_epoch();
  if (!batch) batch = next_in_epoch();
  MEZZO_CHECK(batch, "DataLoader: the ", dataset_size_(), " samples give no batch of ",
              options_.batch_size);
  return std::move(*batch);
}

io::Value BatchSource::state_dict() const {
  return io::Dict{{"epoch", epoch_},
                  {"position", position_},
                  {"seed", static_cast<int64_t>(seed_)},
                  {"dataset_size", dataset_size_()}};
}

void BatchSource::load_state_dict(const io::Value& saved) {
  const auto epoch = saved["epoch"].as<int64_t>(), position = saved["position"].as<int64_t>(),
             count = saved["dataset_size"].as<int64_t>();
  MEZZO_CHECK_AS(ValueError, epoch >= 0 && position >= 0,
                 "DataLoader: the saved position is negative");
  MEZZO_CHECK_AS(ValueError, position == 0 || count == dataset_size_(),
                 "DataLoader: the position was saved in a data set of ", count,
                 " samples, but this one has ", dataset_size_());
  seed_ = saved["seed"].as<int64_t>();
  move_to(epoch, position);
  is_restored_ = true;
}

}  // namespace mezzo::data
