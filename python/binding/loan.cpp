#include "loan.hpp"

#include <algorithm>

#include "values.hpp"

namespace framecast::python {

Loan::~Loan() {
  if (spent_ || (streams_.empty() && !tentative_)) return;
  try {
    CudaStream stream = last_stream();
    if (auto* message = std::get_if<Channel::Message>(&held_)) {
      unlocked([&] { message->release(stream); });
    } else if (auto* block = std::get_if<Gather::Block>(&held_)) {
      block->release(stream);
    } else if (tentative_) {
      if (PyErr_Occurred() != nullptr) judge(false);
      std::get<Frame>(held_).release_tentatively(stream);
    } else {
      auto* frame = std::get_if<Frame>(&held_);
      frame != nullptr ? frame->release(stream) : std::get<Slot>(held_).release(stream);
    }
  } catch (const std::exception&) {
    return;  // After a GPU fault or a fork, it only goes.
  }
}

nb::object Loan::part_of(nb::handle whole, std::size_t offset) {
  auto& outer = nb::cast<Loan&>(whole);
  nb::object made = make(outer.lender_, std::monostate(), static_cast<const std::byte*>(outer.data_) + offset,
                         nb::borrow(whole));
  nb::cast<Loan&>(made).whole_ = outer.whole_ != nullptr ? outer.whole_ : &outer;
  return made;
}

void Loan::use_on(std::uintptr_t stream, nb::object owner) {
  (whole_ != nullptr ? whole_ : this)->note_stream(stream, std::move(owner));
}

void Loan::note_stream(std::uintptr_t stream, nb::object owner) {
  if (lender_.memory.kind == Memory::Kind::host || std::holds_alternative<std::monostate>(held_)) return;
  auto* handle = pointer_of<CudaStream>(stream);
  if (std::ranges::count(streams_, handle) == 0) {
    streams_.push_back(lender_.client.join_streams(lender_.memory, {&handle, 1}));
    if (const auto* frame = std::get_if<Frame>(&held_)) frame->wait_on(handle);
    if (auto* slot = std::get_if<Slot>(&held_)) slot->wait_on(handle);
  }
  const auto same = [&](const nb::object& kept) { return kept.is(owner); };
  if (!owner.is_none() && std::ranges::none_of(stream_owners_, same))
    stream_owners_.push_back(std::move(owner));
}

CudaStream Loan::last_stream(std::span<Loan* const> loans) {
  std::vector<CudaStream> streams;
  for (const Loan* loan : loans) {
    for (CudaStream stream : loan->streams_) {
      if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
    }
  }
  if (streams.size() <= 1) return streams.empty() ? nullptr : streams.front();
  return loans.front()->lender_.client.join_streams(loans.front()->memory(), streams);
}

CudaStream Loan::last_stream() {
  if (streams_.size() <= 1) return streams_.empty() ? nullptr : streams_.front();
  Loan* self = this;
  return last_stream({&self, 1});
}

void Loan::judge(bool done) {
  if (auto* frame = std::get_if<Frame>(&held_)) frame->judge(done, last_stream());
  tentative_ = false;
}

void bind_loan(nb::module_& module) {
  nb::class_<Loan>(module, "Loan")
      .def_prop_ro("address", [](const Loan& loan) { return reinterpret_cast<std::uintptr_t>(loan.data()); })
      .def("use_on", &Loan::use_on, nb::arg("stream"), nb::arg("owner").none())
      .def("part", Loan::part_of)
      .def_prop_ro("writable", &Loan::writable)
      .def("read",
           [](Loan& loan, std::uintptr_t address, std::size_t bytes) {
             const std::span into(pointer_of<std::byte*>(address), bytes);
             std::visit(
                 [&](const auto& held) {
                   if constexpr (requires { held.read(into); }) {
                     unlocked([&] { held.read(into); });
                   } else {
                     throw Error(ErrorCode::invalid_argument, "a slot on a GPU can only be read there");
                   }
                 },
                 loan.held());
           })
      .def("wait",
           [](Loan& loan, double seconds) {
             return wait_for(seconds, [&](Timeout timeout) { return loan.as<Frame>().wait(timeout); });
           })
      .def("queue_write",
           [](Loan& loan, std::uintptr_t address, std::size_t bytes, std::uintptr_t stream) {
             auto* slot = std::get_if<Slot>(&loan.held());
             if (slot == nullptr) return false;
             loan.use_on(stream, nb::none());
             slot->queue_write({pointer_of<const std::byte*>(address), bytes},
                               pointer_of<CudaStream>(stream));
             return true;
           })
      .def("write",
           [](Loan& loan, std::uintptr_t address, std::size_t bytes, Place from, std::uintptr_t stream) {
             unlocked([&] {
               loan.as<Slot>().write({pointer_of<const std::byte*>(address), bytes}, memory_of(from),
                                     pointer_of<CudaStream>(stream));
             });
           })
      .def("description", [](Loan& loan) { return value_of(std::get<Frame>(loan.held()).description()); })
      .def("stream_name", [](Loan& loan) { return loan.as<Frame>().stream_name(); })
      .def("judge", &Loan::judge);
}

}  // namespace framecast::python
