#pragma once

// The SDK's plain structs, as the dictionaries from which framecast/values.py makes its own.

#include "calls.hpp"

namespace framecast::python {

nb::object value_of(const Description& description);
nb::object value_of(const Path& path);
nb::object value_of(const Account& account);
nb::object value_of(const GroupAccount& account);
nb::object value_of(const Event& event);
nb::object value_of(const PublisherStats& stats);
nb::object value_of(const SubscriberStats& stats);
nb::object value_of(const StreamInfo& stream);
nb::object value_of(const Missed& missed);
nb::object value_of(const MemberInfo& member);

template <class T>
nb::object values_of(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(value_of(item));
  return list;
}

}  // namespace framecast::python
