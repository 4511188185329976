#include "mcast/udp/segment_peer.hpp"

#include "engine/log.hpp"
#include "engine/net/tcp.hpp"
#include "framecast/core/error.hpp"

namespace framecast::mcast::udp {
namespace {

constexpr Duration kProbeInterval = std::chrono::milliseconds(250);
// TCP would repeat an unanswered call ever more slowly, and be late to notice that the host is back.
constexpr Duration kCallLimit = std::chrono::seconds(2);

}  // namespace

Time SegmentPeer::advance(Time now) {
  if (closing() && (stream_.flushed() || now >= linger_until_)) stream_.reset();
  const Time due = stream_.advance(now);
  prove_until_ = std::min(prove_until_, now + kCallLimit);
  if (probe_ && !proven_ && engine::await_connection(probe_->fd(), {}) == true) {
    proven_ = true;
    refused_ = false;
  }
  const bool proving = !proven_ && !refused_ && now < prove_until_;
  if (!proving && (stream_.flushed() || now - stream_.silent_since() < kProbeInterval)) {
    probe_.reset();
  } else if (now - probed_at_ >= kProbeInterval) {
    probe(now);
  }
  return probe_ ? std::min(due, probed_at_ + kProbeInterval) : due;
}

// A stopped process leaves the connection in its listener's queue, where the kernel acknowledges its bytes.
void SegmentPeer::probe(Time now) try {
  probed_at_ = now;
  if (probe_) {
    std::byte byte{};
    if (probe_->ending().why.empty()) probe_->read({&byte, 1});
    refused_ = probe_->ending().refused;
    if (engine::await_connection(probe_->fd(), {}) == true && probe_->unanswered() == Duration()) {
      host_answered_at_ = now;
      iovec part{&byte, 1};
      probe_->write({&part, 1});
    }
    if (probe_->ending().why.empty() && now - std::max(called_at_, host_answered_at_) < kCallLimit) return;
  }
  probe_ = engine::connect_tcp(interface_, listener_);
  called_at_ = now;
} catch (const Error& error) {
  engine::log_info(error.what());  // It has no descriptor, or its address has changed.
}

Duration SegmentPeer::unanswered(Time now) const {
  return stream_.flushed() ? Duration() : now - std::max(stream_.silent_since(), host_answered_at_);
}

}  // namespace framecast::mcast::udp
