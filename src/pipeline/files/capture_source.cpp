#include "pipeline/files/capture_source.hpp"

#include <fmt/format.h>
#include <pcap/pcap.h>

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "pipeline/files/packets.hpp"
#include "pipeline/files/sensor_source.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;

PacketDecoder::Link link_of(int type) {
  switch (type) {
    case DLT_EN10MB: return PacketDecoder::Link::ethernet;
    case DLT_LINUX_SLL: return PacketDecoder::Link::cooked;
    case DLT_LINUX_SLL2: return PacketDecoder::Link::cooked2;
    case DLT_NULL:
    case DLT_LOOP: return PacketDecoder::Link::loopback;
    case DLT_RAW:
    case DLT_IPV4:
    case DLT_IPV6: return PacketDecoder::Link::ip;
    default:
      fail(ErrorCode::invalid_argument,
           "its link type is {}; capture on an Ethernet interface, loopback or 'any'",
           pcap_datalink_val_to_description_or_dlt(type));
  }
}

/// One pass over a capture, from where its file stands.
class CapturePass : Immovable {
 public:
  explicit CapturePass(InputFile& file)
      : pcap_(open(file), pcap_close), decoder_(link_of(pcap_datalink(pcap_.get()))) {}

  std::optional<PacketDecoder::Datagram> next() {
    pcap_pkthdr* header = nullptr;
    const u_char* data = nullptr;
    for (int status = 0; (status = pcap_next_ex(pcap_.get(), &header, &data)) != PCAP_ERROR_BREAK;) {
      if (status < 0 && std::string_view(pcap_geterr(pcap_.get())).starts_with("an interface has")) {
        fail(ErrorCode::invalid_argument,
             "its interfaces are of several kinds ({}); export one of them as pcap",
             pcap_geterr(pcap_.get()));
      }
      if (status < 0) {
        fail(ErrorCode::invalid_argument,
             "it is truncated or damaged after {} packets ({}); tcpdump -r FILE -w NEW keeps those", packets_,
             pcap_geterr(pcap_.get()));
      }
      ++packets_;
      // Unsigned, as a damaged time may be anything.
      time_ = static_cast<std::uint64_t>(header->ts.tv_sec) * std::nano::den +
              static_cast<std::uint64_t>(header->ts.tv_usec);
      if (const auto datagram = decoder_.decode(std::as_bytes(std::span(data, header->caplen))))
        return datagram;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::chrono::nanoseconds time() const { return std::chrono::nanoseconds(time_); }
  [[nodiscard]] const PacketDecoder& decoder() const { return decoder_; }

 private:
  static pcap_t* open(InputFile& file) {
    const auto read = [](void* from, char* to, std::size_t bytes) -> ssize_t {
      try {
        return static_cast<ssize_t>(
            static_cast<InputFile*>(from)->read_some(std::as_writable_bytes(std::span(to, bytes))));
      } catch (const Error&) {
        return -1;
      }
    };
    std::FILE* stream = fopencookie(&file, "r", {read, nullptr, nullptr, nullptr});
    std::array<char, PCAP_ERRBUF_SIZE> why{};
    pcap_t* pcap = pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO, why.data());
    if (pcap != nullptr) return pcap;
    std::ignore = std::fclose(stream);
    fail(ErrorCode::invalid_argument,
         "it does not start as a pcap or pcapng capture ({}); copy or save it again", why.data());
  }

  std::unique_ptr<pcap_t, void (*)(pcap_t*)> pcap_;
  PacketDecoder decoder_;
  std::uint64_t packets_ = 0;
  std::uint64_t time_ = 0;
};

struct Flow {
  std::uint64_t datagrams = 0;
  std::size_t smallest = SIZE_MAX;
  std::size_t largest = 0;
  bool cut = false;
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
        chosen_(options.port),
        port_(options.port.value_or(0)) {
    try {
      if (file_.size()) {
        survey(options);
      } else if (!options.port) {
        fail(ErrorCode::invalid_argument, "a capture in a pipe needs --port");
      }
      pass_ = std::make_unique<CapturePass>(file_);
    } catch (const Error& error) {
      throw file_.about(error);
    }
  }

  [[nodiscard]] const Description& description() const override { return description_; }
  [[nodiscard]] std::optional<std::uint64_t> length() const override { return length_; }
  [[nodiscard]] bool timed() const override { return true; }

  std::optional<Sample> read(Bytes frame) override try {
    while (const std::optional<PacketDecoder::Datagram> datagram = pass_->next()) {
      if (datagram->port != port_) continue;
      check_fits(datagram->payload.size(), datagram->cut);
      copy_bytes(datagram->payload, frame.data());
      return Sample{datagram->payload.size(), pass_->time()};
    }
    if (const std::uint64_t count = pass_->decoder().incomplete(chosen_);
        count > 0 && !std::exchange(warned_, true)) {
      engine::log_warning(
          fmt::format("{} lacks IP fragments of {} datagrams, which were left out", file_.name(), count));
    }
    return std::nullopt;
  } catch (const Error& error) {
    throw file_.about(error);
  }

  void rewind() override {
    file_.seek(0);
    pass_ = std::make_unique<CapturePass>(file_);
  }

 private:
  void survey(const SourceOptions& options) {
    std::map<std::uint16_t, Flow> flows;
    CapturePass pass(file_);
    while (const std::optional<PacketDecoder::Datagram> datagram = pass.next()) {
      Flow& flow = flows[datagram->port];
      const std::size_t bytes = datagram->payload.size();
      flow = {flow.datagrams + 1, std::min(flow.smallest, bytes), std::max(flow.largest, bytes),
              flow.cut || datagram->cut};
    }
    file_.seek(0);
    if (flows.empty()) {
      fail(ErrorCode::invalid_argument,
           "it holds no whole UDP datagram; if a filter on the port kept only the first IP fragment of each, "
           "filter on the host");
    }
    if (!options.port && flows.size() == 1) port_ = flows.begin()->first;
    if ((!options.port && flows.size() > 1) || !flows.contains(port_)) {
      fail(ErrorCode::invalid_argument, "it holds datagrams to {}; choose one with --port: {}",
           options.port ? fmt::format("other ports than {}", port_) : "several ports", list_ports(flows));
    }
    const Flow& flow = flows.at(port_);
    check_fits(flow.largest, flow.cut);
    length_ = flow.datagrams;
    description_.frame_bytes = options.frame_bytes.value_or(flow.largest);
    if (flow.smallest == description_.frame_bytes) description_.shape = {flow.smallest};
  }

  void check_fits(std::size_t bytes, bool cut) const {
    if (cut) {
      fail(
          ErrorCode::invalid_argument,
          "it holds only the start of datagrams to port {}; capture again with no snap length (tcpdump -s 0)",
          port_);
    }
    if (bytes > description_.frame_bytes) {
      fail(ErrorCode::invalid_argument,
           "it holds a datagram of {} B, but --frame-bytes is {}; leave that out", bytes,
           description_.frame_bytes);
    }
  }

  InputFile file_;
  Description description_;
  std::optional<std::uint16_t> chosen_;
  std::uint16_t port_;
  std::optional<std::uint64_t> length_;
  std::unique_ptr<CapturePass> pass_;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<FrameSource> open_capture(InputFile file, const SourceOptions& options) {
  return std::make_unique<CaptureSource>(std::move(file), options);
}

}  // namespace framecast::pipeline
