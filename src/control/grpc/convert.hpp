#pragma once

// Between the protobuf messages and the plain structs.

#include "control/control.hpp"
#include "framecast/v1/control.pb.h"

namespace framecast::control {

void pack(engine::Address from, v1::Address& to);
void pack(const Description& from, v1::Description& to);
void pack(const Counters& from, v1::Counters& to);
void pack(const Member& from, v1::Member& to);
void pack(const Stream& from, v1::Stream& to);
void pack(const Grant& from, v1::Grant& to);
void pack(const Enrolment& from, v1::OpenRequest& to);
void pack(const PastRun& from, v1::PastRun& to);
void pack(const Reports& from, v1::ReportRequest& to);

engine::Address unpack(const v1::Address& from);
/// Throws at an element type that this build does not know.
Description unpack(const v1::Description& from);
/// Transports that this build does not know are left out, and so is a description of such an element type.
Counters unpack(const v1::Counters& from);
Member unpack(const v1::Member& from);
Stream unpack(const v1::Stream& from);
PastRun unpack(const v1::PastRun& from);
Reports unpack(const v1::ReportRequest& from);
/// Throws unless both groups are multicast addresses.
Grant unpack(const v1::Grant& from);
/// Always a publisher's.
Enrolment unpack(const v1::OpenRequest& from);

void pack(const std::vector<Invitation>& from, google::protobuf::RepeatedPtrField<v1::Invitation>& to);
std::vector<Invitation> unpack(const google::protobuf::RepeatedPtrField<v1::Invitation>& from);

}  // namespace framecast::control
