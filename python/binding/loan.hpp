#pragma once

#include "calls.hpp"

namespace framecast::python {

/// What a publisher, a subscriber or a channel needs in order to lend its memory.
struct Lender {
  Client client;
  Memory memory;
  nb::object window = nb::none();  ///< The user's arrays, if it has adopted them.
};

/// A frame, a slot or a message. Every tensor that views it holds a reference, and the last one's going gives
/// it back, after the work on each CUDA stream that has used it.
class Loan {
 public:
  using Held = std::variant<Frame, Slot, Channel::Message>;

  Loan(Lender lender, Held held, const void* data)
      : lender_(std::move(lender)), held_(std::move(held)), data_(data) {
    const auto* frame = std::get_if<Frame>(&held_);
    tentative_ = frame != nullptr && frame->required();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  static nb::object make(const Lender& lender, Held held, const void* data) {
    return nb::cast(new Loan(lender, std::move(held), data), nb::rv_policy::take_ownership);
  }

  [[nodiscard]] Memory memory() const { return lender_.memory; }
  [[nodiscard]] const void* data() const { return data_; }
  Held& held() { return held_; }

  /// `owner` keeps the stream alive.
  void use_on(std::uintptr_t stream, nb::object owner);
  /// A stream that follows all that any of these loans has been used on.
  static CudaStream last_stream(std::span<Loan* const> loans);
  CudaStream last_stream();
  /// A frame's verdict, which also shows that it is not dropped by an exception.
  void judge(bool done);
  /// Its content has been moved out.
  void spend() { spent_ = true; }
  /// A slot's memory stays while tensors view it, even once it is published and its publisher has gone.
  void keep(nb::object owner) { owners_.push_back(std::move(owner)); }

 private:
  Lender lender_;
  std::vector<nb::object> owners_;
  Held held_;
  const void* data_;
  std::vector<CudaStream> streams_;
  bool spent_ = false;
  bool tentative_ = false;  // A required subscriber's frame, until it has a verdict.
};

}  // namespace framecast::python
