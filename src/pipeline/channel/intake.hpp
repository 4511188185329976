#pragma once

#include "engine/fail.hpp"
#include "framecast/core/limits.hpp"
#include "pipeline/channel/pipe.hpp"

namespace framecast::pipeline {

/// Even an empty message takes room.
constexpr std::uint64_t cost_of(std::size_t bytes) {
  return std::max<std::size_t>(bytes, 4096);
}

/// Puts a peer's messages together from their chunks. It does no I/O, and believes no size.
class Intake {
 public:
  /// Messages over `max_sent_bytes` are offered rather than sent. They go to `pool`, or else the host.
  Intake(std::size_t max_sent_bytes, BlockPool* pool) : max_sent_bytes_(max_sent_bytes), pool_(pool) {}

  /// `taken_cost` is that of the messages that the user has taken. Gives a message that is now whole. Throws
  /// if the peer has broken the rules.
  std::optional<Parcel> accept(const Label& label, ConstBytes chunk, std::uint64_t taken_cost) {
    using Kind = Label::Kind;
    if (label.kind == Kind::begin || label.kind == Kind::offer) begin(label, taken_cost);
    if (label.kind != Kind::begin && label.kind != Kind::more) return std::nullopt;
    if (!incoming_ || offer_ || chunk.size() > incoming_->host.size() - filled_) {
      engine::fail(ErrorCode::system, "it sent more than it announced");
    }
    copy_bytes(chunk, incoming_->host.data() + std::exchange(filled_, filled_ + chunk.size()));
    return filled_ == incoming_->host.size() ? std::exchange(incoming_, std::nullopt) : std::nullopt;
  }

  /// Gives an offered message, once the pipe has fetched it.
  std::optional<Parcel> fetch(Pipe& pipe) {
    if (!offer_ || !incoming_ || !pipe.fetch(*incoming_, *offer_)) return std::nullopt;
    offer_.reset();
    return std::exchange(incoming_, std::nullopt);
  }

  /// For the next connection, on which a message that is not whole here comes again.
  [[nodiscard]] Intake successor(std::size_t max_sent_bytes, BlockPool* pool) const {
    Intake next(max_sent_bytes, pool);
    next.cost_ = incoming_ ? cost_ - last_cost_ : cost_;
    return next;
  }

 private:
  void begin(const Label& label, std::uint64_t taken_cost) {
    const bool offered = label.kind == Label::Kind::offer;
    last_cost_ = cost_of(std::min<std::uint64_t>(label.first, limits::kMessageBytes + 1));
    cost_ += last_cost_;
    if (incoming_ || cost_ - taken_cost > limits::kMessageBytes ||
        offered != (label.first > max_sent_bytes_)) {
      engine::fail(ErrorCode::system, "it sent a message that it may not");
    }
    incoming_ = Parcel::make(label.first, offered ? pool_ : nullptr);
    filled_ = 0;
    if (offered) offer_ = label;
  }

  std::size_t max_sent_bytes_;
  BlockPool* pool_;
  std::optional<Parcel> incoming_;
  std::optional<Label> offer_;
  std::size_t filled_ = 0;
  std::uint64_t cost_ = 0;
  std::uint64_t last_cost_ = 0;
};

}  // namespace framecast::pipeline
