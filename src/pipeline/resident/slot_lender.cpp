#include "pipeline/resident/slot_lender.hpp"

#include "engine/fail.hpp"

namespace framecast::pipeline {
namespace {

constexpr std::uint32_t kRingBits = 8;
constexpr std::size_t kRingSize = 1U << kRingBits;

}  // namespace

// The other half of the window is for frames that subscribers have. Each frame may take two entries.
SlotLender::SlotLender(std::shared_ptr<PublisherCore> core, detail::Control& control, Losses& losses,
                       CudaStream stream)
    : core_(std::move(core)),
      losses_(losses),
      stream_(stream),
      most_(std::min(divide_up(core_->slots(), 2), kRingSize / 2)),
      rings_(core_->device().allocate_words(kRingSize * (sizeof(detail::Entry) + sizeof(std::uint32_t)))),
      lent_(most_) {
  core_->refuse_if_resident();
  const mcast::local::WindowTail tail = core_->prepare_tail(stream, true);
  if (tail.data == nullptr || core_->takes_promises()) {
    engine::fail(ErrorCode::invalid_argument,
                 "a resident kernel's output must offer local, from a window that is not adopted, and cannot "
                 "be early");
  }
  auto* published = reinterpret_cast<detail::Entry*>(rings_.data());
  link_ = {&control,
           reinterpret_cast<std::uint32_t*>(published + kRingSize),
           published,
           kRingBits,
           reinterpret_cast<detail::Entry*>(tail.ring()),
           static_cast<std::uint32_t>(std::countr_zero(tail.entries())),
           core_->slot_array().data,
           core_->slot_array().stride,
           core_->description().frame_bytes,
           core_->begin_resident(),
           tail.lost()};
}

SlotLender::~SlotLender() {
  if (set_aside_) core_->give_back(*set_aside_, stream_);
  while (!lent_.empty()) core_->give_back(lent_.pop(), stream_);
  core_->end_resident();
}

bool SlotLender::publish(const std::function<void()>& check) {
  const std::uint64_t before = published_;
  engine::Unordered written(core_->device());
  for (; !lent_.empty(); ++entries_) {
    detail::Entry& entry = link_.published[entries_ % kRingSize];
    if (std::atomic_ref(entry.stamp).load(std::memory_order_acquire) != entries_ + 1) break;
    check();
    if (entry.bytes == detail::kLost) {
      losses_.pass_on(*core_, entry.index);
      continue;
    }
    const FrameOptions options{entry.bytes, entry.index};
    core_->publish(1, [this](std::size_t) { return lent_.front(); }, written, {&options, 1});
    lent_.pop();
    ++published_;
  }
  return published_ != before;
}

bool SlotLender::lend() {
  if (lent_.size() == most_) {
    core_->check_running();
    return false;
  }
  const Result<> got = core_->acquire(most_ - lent_.size(), {}, [&](mcast::SlotId slot) {
    if (core_->payload(slot) != core_->slot_array().at(slot)) {
      set_aside_ = slot;
      return;
    }
    const std::uint64_t number = published_ + lent_.size();
    std::atomic_ref(const_cast<std::uint32_t&>(link_.free[number % kRingSize]))
        .store(detail::lap_tag(number, kRingBits) | slot, std::memory_order_release);
    lent_.push(slot);
  });
  if (got.outcome() >= Outcome::ended) got.check();
  return static_cast<bool>(got);
}

}  // namespace framecast::pipeline
