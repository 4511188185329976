#include "ends.hpp"

namespace framecast::python {
namespace {

struct GraphEnd {
  nb::object input;  // These two outlive the graph.
  nb::object output;
  SubscriberEnd* reader;
  Lender lender;
  Graph graph;
};

void make_graph(GraphEnd* self, nb::object input, nb::object output, std::size_t input_bytes,
                std::size_t output_bytes, std::uintptr_t stream) {
  auto* reader = nb::cast<SubscriberEnd*>(input);
  auto* writer = nb::cast<PublisherEnd*>(output);
  Graph graph = unlocked([&] {
    return Graph({reader != nullptr ? &reader->subscriber : nullptr,
                  writer != nullptr ? &writer->publisher : nullptr, input_bytes, output_bytes},
                 pointer_of<CudaStream>(stream));
  });
  const Lender& lender = reader != nullptr ? reader->lender : writer->lender;
  new (self) GraphEnd{std::move(input),
                      std::move(output),
                      reader,
                      {lender.client, lender.memory, nb::none(), true},
                      std::move(graph)};
}

nb::object lend_buffer(nb::handle self, bool output) {
  auto& end = nb::cast<GraphEnd&>(self);
  return Loan::make(end.lender, std::monostate(), output ? end.graph.output() : end.graph.input(),
                    nb::borrow(self));
}

// With `many`, it goes on for the whole time, and so always gives a Miss.
nb::object replay(GraphEnd& end, std::uintptr_t graph, bool many, double seconds) {
  return wait_for(seconds, [&](Timeout timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    for (;;) {
      Result<> result = end.graph.replay(pointer_of<CudaGraph>(graph), timeout);
      if (end.reader != nullptr) result = end.reader->noted(std::move(result));
      if (!many || !result) return result;
      if (std::chrono::steady_clock::now() >= deadline) return Result<>(Outcome::timed_out);
    }
  });
}

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<GraphEnd>(module, "Graph")
      .def("__init__", make_graph, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("buffer", lend_buffer)
      .def("begin",
           [](GraphEnd& end, std::uintptr_t stream) { end.graph.begin(pointer_of<CudaStream>(stream)); })
      .def("end", [](GraphEnd& end, std::uintptr_t stream) { end.graph.end(pointer_of<CudaStream>(stream)); })
      .def("replay", replay);
}

}  // namespace framecast::python
