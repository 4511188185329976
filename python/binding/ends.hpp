#pragma once

#include <atomic>

#include "loan.hpp"
#include "prototype.hpp"

namespace framecast::python {

struct PublisherEnd {
  Lender lender;
  Publisher publisher;
  std::optional<Prototype> slots{};
};

struct SubscriberEnd {
  Lender lender;
  Subscriber subscriber;
  std::atomic<bool> end_given = false;
  std::optional<Prototype> frames{};  ///< Of the epoch and the size below.
  std::pair<std::uint64_t, std::size_t> frames_like{};

  template <class Value>
  Result<Value> noted(Result<Value> result) {
    if (result.outcome() != Outcome::timed_out) end_given.store(!result, std::memory_order_relaxed);
    return result;
  }
};

SubscriberOptions subscriber_options(const Options& given);
/// What the package needs to make its Frame.
nb::object lend_frame(const Lender& lender, Frame frame);
/// From a list of dictionaries, as `NamedParts.all` gives.
NamedParts parts_of(const nb::list& given);

/// From now on, a write to a read-only frame in host memory says so before it ends the process.
void explain_writes_to_frames();

}  // namespace framecast::python
