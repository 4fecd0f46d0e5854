#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

/// The TCP connections over which ranks meet and watch each other. They never carry tensors.
namespace mezzo::parallel {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

/// A verb, and then its arguments.
using Message = std::vector<std::string>;

class Socket {
 public:
  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  int get() const { return descriptor_; }
  bool is_open() const { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

class Connection {
 public:
  Connection() = default;
  /// A send gives up after `timeout`.
  Connection(Socket socket, Duration timeout);
  /// Tries until something listens there, and raises after `timeout`.
  static Connection to(const std::string& address, int port, Duration timeout);

  const Socket& socket() const { return socket_; }
  /// The address of this end.
  std::string own_address() const;

  /// A broken connection is left for `receive` to report.
  void send(const std::vector<Message>& messages) const;
  /// What has arrived, without waiting. Empty once the other end has closed, or has sent nonsense.
  std::optional<std::vector<Message>> receive();

 private:
  Socket socket_;
  std::string unread_;
};

/// Listens on `address` alone if that is a loopback address, and otherwise on all of the machine's.
Socket listen_on(const std::string& address, int port);
/// Not open if nobody is waiting.
Socket accept_from(const Socket& listener);

/// Returns when one of the sockets has something to read, or after `timeout`.
void wait_for_any(const std::vector<const Socket*>& sockets, Duration timeout);

bool is_loopback(const std::string& address);

}  // namespace mezzo::parallel
