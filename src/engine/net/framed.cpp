#include "engine/net/framed.hpp"

#include <endian.h>

#include <cstring>

namespace framecast::engine {

FramedConnection::FramedConnection(const Setup& setup, std::unique_ptr<ByteStream> stream)
    : poller_(setup.poller),
      tag_(setup.tag),
      stream_(std::move(stream)),
      largest_input_(setup.largest_input) {
  input_.resize(kBurst * (sizeof(Length) + largest_input_));
  lengths_.reserve(kMostMessages);
  parts_.reserve(3 * kMostMessages);
  poller_.add(stream_->fd(), tag_);
}

void FramedConnection::add(ConstBytes head, ConstBytes body) {
  if (lengths_.size() == kMostMessages) flush();
  lengths_.push_back(htole32(static_cast<Length>(head.size() + body.size())));
  for (const ConstBytes part : {ConstBytes(std::as_bytes(std::span(&lengths_.back(), 1))), head, body}) {
    if (!part.empty()) parts_.push_back({const_cast<std::byte*>(part.data()), part.size()});
  }
}

void FramedConnection::flush() {
  if (backlog() > 0) {
    iovec waiting{&output_[written_], backlog()};
    written_ += std::min(backlog(), stream_->write({&waiting, 1}));
  }
  if (written_ >= backlog()) {  // So that each byte is moved at most once.
    output_.erase(output_.begin(), output_.begin() + static_cast<std::ptrdiff_t>(std::exchange(written_, 0)));
  }
  std::size_t taken = backlog() == 0 && !parts_.empty() ? stream_->write(parts_) : 0;
  for (const iovec& part : parts_) {
    const auto* start = static_cast<const std::byte*>(part.iov_base);
    const std::size_t done = std::min(taken, part.iov_len);
    output_.insert(output_.end(), start + done, start + part.iov_len);
    taken -= done;
  }
  parts_.clear();
  lengths_.clear();
  update_interest();
}

bool FramedConnection::send(ConstBytes message) {
  if (backlog() > 0) flush();
  if (backlog() > 0) return false;
  add(message, {});
  flush();
  return true;
}

void FramedConnection::pause(bool paused) {
  paused_ = paused;
  update_interest();
}

void FramedConnection::update_interest() {
  // One-shot, because a hang-up is reported whatever was asked for.
  const std::uint32_t interest =
      (paused_ ? EPOLLONESHOT : EPOLLIN) | (backlog() > 0 ? stream_->room_event() : 0U);
  if (std::exchange(interest_, interest) != interest) poller_.change(stream_->fd(), tag_, interest);
}

std::optional<ConstBytes> FramedConnection::receive() {
  while (fault().empty()) {
    const ConstBytes unread = ConstBytes(input_).first(filled_).subspan(consumed_);
    Length length = 0;
    if (unread.size() >= sizeof length) std::memcpy(&length, unread.data(), sizeof length);
    length = le32toh(length);
    if (length > largest_input_) {
      garbled_.why = "the peer sent something that is not a Framecast message";
      break;
    }
    if (unread.size() >= sizeof length + length) {
      consumed_ += sizeof length + length;
      return unread.subspan(sizeof length, length);
    }
    if (std::exchange(refilled_, false)) break;
    std::memmove(input_.data(), unread.data(), unread.size());
    consumed_ = 0;
    filled_ = unread.size();
    const std::size_t count = stream_->read(Bytes(input_).subspan(filled_));
    if (count == 0) break;
    filled_ += count;
    refilled_ = true;
  }
  return std::nullopt;
}

}  // namespace framecast::engine
