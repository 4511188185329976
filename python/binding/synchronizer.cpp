#include "ends.hpp"

namespace framecast::python {
namespace {

struct SynchronizerEnd {
  nb::list owners;  // Of the next.
  std::vector<SubscriberEnd*> inputs;
  Synchronizer synchronizer;
};

void make_synchronizer(SynchronizerEnd* self, nb::list owners, nb::dict fields) {
  const Options given(std::move(fields));
  SynchronizerOptions options;
  given.seconds("within", options.within);
  given.seconds("patience", options.patience);
  std::vector<SubscriberEnd*> inputs;
  std::vector<Subscriber*> subscribers;
  for (const nb::handle owner : owners)
    subscribers.push_back(&inputs.emplace_back(&nb::cast<SubscriberEnd&>(owner))->subscriber);
  Synchronizer synchronizer(subscribers, options);
  new (self) SynchronizerEnd{std::move(owners), std::move(inputs), std::move(synchronizer)};
}

}  // namespace

void bind_synchronizer(nb::module_& module) {
  nb::class_<SynchronizerEnd>(module, "Synchronizer")
      .def("__init__", make_synchronizer)
      .def("next",
           [](SynchronizerEnd& end, double seconds) {
             return wait_for(
                 seconds, [&](Timeout timeout) { return end.synchronizer.next(timeout); },
                 [&](std::vector<Frame> frames) {
                   nb::list lent;
                   for (std::size_t place = 0; place < frames.size(); ++place)
                     lent.append(lend_frame(end.inputs[place]->lender, std::move(frames[place])));
                   return lent;
                 });
           })
      .def("unmatched", [](const SynchronizerEnd& end) { return end.synchronizer.unmatched(); });
}

}  // namespace framecast::python
