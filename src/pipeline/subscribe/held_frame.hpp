#pragma once

#include "pipeline/handles.hpp"
#include "pipeline/subscribe/sequencer.hpp"

namespace framecast::pipeline {

/// A delivered frame that the SDK keeps, and that no stream of the user's has read. Its end releases it.
class HeldFrame {
 public:
  explicit HeldFrame(Delivered&& frame) : connection_(std::move(frame.connection)), id_(frame.id) {}
  HeldFrame(HeldFrame&& other) noexcept = default;
  HeldFrame& operator=(HeldFrame&& other) = delete;
  ~HeldFrame() {
    if (connection_) connection_->release_now(id_, true);
  }

  [[nodiscard]] const Connection& connection() const { return *connection_; }
  [[nodiscard]] const mcast::FrameInfo& info() const { return *connection_->held(id_).info; }
  [[nodiscard]] const std::byte* payload() const { return connection_->held(id_).payload; }
  [[nodiscard]] bool live() const { return connection_->welcome().kind == mcast::SourceKind::live; }
  /// To hold this many of its publisher's is to stop it, or to lose some.
  [[nodiscard]] std::size_t slots() const {
    return std::min(connection_->slots(), connection_->welcome().slots);
  }

  [[nodiscard]] bool aside() const { return id_ >= connection_->slots(); }
  /// See `Lender::set_aside`. Returns whether there was room.
  bool set_aside() {
    id_ = connection_->set_aside(id_).value_or(id_);
    return aside();
  }

  Delivered undo() && { return {std::move(connection_), id_}; }
  Frame give(CudaStream stream) && { return Handles::frame_of(std::move(connection_), id_, stream); }

 private:
  std::shared_ptr<Connection> connection_;
  mcast::SlotId id_;
};

}  // namespace framecast::pipeline
