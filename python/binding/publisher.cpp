#include "ends.hpp"
#include "values.hpp"

namespace framecast::python {
namespace {

PublisherOptions publisher_options(const Options& given) {
  PublisherOptions options;
  given.read("shape", options.shape, "whole numbers, from 0");
  given.choice("dtype", options.dtype, DType::cf128);
  given.read("strides", options.strides, "whole numbers of bytes, from 0");
  given.text("format", options.format);
  given.count("frame_bytes", options.frame_bytes);
  given.count("control_bytes", options.control_bytes);
  given.read("attributes", options.attributes, "a dict of strings to strings");
  given.memory(options.memory);
  given.count("slots", options.slots);
  given.choice("transport", options.transport, Transport::local);
  given.count("source", options.source);
  given.text("name", options.name);
  given.seconds("stall_limit", options.stall_limit);
  given.count("mtu", options.mtu);
  given.flag("require_gpu_direct", options.require_gpu_direct);
  given.count("history", options.history);
  given.read("required", options.required, "a list of names");
  given.flag("busy_poll", options.busy_poll);
  given.read("repair_budget", options.repair_budget, "a number");
  given.flag("live", options.live);
  given.flag("patient", options.patient);
  given.flag("early", options.early);
  given.count("threads", options.threads);
  given.count("partitions", options.partitions);

  std::uintptr_t address = 0;
  given.count("window_address", address);
  options.window.data = pointer_of<void*>(address);
  given.count("window_bytes", options.window.bytes);
  given.count("window_stride", options.window.stride);
  std::vector<std::uintptr_t> buffers;
  given.read("window_buffers", buffers, "addresses");
  for (const std::uintptr_t buffer : buffers) options.window.buffers.push_back(pointer_of<void*>(buffer));
  if (nb::list parts; given.read("parts", parts, "a list"))
    return parts_of(parts).describe(std::move(options));
  return options;
}

// The control block stays in the dictionary.
FrameOptions frame_options(const Options& given) {
  FrameOptions options;
  given.count("nbytes", options.bytes);
  given.count("index", options.index);
  given.count("source", options.source);
  if (std::int64_t time = 0; given.read("capture_time_ns", time, "a whole number of nanoseconds"))
    options.capture_time = std::chrono::nanoseconds(time);
  if (nb::bytes control; given.read("control", control, "bytes"))
    options.control = {static_cast<const std::byte*>(control.data()), control.size()};
  return options;
}

// For any kind but a marker.
Event event_of(const Options& given) {
  Event event;
  given.choice("kind", event.kind, Event::Kind::upstream_failed);
  given.count("source", event.source);
  given.count("count", event.missed.count);
  given.choice("cause", event.missed.cause, Missed::Cause::other_source);
  given.text("message", event.message);
  given.flag("voided", event.voided);
  given.count("unknown_from", event.unknown_from);
  return event;
}

nb::object lend(nb::handle owner, const Lender& lender, Slot slot) {
  const std::size_t index = slot.index();
  const void* data = slot.data();
  return nb::make_tuple(Loan::make(lender, std::move(slot), data, nb::borrow(owner)), index);
}

// Gives the package's own Slot, for no stream of the user's.
nb::object acquire_slot(nb::handle self, double seconds) {
  auto& end = nb::cast<PublisherEnd&>(self);
  return wait_for(
      seconds, [&](Timeout timeout) { return end.publisher.acquire(timeout); },
      [&](Slot slot) {
        if (!end.slots) throw Error(ErrorCode::invalid_argument, "there is no slot to copy");
        const nb::int_ index(slot.index());
        const void* data = slot.data();
        return end.slots->make({Loan::make(end.lender, std::move(slot), data, nb::borrow(self)), index});
      });
}

nb::object acquire_slots(nb::handle self, std::size_t most, std::uintptr_t stream, double seconds) {
  auto& end = nb::cast<PublisherEnd&>(self);
  std::vector<Slot> slots;
  return wait_for(
      seconds,
      [&](Timeout timeout) {
        return end.publisher.acquire(slots, most, timeout, pointer_of<CudaStream>(stream));
      },
      [&](std::monostate) {
        nb::list lent;
        for (Slot& slot : slots) lent.append(lend(self, end.lender, std::move(slot)));
        return lent;
      });
}

// `given` is None, the frame's size, or a dictionary.
std::uint64_t publish_slot(PublisherEnd& end, Loan& loan, nb::handle given, Loan* made_from) {
  FrameOptions options;
  if (nb::isinstance<nb::dict>(given)) {
    options = frame_options(Options(nb::borrow<nb::dict>(given)));
  } else if (!given.is_none()) {
    options.bytes = nb::cast<std::size_t>(given);
  }
  Slot& slot = loan.as<Slot>();
  const std::uint64_t sequence =
      made_from != nullptr ? end.publisher.publish(std::move(slot), std::as_const(made_from->as<Frame>()),
                                                   loan.last_stream(), options)
                           : end.publisher.publish(std::move(slot), loan.last_stream(), options);
  loan.spend();
  return sequence;
}

std::uint64_t publish_slots(PublisherEnd& end, const std::vector<Loan*>& loans,
                            const std::vector<nb::dict>& given) {
  std::vector<FrameOptions> options;
  options.reserve(given.size());
  for (const nb::dict& each : given)
    options.push_back(each.empty() ? FrameOptions() : frame_options(Options(each)));
  CudaStream stream = Loan::last_stream(loans);
  std::vector<Slot> slots;
  slots.reserve(loans.size());
  for (Loan* loan : loans) slots.push_back(std::move(std::get<Slot>(loan->held())));
  try {
    const std::uint64_t sequence = end.publisher.publish(slots, stream, options);
    for (Loan* loan : loans) loan->spend();
    return sequence;
  } catch (const Error&) {
    for (std::size_t place = loans.size(); place-- > 0;)
      std::get<Slot>(loans[place]->held()) = std::move(slots[place]);
    throw;
  }
}

}  // namespace

void bind_publisher(nb::module_& module) {
  nb::class_<PublisherEnd>(module, "Publisher")
      .def("__init__",
           [](PublisherEnd* self, const Client& client, const std::string& stream, nb::dict given,
              nb::object window) {
             const PublisherOptions options = publisher_options(Options(std::move(given)));
             Publisher publisher = unlocked([&] { return client.publisher(stream, options); });
             new (self) PublisherEnd{{client, options.memory, std::move(window), true}, std::move(publisher)};
           })
      .def("make_slots_like",
           [](PublisherEnd& end, nb::handle example, const std::vector<std::string>& shared) {
             end.slots.emplace(example, std::vector<std::string>{"_loan", "index"}, shared);
           })
      .def("acquire", acquire_slot)
      .def("acquire_batch", acquire_slots)
      .def("publish", publish_slot, nb::arg(), nb::arg().none(), nb::arg().none())
      .def("publish_batch", publish_slots)
      .def("mark",
           [](PublisherEnd& end, std::uint8_t kind, nb::dict fields) {
             const Options given(std::move(fields));
             Marker marker{static_cast<Marker::Kind>(kind)};
             std::optional<std::uint64_t> source;
             given.read("metadata", marker.metadata, "a dict of strings to strings");
             given.count("source", source);
             end.publisher.mark(marker, source);
           })
      .def("declare_dropped",
           [](PublisherEnd& end, nb::dict fields) {
             std::uint64_t count = 0;
             std::optional<std::uint64_t> source;
             const Options given(std::move(fields));
             given.count("count", count);
             given.count("source", source);
             end.publisher.declare_dropped(count, source);
           })
      .def("pass_on", [](PublisherEnd& end,
                         nb::dict fields) { end.publisher.pass_on(event_of(Options(std::move(fields)))); })
      .def("flush",
           [](PublisherEnd& end, double seconds) {
             return wait_for(seconds, [&](Timeout timeout) { return end.publisher.flush(timeout); });
           })
      .def("wait_for_subscribers",
           [](PublisherEnd& end, std::size_t count, double seconds) {
             return wait_for(seconds,
                             [&](Timeout timeout) { return end.publisher.wait_for(count, timeout); });
           })
      .def("wait_for",
           [](PublisherEnd& end, const std::vector<std::string>& names, double seconds) {
             return wait_for(seconds,
                             [&](Timeout timeout) { return end.publisher.wait_for(names, timeout); });
           })
      .def("finish",
           [](PublisherEnd& end, double seconds) {
             return wait_for(seconds, [&](Timeout timeout) { return end.publisher.finish(timeout); });
           })
      .def("fail",
           [](PublisherEnd& end, const std::string& reason, double seconds) {
             return wait_for(seconds, [&](Timeout timeout) { return end.publisher.fail(reason, timeout); });
           })
      .def("close", [](PublisherEnd& end) { unlocked([&] { end.publisher.abort(); }); })
      .def("description", [](const PublisherEnd& end) { return value_of(end.publisher.description()); })
      .def("epoch", [](const PublisherEnd& end) { return end.publisher.epoch(); })
      .def("paths", [](const PublisherEnd& end) { return values_of(end.publisher.paths()); })
      .def("stats", [](const PublisherEnd& end) { return value_of(end.publisher.stats()); })
      .def("groups", [](const PublisherEnd& end) { return values_of(end.publisher.groups()); });
}

}  // namespace framecast::python
