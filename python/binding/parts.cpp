#include "ends.hpp"

namespace framecast::python {

NamedParts parts_of(const nb::list& given) {
  std::vector<NamedParts::Part> parts;
  for (const nb::handle item : given) {
    const Options fields(nb::cast<nb::dict>(item));
    NamedParts::Part& part = parts.emplace_back();
    fields.text("name", part.name);
    fields.read("shape", part.shape, "whole numbers, from 1");
    fields.choice("dtype", part.dtype, DType::cf128);
    fields.flag("varies", part.varies);
  }
  return NamedParts(std::move(parts));
}

void bind_parts(nb::module_& module) {
  nb::class_<NamedParts>(module, "NamedParts")
      .def("__init__",
           [](NamedParts* self, const std::string& format, const Attributes& attributes) {
             new (self) NamedParts(NamedParts::of({.format = format, .attributes = attributes}));
           })
      .def("all",
           [](const NamedParts& parts) {
             nb::list all;
             for (const NamedParts::Part& part : parts.all())
               all.append(nb::make_tuple(part.name, part.shape, to_string(part.dtype), part.varies));
             return all;
           })
      .def("frame_bytes", &NamedParts::frame_bytes)
      .def("offset", &NamedParts::offset)
      .def("shape", &NamedParts::shape);
}

}  // namespace framecast::python
