#pragma once

#include "calls.hpp"

namespace framecast::python {

/// What a publisher, a subscriber or a channel needs in order to lend its memory.
struct Lender {
  Client client;
  Memory memory;
  nb::object window = nb::none();  ///< The user's arrays, if it has adopted them.
  bool writable = false;
};

/// A frame, a slot, a message, a block, a graph's buffer, or a part of one of those. Every tensor that views
/// it holds a reference, and the last one's going gives it back, after the work on each CUDA stream that has
/// used it.
class Loan {
 public:
  using Held = std::variant<Frame, Slot, Channel::Message, Gather::Block, std::monostate>;

  /// `owner` keeps the memory while tensors view it, even once a slot is published and its publisher has
  /// gone.
  Loan(Lender lender, Held held, const void* data, nb::object owner)
      : lender_(std::move(lender)), owner_(std::move(owner)), held_(std::move(held)), data_(data) {
    const auto* frame = std::get_if<Frame>(&held_);
    tentative_ = frame != nullptr && frame->required();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  static nb::object make(const Lender& lender, Held held, const void* data, nb::object owner = {}) {
    nb::object made = nb::inst_alloc(nb::type<Loan>());
    new (nb::inst_ptr<Loan>(made)) Loan(lender, std::move(held), data, std::move(owner));
    nb::inst_mark_ready(made);
    return made;
  }

  /// One that starts within `whole`, and keeps it.
  static nb::object part_of(nb::handle whole, std::size_t offset);

  [[nodiscard]] Memory memory() const { return lender_.memory; }
  [[nodiscard]] const void* data() const { return data_; }
  [[nodiscard]] bool writable() const { return lender_.writable; }
  Held& held() { return held_; }
  template <class Kind>
  Kind& as() {
    if (auto* held = std::get_if<Kind>(&held_)) return *held;
    throw Error(ErrorCode::invalid_argument, "that cannot be done while a graph is captured");
  }

  /// Has the stream wait for an early frame or slot. `owner` keeps the stream alive.
  void use_on(std::uintptr_t stream, nb::object owner);
  /// A stream that follows all that any of these loans has been used on.
  static CudaStream last_stream(std::span<Loan* const> loans);
  CudaStream last_stream();
  /// A frame's verdict, which also shows that it is not dropped by an exception.
  void judge(bool done);
  /// Its content has been moved out.
  void spend() { spent_ = true; }

 private:
  void note_stream(std::uintptr_t stream, nb::object owner);

  Lender lender_;
  nb::object owner_;
  std::vector<nb::object> stream_owners_;
  Loan* whole_ = nullptr;  // The owner, if this is a part.
  Held held_;
  const void* data_;
  std::vector<CudaStream> streams_;
  bool spent_ = false;
  bool tentative_ = false;  // A required subscriber's frame, until it has a verdict.
};

}  // namespace framecast::python
