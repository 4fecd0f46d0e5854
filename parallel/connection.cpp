#include "mezzo/parallel/connection.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <memory>
#include <thread>

#include "mezzo/core/error.h"

namespace mezzo::parallel {
namespace {

// A message is its number of fields, and then each field's length and bytes.
using Length = uint32_t;
constexpr Length kLongest = 1 << 20;

void append(std::string& out, size_t length) {
  const Length word = htonl(static_cast<Length>(length));
  out.append(reinterpret_cast<const char*>(&word), sizeof(word));
}

std::optional<Length> take_length(std::string_view& in) {
  if (in.size() < sizeof(Length)) return {};
  Length word = 0;
  std::memcpy(&word, in.data(), sizeof(word));
  in.remove_prefix(sizeof(word));
  return ntohl(word);
}

/// Empty if it has not all arrived.
std::optional<Message> take_message(std::string_view& in) {
  std::string_view rest = in;
  const auto fields = take_length(rest);
  if (!fields) return {};
  Message message;
  while (message.size() < *fields) {
    const auto length = take_length(rest);
    if (!length || rest.size() < *length) return {};
    message.emplace_back(rest.substr(0, *length));
    rest.remove_prefix(*length);
  }
  in = rest;
  return message;
}

template <class Value>
void set_option(const Socket& socket, int level, int name, const Value& value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

/// Bounds `connect` too.
void limit_sends(const Socket& socket, Duration timeout) {
  set_option(socket, SOL_SOCKET, SO_SNDTIMEO,
             timeval{timeout.count() / 1000, timeout.count() % 1000 * 1000});
}

using Resolved = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Resolved resolve(const char* address, int port, int family = AF_UNSPEC) {
  const addrinfo wanted{.ai_flags = AI_PASSIVE, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = getaddrinfo(address, std::to_string(port).c_str(), &wanted, &found);
  MEZZO_CHECK(status == 0, "cannot find the machine '", address != nullptr ? address : "",
              "': ", gai_strerror(status));
  return {found, freeaddrinfo};
}

/// While nothing listens on a port of its own machine, a socket may happen to connect to itself.
bool is_bound_to(const Socket& socket, const addrinfo& place) {
  sockaddr_storage own{};
  socklen_t size = sizeof(own);
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &size);
  return size == place.ai_addrlen && std::memcmp(&own, place.ai_addr, size) == 0;
}

}  // namespace

Socket::~Socket() {
  if (is_open()) close(descriptor_);
}

Connection::Connection(Socket socket, Duration timeout) : socket_(std::move(socket)) {
  set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
  limit_sends(socket_, timeout);
}

Connection Connection::to(const std::string& address, int port, Duration timeout) {
  const Resolved found = resolve(address.c_str(), port);
  const auto deadline = Clock::now() + timeout;
  for (;;) {
    Socket socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    limit_sends(socket, timeout);
    if (connect(socket.get(), found->ai_addr, found->ai_addrlen) == 0 &&
        !is_bound_to(socket, *found))
      return {std::move(socket), timeout};
    const char* reason = std::strerror(errno);
    MEZZO_CHECK(Clock::now() < deadline, "rank 0 did not start listening on ", address, ':', port,
                " within ", std::chrono::duration<double>(timeout).count(), " s: ", reason);
    std::this_thread::sleep_for(Duration(20));
  }
}

std::string Connection::own_address() const {
  sockaddr_storage own{};
  socklen_t size = sizeof(own);
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&own), &size);
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(reinterpret_cast<sockaddr*>(&own), size, text.data(), text.size(), nullptr, 0,
              NI_NUMERICHOST);
  return text.data();
}

void Connection::send(const std::vector<Message>& messages) const {
  std::string bytes;
  for (const Message& message : messages) {
    append(bytes, message.size());
    for (const std::string& field : message) {
      append(bytes, field.size());
      bytes += field;
    }
  }
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::optional<std::vector<Message>> Connection::receive() {
  std::array<char, 1 << 14> block;
  const ssize_t count = recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return {};
  unread_.append(block.data(), std::max<ssize_t>(count, 0));
  std::vector<Message> messages;
  std::string_view rest = unread_;
  while (auto message = take_message(rest)) {
    if (message->empty()) return {};
    messages.push_back(std::move(*message));
  }
  if (rest.size() > kLongest) return {};
  unread_.erase(0, unread_.size() - rest.size());
  return messages;
}

Socket listen_on(const std::string& address, int port) {
  Resolved found = resolve(address.c_str(), port);
  // A machine's own name often resolves, on that machine, to an address that no other can reach.
  if (!is_loopback(address)) found = resolve(nullptr, port, found->ai_family);
  Socket listener(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  MEZZO_CHECK(bind(listener.get(), found->ai_addr, found->ai_addrlen) == 0 &&
                  listen(listener.get(), SOMAXCONN) == 0,
              "rank 0 cannot listen on port ", port, ": ", std::strerror(errno),
              "; choose another with MEZZO_MASTER_PORT");
  return listener;
}

Socket accept_from(const Socket& listener) {
  return Socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
}

void wait_for_any(const std::vector<const Socket*>& sockets, Duration timeout) {
  std::vector<pollfd> watched;
  watched.reserve(sockets.size());
  for (const Socket* socket : sockets) watched.push_back({socket->get(), POLLIN, 0});
  poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1" || address == "localhost";
}

}  // namespace mezzo::parallel
