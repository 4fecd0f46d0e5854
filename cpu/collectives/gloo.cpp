#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

#include <cstdlib>

#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/services/communicator.h"
#include "mezzo/core/views.h"

namespace mezzo::cpu {
namespace {

using Kind = prim::Collective::Kind;
using Op = prim::Collective::Op;

class MeetingStore : public gloo::rendezvous::Store {
 public:
  explicit MeetingStore(const Meeting& meeting) : meeting_(meeting) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    meeting_.set(key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = meeting_.get(key);
    return {value.begin(), value.end()};
  }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) meeting_.get(key);
  }

 private:
  const Meeting& meeting_;
};

template <class T>
void set_operands(gloo::AllreduceOptions& options, const Tensor& x, Op op) {
  using Function = void (*)(void*, const void*, const void*, size_t);
  const std::array<Function, 5> by_op = {gloo::sum<T>, gloo::sum<T>, gloo::product<T>, gloo::min<T>,
                                         gloo::max<T>};
  options.setOutput(x.data<T>(), x.numel());
  options.setReduceFunction(by_op[static_cast<size_t>(op)]);
}

size_t bytes_of(const Tensor& x) { return x.numel() * size_of(x.dtype()); }

class Gloo : public Communicator {
 public:
  explicit Gloo(const Meeting& meeting)
      : context_(std::make_shared<gloo::rendezvous::Context>(meeting.rank, meeting.size)) {
    gloo::transport::tcp::attr place;
    if (const char* interface = std::getenv("GLOO_SOCKET_IFNAME")) {
      place.iface = interface;
    } else {
      place.hostname = meeting.address;
    }
    auto device = gloo::transport::tcp::CreateDevice(place);
    MeetingStore store(meeting);
    context_->setTimeout(meeting.timeout);
    context_->connectFullMesh(store, device);
  }

  void run(const prim::Collective& collective) override {
    const Tensor &input = collective.input, &output = collective.output;
    if (output.numel() == 0) return;
    switch (collective.kind) {
      case Kind::kAllReduce:
        return all_reduce(output, collective.op);
      case Kind::kBroadcast:
        return broadcast(output, collective.root);
      case Kind::kAllGather:
        return all_gather(output, input);
      case Kind::kReduceScatter:
        return reduce_scatter(output, input, collective.op);
    }
  }

 private:
  void all_reduce(const Tensor& x, Op op) const {
    const Tensor wide = is_half(x.dtype()) ? cast(x, kFloat32) : x;
    gloo::AllreduceOptions options(context_);
    switch (wide.dtype()) {
      case kFloat32:
        set_operands<float>(options, wide, op);
        break;
      case kFloat64:
        set_operands<double>(options, wide, op);
        break;
      case kInt8:
        set_operands<int8_t>(options, wide, op);
        break;
      case kInt32:
        set_operands<int32_t>(options, wide, op);
        break;
      case kInt64:
        set_operands<int64_t>(options, wide, op);
        break;
      default:
        set_operands<uint8_t>(options, wide, op);
    }
    gloo::allreduce(options);
    if (op == Op::kAverage) {
      store(x, formula([](Expr sum, Expr count) { return sum / count; }, wide, context_->size));
    } else if (!wide.is(x)) {
      copy(x, wide);
    }
  }

  void broadcast(const Tensor& x, int root) const {
    gloo::BroadcastOptions options(context_);
    options.setOutput(x.data<char>(), bytes_of(x));
    options.setRoot(root);
    gloo::broadcast(options);
  }

  void all_gather(const Tensor& output, const Tensor& input) const {
    gloo::AllgatherOptions options(context_);
    options.setInput(input.data<char>(), bytes_of(input));
    options.setOutput(output.data<char>(), bytes_of(output));
    gloo::allgather(options);
  }

  /// Gloo's own takes neither a deadline nor every number of ranks.
  void reduce_scatter(const Tensor& output, const Tensor& input, Op op) const {
    const Tensor parts = copy_of(views::reshape(input, {context_->size, output.numel()}));
    all_reduce(parts, op);
    copy(views::reshape(output, {output.numel()}), views::select(parts, 0, context_->rank));
  }

  std::shared_ptr<gloo::rendezvous::Context> context_;
};

std::shared_ptr<Communicator> connect(const Meeting& meeting, Device /*device*/) {
  return std::make_shared<Gloo>(meeting);
}

}  // namespace
}  // namespace mezzo::cpu

extern "C" const mezzo::CollectiveLibrary mezzo_collectives{mezzo::cpu::connect};
