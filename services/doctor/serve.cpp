#include <future>

#include "cli/signals.hpp"
#include "control/rules.hpp"
#include "doctor/test_frames.hpp"
#include "engine/host.hpp"
#include "engine/verbs/port.hpp"

namespace framecast::doctor {
namespace {

constexpr std::size_t kJumboMtu = 9000;

// This host's own, and the common ones below it.
std::vector<std::size_t> mtus_for(Transport transport, const pipeline::Locality& locality) {
  if (transport == Transport::rdma && locality.card.empty()) return {};
  const bool rdma = transport == Transport::rdma;
  std::vector mtus{rdma ? engine::verbs::Port(locality.interface).mtu()
                        : std::min(locality.interface.mtu, kJumboMtu)};
  if (transport == Transport::tcp || (rdma && !locality.multicasts)) return mtus;
  for (const std::size_t mtu : rdma ? std::array{2048U, 1024U, 512U} : std::array{4200U, 1500U, 1280U}) {
    if (mtu < mtus.front()) mtus.push_back(mtu);
  }
  return mtus;
}

void send_on_demand(Publisher publisher, const TestFrames& frames, Time until) {
  const bool small = publisher.description().frame_bytes < TestFrames::kBytes;
  for (std::uint64_t index = 0; cli::stop_signal() == 0 && Clock::now() < until;) {
    const Result<> wanted = publisher.wait_for(1, cli::kSignalCheck);
    if (wanted.outcome() == Outcome::timed_out) continue;
    Result<Slot> slot = publisher.acquire(cli::kSignalCheck);
    if (slot.outcome() == Outcome::timed_out) continue;
    const ConstBytes payload = small ? frames.small_at(index) : frames.at(index);
    slot->write(payload);
    publisher.publish(std::move(*slot), {.bytes = payload.size(), .index = index++});
  }
  publisher.abort();
}

void report_sending(Memory memory, const Path& path, const Report& report) {
  if (memory.kind != Memory::Kind::cuda) return;
  report({"gpudirect-send",
          path.staged ? Status::note : Status::ok,
          path.staged ? "rdma stages these frames through host memory: " + path.why
                      : "the card reads these frames from GPU memory",
          "",
          {{"transport", "rdma"}}});
}

}  // namespace

void serve(const cli::DoctorArguments& arguments, const Report& report, const std::function<void()>& ready) {
  const std::string name = arguments.name.empty() ? engine::host_name() : arguments.name;
  control::check_stream_name(name, "doctor's");
  const Client client = Client::connect(arguments.client);
  pipeline::Runtime& runtime = *pipeline::Runtime::of(client);
  const Memory memory = memory_of(arguments);
  std::vector<Publisher> publishers;
  for (const Transport transport : {Transport::rdma, Transport::udp, Transport::tcp}) {
    try {
      const pipeline::Locality locality =
          choose_locality(runtime.routing(), gpu_of(client, memory), pipeline::Direction::send,
                          runtime.control().address(), transport == Transport::rdma);
      const std::vector<std::size_t> mtus = mtus_for(transport, locality);
      for (const std::size_t mtu : mtus) {
        publishers.push_back(client.publisher(test_streams(name, transport) + std::to_string(mtu),
                                              {.frame_bytes = TestFrames::kBytes,
                                               .memory = memory,
                                               .slots = TestFrames::kSlots,
                                               .transport = transport,
                                               .mtu = mtu}));
      }
      if (mtus.empty() || transport == Transport::tcp) continue;
      if (transport == Transport::rdma) report_sending(memory, publishers.back().paths().front(), report);
      publishers.push_back(
          client.publisher(small_stream(name, transport), {.frame_bytes = TestFrames::kSmallBytes.back(),
                                                           .memory = memory,
                                                           .slots = TestFrames::kSmallSlots,
                                                           .transport = transport,
                                                           .mtu = mtus.front(),
                                                           .history = TestFrames::kSmallHistory}));
    } catch (const Error& error) {
      if (transport != Transport::rdma || error.code() == ErrorCode::denied) throw;
      report({"rdma",
              Status::failure,
              error.what(),
              "fix that, and run the doctor again",
              {{"transport", "rdma"}}});
    }
  }
  cli::catch_signals();
  const TestFrames frames;
  const Time until = deadline_after(Clock::now(), arguments.timeout);
  report({"peer", Status::ok, "serving test frames; on another host, run: framecast doctor --peer " + name});
  ready();
  std::vector<std::future<void>> senders;
  senders.reserve(publishers.size());
  for (Publisher& publisher : publishers) {
    senders.push_back(
        std::async(std::launch::async, send_on_demand, std::move(publisher), std::cref(frames), until));
  }
  for (std::future<void>& sender : senders) sender.get();
}

}  // namespace framecast::doctor
