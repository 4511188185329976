#include "ends.hpp"
#include "values.hpp"

namespace framecast::python {
namespace {

struct GatherEnd {
  Lender lender;
  Gather gather;
};

void make_gather(GatherEnd* self, const Client& client, const std::string& stream, nb::dict fields,
                 nb::dict reading) {
  const Options given(std::move(fields));
  GatherOptions options{.subscriber = subscriber_options(Options(std::move(reading)))};
  given.read("sources", options.sources, "whole numbers, from 0");
  given.count("depth", options.depth);
  given.count("step", options.step);
  given.seconds("deadline", options.deadline);
  given.count("blocks", options.blocks);
  Gather gather = unlocked([&] { return Gather(client, stream, options); });
  new (self) GatherEnd{{client, options.subscriber.memory, nb::none(), true}, std::move(gather)};
}

nb::object lend_block(const Lender& lender, Gather::Block block) {
  const std::span<const std::uint8_t> present = block.present();
  const auto* data = block.as<std::uint8_t>();
  const nb::object facts =
      nb::make_tuple(block.index(), block.step(), block.rows(), nb::bytes(present.data(), present.size()),
                     block.present_data() - data);
  return nb::make_tuple(Loan::make(lender, std::move(block), data), facts);
}

}  // namespace

void bind_gather(nb::module_& module) {
  module.def("describe_block", [](Loan& loan) { return value_of(loan.as<Gather::Block>().description()); });
  nb::class_<GatherEnd>(module, "Gather")
      .def("__init__", make_gather)
      .def("next",
           [](GatherEnd& end, double seconds) {
             return wait_for(
                 seconds, [&](Timeout timeout) { return end.gather.next(timeout); },
                 [&](Gather::Block block) { return lend_block(end.lender, std::move(block)); });
           })
      .def("stats",
           [](const GatherEnd& end) {
             const GatherStats stats = end.gather.stats();
             return nb::make_tuple(stats.blocks, stats.present, stats.absent, stats.late, stats.others,
                                   stats.copied);
           })
      .def("accounts", [](const GatherEnd& end) { return values_of(end.gather.subscriber().accounts()); })
      .def("close", [](GatherEnd& end) { unlocked([&] { end.gather.close(); }); });
}

}  // namespace framecast::python
