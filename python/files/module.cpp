// framecast._files: recordings and pictures. It is a module of its own, so that a program that only streams
// loads none of their libraries.
#include <nanobind/ndarray.h>

#include <mutex>

#include "../binding/values.hpp"
#include "files/description_json.hpp"
#include "files/recording/recording_index.hpp"
#include "images/elements.hpp"
#include "images/shrink.hpp"

namespace framecast::python {
namespace {

template <class Item>
nb::bytes bytes_of(std::span<const Item> items) {
  return nb::bytes(items.data(), items.size_bytes());
}

class OpenRecording {
 public:
  explicit OpenRecording(const std::string& path) : index_(path) {}

  [[nodiscard]] bool cut() const { return index_.cut(); }

  [[nodiscard]] nb::dict streams() const {
    nb::dict all;
    for (const auto& [name, stream] : index_.streams()) {
      nb::list events;
      for (const auto& [position, event] : stream.events)
        events.append(nb::make_tuple(position, value_of(event)));
      all[text_of(name)] =
          nb::make_tuple(values_of(stream.descriptions.all()), bytes_of(std::span(stream.rows)), events);
    }
    return all;
  }

  nb::tuple read(const std::string& stream, std::size_t position) {
    std::unique_lock lock(mutex_, std::defer_lock);
    const files::RecordingReader::Payload frame = unlocked([&] {
      lock.lock();
      return index_.read(stream, position);
    });
    return nb::make_tuple(nb::bytearray(frame.bytes.data(), frame.bytes.size()),
                          bytes_of(frame.options.control));
  }

 private:
  std::mutex mutex_;
  files::RecordingIndex index_;
};

nb::tuple shrunk(const std::string& described,
                 const nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>& frame,
                 std::size_t side) {
  const images::Tile tile = unlocked([&] {
    const images::Picture picture(files::parse_description(files::Json::parse(described)),
                                  std::as_bytes(std::span(frame.data(), frame.size())));
    const images::Plot plot = usual_plot(picture);
    if (plot == images::Plot::image) return shrink(picture, {}, side, side);
    return (plot == images::Plot::spectrum ? images::spectrum : images::waveform)(picture, {}, side);
  });
  return nb::make_tuple(bytes_of(std::span(tile.levels)),
                        nb::make_tuple(tile.height, tile.width, tile.channels));
}

void bind_files(nb::module_& module) {
  nb::class_<OpenRecording>(module, "Recording")
      .def("__init__",
           [](OpenRecording* self, const nb::bytes& path) {
             const std::string name(path.c_str(), path.size());
             unlocked([&] { return new (self) OpenRecording(name); });
           })
      .def_prop_ro("cut", &OpenRecording::cut)
      .def("streams", &OpenRecording::streams)
      .def("read", &OpenRecording::read);
  module.def("shrunk", shrunk);
}

}  // namespace
}  // namespace framecast::python

NB_MODULE(_files, module) {  // NOLINT
  framecast::python::bind_files(module);
}
