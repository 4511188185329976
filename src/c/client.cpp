#include <array>

#include "c/calls.hpp"

namespace framecast::c {
namespace {

static_assert(FRAMECAST_CF128 == static_cast<int>(DType::cf128) &&
              FRAMECAST_CUDA == static_cast<int>(Memory::Kind::cuda) &&
              FRAMECAST_WORKER == static_cast<int>(Delivery::worker) &&
              FRAMECAST_REMARK == static_cast<int>(Marker::Kind::remark) &&
              FRAMECAST_EVENT_UPSTREAM_FAILED == static_cast<int>(Event::Kind::upstream_failed));

thread_local std::string last_error;

framecast_status status_of_code(ErrorCode code, ErrorCause cause) {
  switch (code) {
    case ErrorCode::invalid_argument: return FRAMECAST_INVALID_ARGUMENT;
    case ErrorCode::conflict: return FRAMECAST_CONFLICT;
    case ErrorCode::unavailable: return FRAMECAST_UNAVAILABLE;
    case ErrorCode::unreachable: return FRAMECAST_UNREACHABLE;
    case ErrorCode::exhausted: return FRAMECAST_EXHAUSTED;
    case ErrorCode::system: return FRAMECAST_SYSTEM;
    case ErrorCode::denied: return FRAMECAST_DENIED;
    case ErrorCode::timed_out: return FRAMECAST_TIMED_OUT;
    case ErrorCode::ended: return FRAMECAST_ENDED;
    case ErrorCode::failed: break;
  }
  return cause == ErrorCause::frames_lost ? FRAMECAST_FRAMES_LOST : FRAMECAST_FAILED;
}

}  // namespace

framecast_status status_of_exception() noexcept try { throw; } catch (const Error& error) {
  last_error = error.what();
  return status_of_code(error.code(), error.cause());
} catch (const std::bad_alloc&) {
  last_error = "out of memory";
  return FRAMECAST_EXHAUSTED;
} catch (const std::exception& error) {
  last_error = error.what();
  return FRAMECAST_SYSTEM;
}

framecast_status status_of(Outcome outcome, const std::string& message, ErrorCause cause) {
  const bool ended = outcome == Outcome::ended;
  last_error = !message.empty() ? message : ended ? "the stream has ended" : "the wait timed out";
  if (outcome == Outcome::failed) return status_of_code(ErrorCode::failed, cause);
  return ended ? FRAMECAST_ENDED : FRAMECAST_TIMED_OUT;
}

Transport transport_of(std::int32_t value) {
  constexpr std::array kTransports{Transport::automatic, Transport::local, Transport::rdma, Transport::udp,
                                   Transport::tcp};
  return kTransports.at(enumerator<std::size_t>(value, FRAMECAST_TCP, "transport"));
}

}  // namespace framecast::c

using namespace framecast;
using namespace framecast::c;

const char* framecast_last_error() {
  return last_error.c_str();
}

framecast_status framecast_connect(const framecast_client_options* options, framecast_client** client) {
  return attempt([&] {
    framecast_client*& made = result_at(client, "client");
    const framecast_client_options given = or_zeros(options);
    made = new framecast_client{Client::connect({.control = text_of(given.control),
                                                 .interface = text_of(given.interface_name),
                                                 .tls_ca = text_of(given.tls_ca),
                                                 .tls_certificate = text_of(given.tls_certificate),
                                                 .tls_key = text_of(given.tls_key),
                                                 .token_file = text_of(given.token_file)})};
  });
}

void framecast_client_free(framecast_client* client) {
  delete client;
}
