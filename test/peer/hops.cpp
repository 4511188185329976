// The links of a chain of processes on one GPU, for tests that kill them.
//
//   framecast-test-peer emit|copy|verify NAME MEMORY MODE
//
// `emit` publishes NAME until it is killed, and is slow to write each frame. `copy` publishes NAME again as
// NAME_. `verify` checks every frame of NAME that is not void, and says what it has seen. MODE is plain,
// early, graph or resident. An `emit` whose mode is stuck publishes one frame that it never writes.
#include "peer/peer.hpp"
#include "support/kernels.hpp"

namespace framecast::test {
namespace {

constexpr std::size_t kBytes = 50'000;
constexpr std::size_t kOffsets = 4096;

class Hop {
 public:
  Hop(std::string name, const std::string& memory, std::string mode)
      : name_(std::move(name)),
        memory_(memory_of(memory)),
        mode_(std::move(mode)),
        user_(make_worker(memory, reference_)) {}

  void emit() {
    const std::shared_ptr<engine::Device> device = open_test_device(memory_);
    const engine::Buffer word = device->allocate_words(sizeof(engine::Signal::Word));
    const engine::Signal never{reinterpret_cast<engine::Signal::Word*>(word.data()), 1};
    Publisher output = open_output(name_);
    const bool stuck = mode_ == "stuck";
    if (stuck) output.wait_for(1, kPatience).check();
    for (std::uint64_t index = output.epoch(); Clock::now() < deadline_; ++index) {
      Slot slot = *output.acquire(kPatience, user_->stream());
      stuck ? device->wait_for(never, user_->stream()) : user_->dawdle(std::chrono::milliseconds(1));
      user_->write(slot.data(), index % kOffsets, kBytes);
      output.publish(std::move(slot), {.index = index});
      if (stuck) wait_to_be_killed();
    }
    never.raise();
  }

  void copy() {
    if (mode_ == "resident") return copy_by_resident();
    Stage stage(open_input(), open_output(name_ + "_"),
                [this](Stage::Job& job) { user_->copy(job.output.data(), job.input.data(), kBytes); },
                {user_->stream()});
    (mode_ == "graph" ? stage.run_as_graph() : stage.run()).check();
  }

  void verify() {
    Subscriber input = open_input();
    std::uint64_t failures = 0;
    for (std::uint64_t whole = 0; Clock::now() < deadline_;) {
      const Frame frame = *input.next(kPatience, user_->stream());
      if (whole == 0) say("taken");
      user_->check(frame.data(), frame.index() % kOffsets, kBytes);
      const std::uint64_t now = user_->failures();
      if (!frame.wait(kPatience)) {
        say("void");
      } else if (now != failures) {
        say(fmt::format("wrong frame {}", frame.sequence()));
      } else if (++whole % 20 == 0) {
        say("twenty whole");
      }
      failures = now;
    }
  }

 private:
  [[nodiscard]] bool early() const { return mode_ != "plain" && mode_ != "resident"; }
  [[nodiscard]] Subscriber open_input() const {
    return client_.subscriber(
        name_,
        {.memory = memory_, .restart_limit = mode_ == "resident" ? Timeout() : kPatience, .early = early()});
  }
  [[nodiscard]] Publisher open_output(const std::string& name) const {
    return client_.publisher(name, {.frame_bytes = kBytes, .memory = memory_, .slots = 4, .early = early()});
  }

  // One launch serves one run of its input.
  void copy_by_resident() {
#ifdef FRAMECAST_HAS_CUDA
    load_resident_copy();
    Publisher output = open_output(name_ + "_");
    while (Clock::now() < deadline_) {
      Subscriber input = open_input();
      input.description(kPatience).check();
      Resident resident({&input, &output}, user_->stream());
      launch_resident_copy(resident, user_->stream());
      say(resident.wait(kPatience).message());
    }
#endif
  }

  std::string name_;
  Memory memory_;
  std::string mode_;
  Time deadline_ = Clock::now() + kPatience;
  std::vector<std::byte> reference_ = random_bytes(kBytes + kOffsets);
  std::unique_ptr<Worker> user_;
  Client client_ = connect();
};

}  // namespace

bool play_hop(const std::vector<std::string>& arguments) {
  const std::map<std::string, void (Hop::*)()> roles{
      {"emit", &Hop::emit}, {"copy", &Hop::copy}, {"verify", &Hop::verify}};
  const auto role = roles.find(arguments.at(1));
  if (role != roles.end()) std::invoke(role->second, Hop(arguments.at(2), arguments.at(3), arguments.at(4)));
  return role != roles.end();
}

}  // namespace framecast::test
