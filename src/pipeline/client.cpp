#include "framecast/client.hpp"

#include <fmt/ranges.h>

#include "control/rules.hpp"
#include "control/tree.hpp"
#include "pipeline/order/ordered_core.hpp"
#include "pipeline/publish/core.hpp"
#include "pipeline/subscribe/pattern_core.hpp"

namespace framecast {
namespace {

using pipeline::Runtime;

std::vector<MemberInfo> describe(const control::Stream& stream, const std::vector<control::Member>& members) {
  std::vector<MemberInfo> infos;
  infos.reserve(members.size());
  const bool publishes = &members == &stream.publishers;
  for (const control::Member& member : members) {
    const control::Counters& counters = member.counters;
    infos.push_back({member.name, member.host, counters.transports(), counters.frames, counters.bytes,
                     counters.lost.all(), counters.backlog, counters.skipped, counters.delivery,
                     fmt::to_string(fmt::join(counters.holders, ", ")),
                     publishes ? counters.lag : stream.lag_of(member.id), counters.reported_ns != 0,
                     counters.holders, member.source,
                     publishes ? stream.description_of(member) : std::nullopt,
                     publishes && member.key_id != 0, control::tree_of(stream, member)});
  }
  return infos;
}

}  // namespace

Publisher Client::publisher(const std::string& stream, const PublisherOptions& options) const {
  control::check_stream_name(stream);
  auto core = std::make_shared<pipeline::PublisherCore>(Runtime::of(*this), stream, options);
  core->open(options);
  return Publisher(std::move(core));
}

Subscriber Client::subscriber(const std::string& stream, const SubscriberOptions& options) const {
  const auto opened = [](auto core) {
    core->open();
    return Subscriber(std::move(core));
  };
  if (control::is_pattern(stream)) {
    control::check_pattern(stream);
    engine::refuse_if(options.ordered, "the streams of a pattern cannot be ordered");
    return opened(
        std::make_shared<pipeline::PatternCore>(Runtime::of(*this), stream, pipeline::checked(options)));
  }
  control::check_stream_name(stream);
  if (options.ordered)
    return opened(
        std::make_shared<pipeline::OrderedCore>(Runtime::of(*this), stream, pipeline::checked(options)));
  return opened(
      std::make_shared<pipeline::StreamCore>(Runtime::of(*this), stream, pipeline::checked(options)));
}

CudaStream Client::join_streams(Memory memory, std::span<const CudaStream> streams) const {
  engine::Device& device = pipeline::Runtime::of(*this)->device(memory);
  for (CudaStream stream : streams) device.check_stream(stream);
  if (streams.size() > 1) return device.join(streams);
  return streams.empty() ? nullptr : streams.front();
}

std::vector<StreamInfo> Client::streams() const {
  std::vector<StreamInfo> infos;
  for (const control::Stream& stream : Runtime::of(*this)->control().list("")) {
    if (control::is_channel_record(stream.name)) continue;
    infos.push_back({stream.name, stream.description, describe(stream, stream.publishers),
                     describe(stream, stream.subscribers)});
  }
  return infos;
}

}  // namespace framecast
