// framecast._core: the SDK's calls, each as it is. The package around it gives them Python's habits.
#include <array>

#include "values.hpp"
#include "views.hpp"

namespace framecast::python {
namespace {

// `classes` is a tuple, by code.
void raise_error(const std::exception_ptr& thrown, void* classes) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetObject(PyTuple_GetItem(static_cast<PyObject*>(classes), static_cast<Py_ssize_t>(error.code())),
                    text_of(error.what()).ptr());
  }
}

void bind_client(nb::module_& module) {
  nb::class_<Client>(module, "Client")
      .def("__init__",
           [](Client* self, nb::dict fields) {
             const Options given(std::move(fields));
             ClientOptions options;
             given.text("control", options.control);
             given.text("interface", options.interface);
             given.seconds("timeout", options.timeout);
             given.text("tls_ca", options.tls_ca);
             given.text("tls_certificate", options.tls_certificate);
             given.text("tls_key", options.tls_key);
             given.text("token", options.token);
             given.text("token_file", options.token_file);
             given.count("gpu_direct_send_limit", options.gpu_direct_send_limit);
             given.count("gpu_direct_receive_limit", options.gpu_direct_receive_limit);
             given.text("ports", options.ports);
             given.text("advertise", options.advertise);
             new (self) Client(unlocked([&] { return Client::connect(options); }));
           })
      .def("streams",
           [](const Client& client) { return values_of(unlocked([&] { return client.streams(); })); });
}

void bind_limits(nb::module_& module) {
  nb::dict all;
  for (const auto& [name, limit] : std::initializer_list<std::pair<const char*, std::size_t>>{
           {"frame_bytes", limits::kFrameBytes},
           {"control_bytes", limits::kControlBytes},
           {"slots", limits::kSlots},
           {"subscribers", limits::kSubscribers},
           {"early_subscribers", limits::kEarlySubscribers},
           {"publishers", limits::kPublishers},
           {"streams", limits::kStreams},
           {"members", limits::kMembers},
           {"name_bytes", limits::kNameBytes},
           {"dimensions", limits::kDimensions},
           {"attribute_bytes", limits::kAttributeBytes},
           {"attempts", limits::kAttempts},
           {"message_bytes", limits::kMessageBytes},
           {"unread_markers", limits::kUnreadMarkers},
           {"unread_marker_bytes", limits::kUnreadMarkerBytes},
           {"missed_ranges", limits::kMissedRanges}}) {
    all[name] = limit;
  }
  module.attr("limits") = all;
}

void bind_all(nb::module_& module) {
  nb::set_leak_warnings(false);  // Tensors may outlive the interpreter.
  nb::register_exception_translator(
      raise_error, nb::object(nb::module_::import_("framecast.errors").attr("BY_CODE")).release().ptr());
  module.attr("version") = FRAMECAST_VERSION;
  module.def("cuda_device_count", [] { return unlocked(cuda_device_count); });
  nb::class_<Miss>(module, "Miss")
      .def_prop_ro("outcome", [](const Miss& miss) { return static_cast<int>(miss.outcome); })
      .def_prop_ro("frames_lost", [](const Miss& miss) { return miss.cause == ErrorCause::frames_lost; })
      .def_prop_ro("holds_all_frames",
                   [](const Miss& miss) { return miss.cause == ErrorCause::holds_all_frames; })
      .def_prop_ro("message", [](const Miss& miss) { return text_of(miss.message); });
  bind_limits(module);
  bind_client(module);
  bind_loan(module);
  bind_publisher(module);
  bind_subscriber(module);
  bind_gather(module);
  bind_synchronizer(module);
  bind_parts(module);
  bind_graph(module);
  bind_views(module);
  bind_channel(module);
}

}  // namespace
}  // namespace framecast::python

NB_MODULE(_core, module) {  // NOLINT
  framecast::python::bind_all(module);
}
