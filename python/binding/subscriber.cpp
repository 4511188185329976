#include "ends.hpp"
#include "values.hpp"

namespace framecast::python {
namespace {

/// A frame's fields, copied so that they can be read after its release.
struct FrameFacts {
  std::uint64_t source;
  std::uint64_t epoch;
  std::uint64_t sequence;
  std::uint64_t index;
  std::int64_t capture_time_ns;
  std::string control;
  unsigned attempt;
  bool required;
  bool copied;
};

// With a prototype, gives the package's own Frame. Otherwise, what the package needs to make one.
nb::object lend(const Lender& lender, Frame frame, const Prototype* like = nullptr) {
  const std::span<const std::byte> control = frame.control();
  const nb::object facts = nb::inst_alloc(nb::type<FrameFacts>());
  const auto& made = *new (nb::inst_ptr<FrameFacts>(facts))
                         FrameFacts{frame.source(),
                                    frame.epoch(),
                                    frame.sequence(),
                                    frame.index(),
                                    frame.capture_time().count(),
                                    {reinterpret_cast<const char*>(control.data()), control.size()},
                                    frame.attempt(),
                                    frame.required(),
                                    frame.copied()};
  nb::inst_mark_ready(facts);
  const std::size_t bytes = frame.size();
  const void* data = frame.data();
  const nb::object loan = Loan::make(lender, std::move(frame), data);
  return like != nullptr ? like->make({loan, facts})
                         : nb::make_tuple(loan, facts, bytes, made.epoch, made.required);
}

// Those that only the list refers to go together. Tensors keep the rest.
void finish_frames(const nb::list& loans) {
  std::vector<Loan*> together;
  for (std::size_t place = 0; place < loans.size(); ++place) {
    PyObject* item = PyList_GetItem(loans.ptr(), static_cast<Py_ssize_t>(place));
    Loan& loan = nb::cast<Loan&>(nb::handle(item));
    if (Py_REFCNT(item) == 1 && (together.empty() || together.front()->memory() == loan.memory())) {
      together.push_back(&loan);
    } else {
      loan.judge(true);
    }
  }
  CudaStream stream = Loan::last_stream(together);
  std::vector<Frame> frames;
  for (Loan* loan : together) {
    frames.push_back(std::move(std::get<Frame>(loan->held())));
    loan->spend();
  }
  Frame::done(frames, stream);
}

std::optional<Range> range_of(const Options& given, const char* name) {
  std::pair<std::size_t, std::optional<std::size_t>> ends;
  if (!given.read(name, ends, "a slice of whole numbers, from 0")) return std::nullopt;
  return Range{ends.first, ends.second};
}

}  // namespace

SubscriberOptions subscriber_options(const Options& given) {
  SubscriberOptions options;
  given.memory(options.memory);
  given.choice("delivery", options.delivery, Delivery::worker);
  given.count("slots", options.slots);
  given.choice("transport", options.transport, Transport::local);
  given.text("name", options.name);
  given.read("shape", options.shape, "whole numbers, from 0");
  if (DType dtype{}; given.choice("dtype", dtype, DType::cf128)) options.dtype = dtype;
  given.seconds("silence_limit", options.silence_limit);
  given.flag("require_gpu_direct", options.require_gpu_direct);
  given.seconds("deadline", options.deadline);
  given.text("group", options.group);
  given.count("attempts", options.attempts);
  given.count("history", options.history);
  given.count("publishers", options.publishers);
  given.flag("busy_poll", options.busy_poll);
  given.seconds("restart_limit", options.restart_limit);
  given.flag("persistent", options.persistent);
  given.flag("early", options.early);
  given.count("threads", options.threads);
  given.flag("writable", options.writable);
  given.flag("forward", options.forward);
  given.read("sources", options.sources, "whole numbers, from 0");
  options.rows = range_of(given, "part");
  options.bytes = range_of(given, "byte_range");
  given.flag("ordered", options.ordered);
  given.seconds("patience", options.patience);
  return options;
}

nb::object lend_frame(const Lender& lender, Frame frame) {
  return lend(lender, std::move(frame));
}

void bind_subscriber(nb::module_& module) {
  module.def("finish_frames", finish_frames);

  nb::class_<FrameFacts>(module, "FrameFacts")
      .def_ro("source", &FrameFacts::source)
      .def_ro("epoch", &FrameFacts::epoch)
      .def_ro("sequence", &FrameFacts::sequence)
      .def_ro("index", &FrameFacts::index)
      .def_ro("capture_time_ns", &FrameFacts::capture_time_ns)
      .def_prop_ro(
          "control",
          [](const FrameFacts& facts) { return nb::bytes(facts.control.data(), facts.control.size()); })
      .def_ro("attempt", &FrameFacts::attempt)
      .def_ro("required", &FrameFacts::required)
      .def_ro("copied", &FrameFacts::copied);

  nb::class_<SubscriberEnd>(module, "Subscriber")
      .def("__init__",
           [](SubscriberEnd* self, const Client& client, const std::string& stream, nb::dict given) {
             const SubscriberOptions options = subscriber_options(Options(std::move(given)));
             Subscriber subscriber = unlocked([&] { return client.subscriber(stream, options); });
             if (!options.writable && options.memory.kind != Memory::Kind::cuda) explain_writes_to_frames();
             new (self)
                 SubscriberEnd{{client, options.memory, nb::none(), options.writable}, std::move(subscriber)};
           })
      .def("make_frames_like",
           [](SubscriberEnd& end, nb::handle example, const std::vector<std::string>& shared,
              std::uint64_t epoch, std::size_t bytes) {
             end.frames.emplace(example, std::vector<std::string>{"_loan", "_facts"}, shared);
             end.frames_like = {epoch, bytes};
           })
      .def("next",
           [](SubscriberEnd& end, std::uintptr_t stream, double seconds) {
             return wait_for(
                 seconds,
                 [&](Timeout timeout) {
                   return end.noted(end.subscriber.next(timeout, pointer_of<CudaStream>(stream)));
                 },
                 [&](Frame frame) {
                   const bool usual = end.frames && end.frames_like == std::pair(frame.epoch(), frame.size());
                   return lend(end.lender, std::move(frame), usual ? &*end.frames : nullptr);
                 });
           })
      .def("next_batch",
           [](SubscriberEnd& end, std::size_t most, std::uintptr_t stream, double seconds) {
             std::vector<Frame> frames;
             return wait_for(
                 seconds,
                 [&](Timeout timeout) {
                   return end.noted(
                       end.subscriber.next(frames, most, timeout, pointer_of<CudaStream>(stream)));
                 },
                 [&](std::monostate) {
                   nb::list lent;
                   for (Frame& frame : frames) lent.append(lend(end.lender, std::move(frame)));
                   return lent;
                 });
           })
      .def("receive",
           [](SubscriberEnd& end, std::uintptr_t stream, double seconds) {
             return wait_for(
                 seconds,
                 [&](Timeout timeout) {
                   return end.noted(end.subscriber.receive(timeout, pointer_of<CudaStream>(stream)));
                 },
                 [&](Item item) {
                   auto* frame = std::get_if<Frame>(&item);
                   return frame != nullptr ? lend(end.lender, std::move(*frame))
                                           : value_of(std::get<Event>(item));
                 });
           })
      .def("description",
           [](SubscriberEnd& end, double seconds) {
             return wait_for(
                 seconds, [&](Timeout timeout) { return end.subscriber.description(timeout); },
                 [](const Description& description) { return value_of(description); });
           })
      .def("fd", [](const SubscriberEnd& end) { return end.subscriber.fd(); })
      .def("path",
           [](const SubscriberEnd& end) {
             const std::optional<Path> path = end.subscriber.path();
             return path ? value_of(*path) : nb::none();
           })
      .def("stats", [](const SubscriberEnd& end) { return value_of(end.subscriber.stats()); })
      .def("loss", [](const SubscriberEnd& end) { return text_of(end.subscriber.loss()); })
      .def("accounts", [](const SubscriberEnd& end) { return values_of(end.subscriber.accounts()); })
      .def("end_given", [](const SubscriberEnd& end) { return end.end_given.load(); })
      .def("abort", [](SubscriberEnd& end) { unlocked([&] { end.subscriber.abort(); }); })
      .def("close", [](SubscriberEnd& end) { unlocked([&] { end.subscriber.close(); }); });
}

}  // namespace framecast::python
