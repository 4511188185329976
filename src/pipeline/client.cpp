#include "framecast/client.hpp"

#include "control/rules.hpp"
#include "pipeline/publisher_core.hpp"
#include "pipeline/subscriber_core.hpp"

namespace framecast {
namespace {

constexpr const char* kMoved = "client was moved from";

std::vector<MemberInfo> describe(const std::vector<control::Member>& members) {
  std::vector<MemberInfo> infos;
  infos.reserve(members.size());
  for (const control::Member& member : members) {
    const control::Counters& counters = member.counters;
    infos.push_back({member.name, member.host, counters.transports, counters.frames, counters.bytes,
                     counters.lost, counters.backlog});
  }
  return infos;
}

}  // namespace

Publisher Client::publisher(const std::string& stream, const PublisherOptions& options) const {
  pipeline::live(runtime_, kMoved);
  control::check_stream_name(stream);
  auto core = std::make_shared<pipeline::PublisherCore>(runtime_, stream, options);
  core->open(options);
  return Publisher(std::move(core));
}

Subscriber Client::subscriber(const std::string& stream, const SubscriberOptions& options) const {
  pipeline::live(runtime_, kMoved);
  control::check_stream_name(stream);
  auto core = std::make_shared<pipeline::SubscriberCore>(runtime_, stream, options);
  core->open();
  return Subscriber(std::move(core));
}

std::vector<StreamInfo> Client::streams() const {
  std::vector<StreamInfo> infos;
  for (const control::Stream& stream : pipeline::live(runtime_, kMoved).control().list("")) {
    infos.push_back(
        {stream.name, stream.description, describe(stream.publishers), describe(stream.subscribers)});
  }
  return infos;
}

}  // namespace framecast
