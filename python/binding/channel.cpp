#include "loan.hpp"
#include "values.hpp"

namespace framecast::python {
namespace {

struct ChannelEnd {
  Lender lender;
  Channel channel;
};

}  // namespace

void bind_channel(nb::module_& module) {
  nb::class_<ChannelEnd>(module, "Channel")
      .def("__init__",
           [](ChannelEnd* self, const Client& client, const std::string& name, const std::string& peer,
              nb::dict fields) {
             const Options given(std::move(fields));
             ChannelOptions options;
             given.memory(options.memory);
             given.choice("transport", options.transport, Transport::local);
             given.seconds("silence_limit", options.silence_limit);
             Channel channel = unlocked([&] { return client.channel(name, peer, options); });
             new (self) ChannelEnd{{client, options.memory}, std::move(channel)};
           })
      .def("send",
           [](ChannelEnd& end, std::uintptr_t address, std::size_t bytes, std::uintptr_t stream,
              double seconds) {
             return wait_for(seconds, [&](Timeout timeout) {
               return end.channel.send(pointer_of<const void*>(address), bytes, timeout,
                                       pointer_of<CudaStream>(stream));
             });
           })
      .def("receive",
           [](ChannelEnd& end, double seconds) {
             return wait_for(
                 seconds, [&](Timeout timeout) { return end.channel.receive(timeout); },
                 [&](Channel::Message message) {
                   const std::size_t bytes = message.size();
                   const void* data = message.data();
                   return nb::make_tuple(Loan::make(end.lender, std::move(message), data), bytes);
                 });
           })
      .def("path",
           [](ChannelEnd& end, double seconds) {
             return wait_for(
                 seconds, [&](Timeout timeout) { return end.channel.path(timeout); },
                 [](const Path& path) { return value_of(path); });
           })
      .def("finish",
           [](ChannelEnd& end, double seconds) {
             return wait_for(seconds, [&](Timeout timeout) { return end.channel.finish(timeout); });
           })
      .def("close", [](ChannelEnd& end) { unlocked([&] { end.channel.abort(); }); });
}

}  // namespace framecast::python
