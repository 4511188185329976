#include "files/capture_source.hpp"

#include <fmt/format.h>

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "files/capture_pass.hpp"
#include "files/sensor_source.hpp"

namespace framecast::files {
namespace {

using engine::fail;

struct Flow {
  std::uint64_t datagrams = 0;
  std::size_t smallest = SIZE_MAX;
  std::size_t largest = 0;
  bool cut = false;

  void add(const Flow& other) {
    datagrams += other.datagrams;
    smallest = std::min(smallest, other.smallest);
    largest = std::max(largest, other.largest);
    cut = cut || other.cut;
  }
  void add(const CapturePass::Datagram& datagram) {
    add(Flow{1, datagram.payload.size(), datagram.payload.size(), datagram.cut});
  }
};

std::string list_ports(const std::map<std::uint16_t, Flow>& flows) {
  constexpr std::size_t kListed = 8;
  std::vector<std::pair<std::uint16_t, Flow>> busiest(flows.begin(), flows.end());
  std::ranges::stable_sort(busiest, std::greater(), [](const auto& entry) { return entry.second.datagrams; });
  std::vector<std::string> parts;
  for (const auto& [port, flow] : std::span(busiest).first(std::min(kListed, busiest.size()))) {
    parts.push_back(fmt::format("{} ({} of up to {} B)", port, flow.datagrams, flow.largest));
  }
  if (busiest.size() > kListed) parts.push_back(fmt::format("and {} more", busiest.size() - kListed));
  return fmt::format("{}", fmt::join(parts, ", "));
}

class CaptureSource final : public FrameSource {
 public:
  CaptureSource(InputFile file, const SourceOptions& options)
      : file_(std::move(file)),
        description_(describe_datagrams(options)),
        chosen_(options.ports.has_value()),
        ports_(options.ports.value_or(PortRange())) {
    if (!file_.seekable() && !chosen_) fail(ErrorCode::invalid_argument, "a capture in a pipe needs --port");
    pass_ = start_pass();
    if (file_.seekable()) survey(options);
  }

  [[nodiscard]] const Description& description() const override { return description_; }
  [[nodiscard]] std::optional<std::uint64_t> length() const override { return length_; }
  [[nodiscard]] bool timed() const override { return true; }

  std::optional<Sample> read(Bytes frame) override try {
    while (const std::optional<CapturePass::Datagram> datagram = pass_->next()) {
      if (!length_) flows_[datagram->port].add(*datagram);
      if (!ports_.contains(datagram->port)) continue;
      check_fits(datagram->port, datagram->payload.size(), datagram->cut);
      copy_bytes(datagram->payload, frame.data());
      return Sample{.bytes = datagram->payload.size(),
                    .capture_time = datagram->time,
                    .port = std::size_t{datagram->port} - ports_.first,
                    .sender = datagram->sender};
    }
    if (!length_) review();
    return std::nullopt;
  } catch (const Error& error) {
    throw file_.about(error);
  }

  void rewind() override {
    file_.seek(0);
    pass_ = start_pass();
  }

 private:
  std::unique_ptr<CapturePass> start_pass() {
    return std::make_unique<CapturePass>([this](Bytes bytes) { return file_.fill(bytes); });
  }

  // After a whole pass, settles the port, and says what was left out.
  void review() {
    const std::optional<std::uint16_t> only =
        chosen_ && ports_.count == 1 ? std::optional(ports_.first) : std::nullopt;
    const std::string omitted = fmt::format("{}", fmt::join(pass_->omissions(only), ", and "));
    if (flows_.empty()) {
      const std::string advice =
          omitted.starts_with("lacks")
              ? "; if a filter on the port kept only the first fragment of each, filter on the host"
              : "";
      fail(ErrorCode::invalid_argument, "it holds no whole UDP datagram{}{}",
           omitted.empty() ? "" : ": it " + omitted, advice);
    }
    if (!chosen_) ports_.first = flows_.begin()->first;
    const Flow flow = chosen_flow();
    if ((!chosen_ && flows_.size() > 1) || flow.datagrams == 0) {
      const std::string last = only ? "" : fmt::format("-{}", ports_.first + ports_.count - 1);
      fail(ErrorCode::invalid_argument, "it holds datagrams to {}; choose one with --port: {}{}",
           chosen_ ? fmt::format("other ports than {}{}", ports_.first, last) : "several ports",
           list_ports(flows_), omitted.empty() ? "" : "; it also " + omitted);
    }
    if (!omitted.empty() && !flow.cut)
      engine::log_warning(fmt::format("{} {}, which are left out", file_.name(), omitted));
  }

  void survey(const SourceOptions& options) {
    while (const std::optional<CapturePass::Datagram> datagram = pass_->next())
      flows_[datagram->port].add(*datagram);
    review();
    rewind();
    for (const auto& [port, flow] : flows_) {
      if (ports_.contains(port)) check_fits(port, flow.largest, flow.cut);
    }
    const Flow flow = chosen_flow();
    length_ = flow.datagrams;
    description_.frame_bytes = options.frame_bytes.value_or(flow.largest);
    if (flow.smallest == description_.frame_bytes) description_.shape = {flow.smallest};
  }

  [[nodiscard]] Flow chosen_flow() const {
    Flow all;
    for (const auto& [port, flow] : flows_) {
      if (ports_.contains(port)) all.add(flow);
    }
    return all;
  }

  void check_fits(std::uint16_t port, std::size_t bytes, bool cut) const {
    if (cut) {
      fail(
          ErrorCode::invalid_argument,
          "it holds only the start of datagrams to port {}; capture again with no snap length (tcpdump -s 0)",
          port);
    }
    if (bytes > description_.frame_bytes) {
      fail(ErrorCode::invalid_argument,
           "it holds a datagram of {} B, but --frame-bytes is {}; leave that out", bytes,
           description_.frame_bytes);
    }
  }

  InputFile file_;
  Description description_;
  bool chosen_;  // Whether the user named the ports.
  PortRange ports_;
  std::optional<std::uint64_t> length_;
  std::unique_ptr<CapturePass> pass_;
  std::map<std::uint16_t, Flow> flows_;  // By port, of the first pass.
};

}  // namespace

std::unique_ptr<FrameSource> open_capture(InputFile file, const SourceOptions& options) {
  return std::make_unique<CaptureSource>(std::move(file), options);
}

}  // namespace framecast::files
