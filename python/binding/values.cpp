#include "values.hpp"

namespace framecast::python {
namespace {

template <class Value>
nb::object plain(const Value& value) {
  if constexpr (std::is_same_v<Value, std::string>) {
    return text_of(value);
  } else if constexpr (std::is_same_v<Value, Attributes>) {
    nb::dict attributes;
    for (const auto& [name, text] : value) attributes[text_of(name)] = text_of(text);
    return attributes;
  } else if constexpr (std::is_enum_v<Value>) {
    return text_of(to_string(value));
  } else {
    return nb::cast(value);
  }
}

void fill(nb::dict& /*into*/) {}

template <class Value, class... Rest>
void fill(nb::dict& into, const char* name, const Value& value, const Rest&... rest) {
  into[name] = plain(value);
  fill(into, rest...);
}

/// From names and values in turn.
template <class... Fields>
nb::dict fields(const Fields&... given) {
  nb::dict made;
  fill(made, given...);
  return made;
}

#define FIELD(name) #name, of.name

nb::dict tally_fields(const Tally& of) {
  return fields(FIELD(first), FIELD(published), FIELD(delivered), FIELD(skipped), FIELD(lost), "missed",
                values_of(of.missed));
}

}  // namespace

nb::object value_of(const Description& of) {
  return fields(FIELD(shape), FIELD(dtype), FIELD(strides), FIELD(format), FIELD(frame_bytes),
                FIELD(control_bytes), FIELD(attributes));
}

nb::object value_of(const Path& of) {
  return fields(FIELD(transport), FIELD(interface), FIELD(fragment_bytes), FIELD(staged), FIELD(copies),
                FIELD(why), FIELD(multicast_blocked), FIELD(early), FIELD(stripes), FIELD(sealed));
}

nb::object value_of(const Missed& of) {
  return fields(FIELD(first), FIELD(count), FIELD(cause), "lost", of.lost());
}

nb::object value_of(const Account& of) {
  nb::dict made = tally_fields(of);
  fill(made, FIELD(publisher), FIELD(source), FIELD(epoch), FIELD(state), "path", value_of(of.path),
       "description", value_of(of.description), FIELD(stream_name));
  return made;
}

nb::object value_of(const GroupAccount& of) {
  nb::dict made = tally_fields(of);
  fill(made, FIELD(group), FIELD(members), FIELD(redelivered));
  return made;
}

nb::object value_of(const Event& of) {
  const nb::object marker = of.kind != Event::Kind::marker
                                ? nb::none()
                                : nb::object(fields("kind", of.marker.kind, "metadata", of.marker.metadata));
  const bool missed = of.kind == Event::Kind::missed || of.kind == Event::Kind::group_missed;
  return fields(FIELD(kind), FIELD(source), FIELD(epoch), FIELD(message), FIELD(unknown_from), "marker",
                marker, "missed", missed ? value_of(of.missed) : nb::none(), "description",
                of.description ? value_of(*of.description) : nb::none(), FIELD(slots), FIELD(voided),
                FIELD(stream_name));
}

nb::object value_of(const PublisherStats& of) {
  return fields(FIELD(published), FIELD(bytes), FIELD(subscribers), FIELD(dropped_subscribers),
                FIELD(fragments), FIELD(repair_fragments), FIELD(sent_bytes), FIELD(rejected_packets),
                FIELD(joined), FIELD(shared_repair_fragments), FIELD(abandoned_subscribers), FIELD(given_up),
                FIELD(lossless_subscribers));
}

nb::object value_of(const SubscriberStats& of) {
  return fields(FIELD(published), FIELD(delivered), FIELD(skipped), FIELD(lost), FIELD(bytes),
                FIELD(fragments), FIELD(repair_fragments), FIELD(duplicate_packets), FIELD(rejected_packets),
                FIELD(redelivered), FIELD(copied));
}

nb::object value_of(const MemberInfo& of) {
  nb::list transports;
  for (const Transport transport : of.transports) transports.append(plain(transport));
  nb::list holders;
  for (const std::string& holder : of.holders) holders.append(plain(holder));
  nb::list tree;
  for (const auto& [subscriber, depth] : of.tree) tree.append(nb::make_tuple(subscriber, depth));
  return fields(FIELD(name), FIELD(host), "transports", transports, FIELD(frames), FIELD(bytes), FIELD(lost),
                FIELD(backlog), FIELD(skipped), FIELD(delivery), FIELD(held_back_by), FIELD(lag),
                FIELD(reported), "holders", holders, FIELD(source), FIELD(sealed), "tree", tree,
                "description", of.description ? value_of(*of.description) : nb::none());
}

nb::object value_of(const StreamInfo& of) {
  return fields(FIELD(name), "description", of.description ? value_of(*of.description) : nb::none(),
                "publishers", values_of(of.publishers), "subscribers", values_of(of.subscribers));
}

#undef FIELD

}  // namespace framecast::python
