#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <cstdlib>
#include <mutex>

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
    if (output.defined() && output.numel() == 0) return;
    switch (collective.kind) {
      case Kind::kAllReduce:
        return all_reduce(output, collective.op);
      case Kind::kBroadcast:
        return broadcast(output, collective.root);
      case Kind::kAllGather:
        return all_gather(output, input);
      case Kind::kReduceScatter:
        return reduce_scatter(output, input, collective.op);
      case Kind::kExchange:
        return exchange(collective);
    }
  }

  void abort(const std::string& /*reason*/) override {
    const std::scoped_lock lock(mutex_);
    is_aborted_ = true;
    for (const std::weak_ptr<Buffer>& awaited : awaited_) {
      if (const auto buffer = awaited.lock()) {
        buffer->abortWaitSend();
        buffer->abortWaitRecv();
      }
    }
  }

 private:
  using Buffer = gloo::transport::UnboundBuffer;

  /// Gloo ends the process if a message is too long for its buffer. With the size in the slot, such
  /// a pair never meets, and waits until the job has found out and aborts it.
  static uint64_t slot_of(const prim::Collective::Parcel& parcel) {
    constexpr uint64_t kUnusedByGloo = uint64_t{1} << 63;
    const Tensor& data = parcel.data;
    return kUnusedByGloo | std::hash<std::string>()(concat(parcel.tag, data.dtype(), data.numel()));
  }

  std::shared_ptr<Buffer> buffer_for(const Tensor& data) {
    std::shared_ptr<Buffer> buffer = context_->createUnboundBuffer(data.data(), bytes_of(data));
    const std::scoped_lock lock(mutex_);
    MEZZO_CHECK(!is_aborted_, "a message was given up");
    std::erase_if(awaited_, [](const auto& old) { return old.expired(); });
    awaited_.push_back(buffer);
    return buffer;
  }

  void exchange(const prim::Collective& collective) {
    std::vector<std::shared_ptr<Buffer>> sends, receives;
    for (const auto& parcel : collective.received)
      receives.emplace_back(buffer_for(parcel.data))->recv(parcel.peer, slot_of(parcel));
    for (const auto& parcel : collective.sent)
      sends.emplace_back(buffer_for(parcel.data))->send(parcel.peer, slot_of(parcel));
    for (const auto& buffer : receives) MEZZO_CHECK(buffer->waitRecv(), "a message was given up");
    for (const auto& buffer : sends) MEZZO_CHECK(buffer->waitSend(), "a message was given up");
  }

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
  std::mutex mutex_;
  std::vector<std::weak_ptr<Buffer>> awaited_;
  bool is_aborted_ = false;
};

std::shared_ptr<Communicator> connect(const Meeting& meeting, Device /*device*/) {
  return std::make_shared<Gloo>(meeting);
}

}  // namespace
}  // namespace mezzo::cpu

extern "C" const mezzo::CollectiveLibrary mezzo_collectives{mezzo::cpu::connect};
