#include "files/hdf5/nexus_entry.hpp"

#include <fmt/chrono.h>

#include "files/description_json.hpp"
#include "files/npy.hpp"

namespace framecast::files::hdf5 {
namespace {

void set_text(hid_t object, const std::string& name, const std::string& text) {
  const Id naming(H5Pcreate(H5P_ATTRIBUTE_CREATE));
  checked(H5Pset_char_encoding(naming, H5T_CSET_UTF8));
  const char* letters = text.c_str();
  checked(H5Awrite(
      Id(H5Acreate2(object, name.c_str(), text_type(), Id(H5Screate(H5S_SCALAR)), naming, H5P_DEFAULT)),
      text_type(), static_cast<const void*>(&letters)));
}

void add_field(hid_t group, const char* name, const std::string& text) {
  const Id field(
      H5Dcreate2(group, name, text_type(), Id(H5Screate(H5S_SCALAR)), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  const char* letters = text.c_str();
  checked(H5Dwrite(field, text_type(), H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<const void*>(&letters)));
}

Id add_group(hid_t parent, const char* name, const char* nexus_class) {
  Id group(H5Gcreate2(parent, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  set_text(group, "NX_class", nexus_class);
  return group;
}

Id add_entry(hid_t file, const std::string& stream, const Description& description) {
  set_text(file, "NX_class", "NXroot");
  set_text(file, "default", "entry");
  Id entry = add_group(file, "entry", "NXentry");
  set_text(entry, "default", "data");
  add_field(entry, "title", stream);
  add_field(entry, "program_name", "framecast");
  add_field(entry, "start_time", fmt::format("{:%FT%T}Z", fmt::gmtime(std::time(nullptr))));
  const Id described = add_group(entry, "stream", "NXcollection");
  add_field(described, "description", to_text(json_of(description)));
  const Id attributes(H5Gcreate2(described, "attributes", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  for (const auto& [name, value] : description.attributes) {
    if (!name.empty() && name.find('\0') == std::string::npos) set_text(attributes, name, value);
  }
  return entry;
}

}  // namespace

NexusEntry::Events::Events(hid_t entry)
    : markers(add_group(entry, "markers", "NXcollection")),
      missed(add_group(entry, "missed", "NXcollection")),
      publishers(add_group(entry, "publishers", "NXcollection")) {}

NexusEntry::NexusEntry(hid_t file, const Contents& contents, const Description& stated,
                       const Description& stored, std::optional<images::Compression> compression)
    : entry(add_entry(file, contents.stream, stated)),
      frames(add_group(entry, "data", "NXdata")),
      index(&frames.numbers("index")),
      control_bytes(contents.gathered.empty() ? stated.control_bytes : 0) {
  if (contents.gathered.empty()) {
    time = &frames.add("time", type_of(DType::i64));
    set_text(time->id(), "units", "ns");
    source = &frames.numbers("source");
    sequence = &frames.numbers("sequence");
  } else {
    present = &frames.add("present", type_of(DType::boolean), std::vector{contents.gathered.size()});
    set_text(present->id(), "sources", to_text(contents.gathered));
  }
  if (control_bytes > 0) control = &frames.add("control", type_of(DType::u8), std::vector{control_bytes});
  data = &frames.add("data", type_of(stored.dtype), stored.shape, compression);
  set_text(frames.group(), "signal", "data");
  if (!compression && !stored.format.empty()) set_text(data->id(), kFormatAttribute, stored.format);
  if (const auto fields = stored.attributes.find(std::string(kFieldsAttribute));
      fields != stored.attributes.end())
    set_text(data->id(), fields->first, fields->second);
  if (contents.events) events.emplace(entry);
}

void NexusEntry::add(ConstBytes frame, const FrameFacts& facts) {
  data->add(frame);
  index->add_value(facts.index);
  if (present != nullptr) return present->add(facts.present);
  time->add_value(facts.capture_ns);
  source->add_value(facts.source);
  sequence->add_value(facts.sequence);
  if (control == nullptr) return;
  padded_control.assign(facts.control.begin(), facts.control.end());
  padded_control.resize(control_bytes);
  control->add(padded_control);
}

}  // namespace framecast::files::hdf5
