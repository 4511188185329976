// Roles of framecast-test-peer for tests of death and recovery. Any frame can be checked from its index
// alone.
//
//   framecast-test-peer ROLE NAME MEMORY TRANSPORT BYTES [ARGUMENT]
//
//   film HZ          publishes until SIGTERM
//   watch DELIVERY   checks every frame and its account, holds the last two, and prints what happens
//   lend             publishes to one subscriber after another, and gets all its slots back after each
//   hold             takes three frames and keeps them
//   churn COUNT      joins and leaves so many times, and prints what it had before and after
//   fork             forks with frames held, and checks both processes
//   strict           publishes with GPUDirect required
#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <filesystem>

#include "peer/peer.hpp"
#include "support/guarded.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kShifts = 4093;
constexpr std::size_t kLentSlots = 4;
volatile std::sig_atomic_t terminated = 0;

void expect(bool holds, std::string_view otherwise) {
  if (!holds) engine::fail(ErrorCode::system, "{}", otherwise);
}

class Actor {
 public:
  explicit Actor(const std::vector<std::string>& arguments)
      : name_(arguments.at(2)),
        kind_(card_refuses_guarded ? "guarded" : arguments.at(3)),
        transport_(parse_transport(arguments.at(4))),
        bytes_(std::stoul(arguments.at(5))),
        argument_(arguments.back()) {}

  void film() {
    std::ignore = std::signal(SIGTERM, [](int) { terminated = 1; });
    Publisher publisher = open(16);
    say("ready");
    const auto interval = std::chrono::duration_cast<Duration>(1s) / std::stol(argument_);
    for (; terminated == 0; std::this_thread::sleep_for(interval)) shoot(publisher, 100ms);
    std::ignore = *publisher.finish();
  }

  void watch() {
    const auto* const delivery =
        std::ranges::find(kDeliveries, argument_, [](Delivery one) { return to_string(one); });
    expect(delivery != kDeliveries.end(), "there is no such delivery");
    Subscriber subscriber = join(*delivery);
    std::uint64_t reported = 0;
    bool lost = false;
    for (Time report{};;) {
      Result<Item> item = subscriber.receive(1s, worker_->stream());
      lost = item.outcome() == Outcome::failed && item.message() == subscriber.loss();
      if (item.outcome() == Outcome::ended || lost) break;
      if (item.outcome() != Outcome::timed_out) std::visit([&](auto& one) { see(one, *delivery); }, *item);
      while (held_.size() > (*delivery == Delivery::worker ? 0 : 2)) let_go();
      if (frames_ == reported || Clock::now() < report) continue;
      reported = frames_;
      report = Clock::now() + 100ms;
      say(fmt::format("frames {}", frames_));
    }
    while (!held_.empty()) let_go();
    const SubscriberStats stats = subscriber.stats();
    say(fmt::format(R"({{"frames":{},"lost":{},"repair_fragments":{},"mean_latency_ms":{}}})", frames_,
                    stats.lost, stats.repair_fragments,
                    1e3 * to_seconds(latency_) / static_cast<double>(std::max<std::uint64_t>(frames_, 1))));
    expect(!lost, subscriber.loss());
  }

  void lend() {
    Publisher publisher = open(kLentSlots);
    for (std::uint64_t deaths = 0;; ++deaths) {
      std::vector<Slot> slots;
      while (slots.size() < kLentSlots)
        std::ignore = *publisher.acquire(slots, kLentSlots, kPatience, worker_->stream());
      slots.clear();
      say(fmt::format("whole after {}", deaths));
      std::ignore = *publisher.wait_for(1, kPatience);
      while (publisher.stats().dropped_subscribers == deaths) shoot(publisher, 1ms);
    }
  }

  void hold() {
    Subscriber subscriber = join(Delivery::lossless);
    while (held_.size() < kLentSlots - 1) held_.push_back(*subscriber.next(kPatience, worker_->stream()));
    for (const Frame& frame : held_) check(frame);
    wait_to_be_killed();
  }

  void churn() {
    const auto visit = [&](std::size_t times) {
      for (; times > 0; --times) check(*join(Delivery::lossless).next(kPatience, worker_->stream()));
      std::this_thread::sleep_for(500ms);
      const auto count = [](const char* folder) {
        return std::distance(std::filesystem::directory_iterator(folder), {});
      };
      say(fmt::format(R"({{"descriptors":{},"threads":{},"gpu_bytes":{}}})", count("/proc/self/fd"),
                      count("/proc/self/task"), worker_->gpu_bytes_in_use()));
    };
    visit(10);
    visit(std::stoul(argument_));
  }

  void fork_and_go_on() {
    auto publisher = std::make_unique<Publisher>(open(8));
    auto subscriber = std::make_unique<Subscriber>(join(Delivery::lossless));
    auto channel = std::make_unique<Channel>(client_->channel("one", "other"));
    shoot(*publisher, kPatience);
    held_.push_back(*subscriber->next(kPatience, worker_->stream()));
    auto slot = std::make_unique<Slot>(*publisher->acquire(kPatience, worker_->stream()));
    for (const bool lingers : {false, true}) {
      const pid_t child = engine::check(fork(), "fork");
      if (child == 0) {
        const bool refused =
            all_refuse({[&] { std::ignore = publisher->acquire(0s); }, [&] { std::ignore = slot->data(); },
                        [&] { std::ignore = subscriber->next(0s); }, [&] { subscriber->close(); },
                        [&] { std::ignore = held_.front().data(); }, [&] { std::ignore = channel->path(0s); },
                        [&] { std::ignore = client_->streams(); }});
        held_.clear();
        slot.reset();
        channel.reset();
        subscriber.reset();
        publisher.reset();
        client_.reset();
        if (lingers) std::this_thread::sleep_for(20s);
        _exit(refused ? 0 : 1);
      }
      int status = 0;
      expect(lingers || (waitpid(child, &status, 0) == child && status == 0),
             "the child crashed, or got no error");
      for (int count = 0; count < 50; ++count) {
        shoot(*publisher, kPatience);
        check(*subscriber->next(kPatience, worker_->stream()));
      }
      check(held_.front());
      if (lingers) say(fmt::format("child {}", child));
    }
    wait_to_be_killed();
  }

  void strict() {
    std::ignore = client_->publisher(name_, {.frame_bytes = bytes_,
                                             .memory = memory_of(kind_),
                                             .transport = transport_,
                                             .require_gpu_direct = true});
  }

 private:
  static constexpr std::array kDeliveries{Delivery::lossless, Delivery::best_effort, Delivery::latest,
                                          Delivery::worker};

  struct Epoch {
    std::optional<std::uint64_t> next;
    std::optional<std::uint64_t> lead;  ///< Of the index over the sequence number.
  };

  static bool all_refuse(const std::vector<std::function<void()>>& calls) {
    return std::ranges::all_of(calls, [](const std::function<void()>& call) {
      try {
        call();
      } catch (const Error& error) {
        return std::string_view(error.what()).starts_with("this process was forked");
      }
      return false;
    });
  }

  Publisher open(std::size_t slots) {
    return client_->publisher(
        name_, {.frame_bytes = bytes_,
                .memory = memory_of(kind_),
                .slots = slots,
                .transport = transport_,
                .stall_limit = std::chrono::seconds(std::stol(engine::environment("STALL_LIMIT", "10"))),
                .threads = std::stoul(engine::environment("THREADS", "0"))});
  }

  Subscriber join(Delivery delivery) {
    return client_->subscriber(name_, {.memory = memory_of(kind_),
                                       .delivery = delivery,
                                       .slots = 8,
                                       .transport = transport_,
                                       .silence_limit = kForever,
                                       .restart_limit = kForever});
  }

  void shoot(Publisher& publisher, Timeout timeout) {
    Result<Slot> slot = publisher.acquire(timeout, worker_->stream());
    if (slot.outcome() == Outcome::timed_out) return;
    const std::uint64_t index = publisher.epoch() / 2 + frames_++;
    worker_->write(slot->data(), index % kShifts, bytes_);
    publisher.publish(std::move(*slot), {.index = index});
  }

  void check(const Frame& frame) {
    expect(frame.size() == bytes_, "a frame had the wrong size");
    worker_->check(frame.data(), frame.index() % kShifts, bytes_);
    expect(worker_->failures() == 0, "a frame was wrong");
  }

  void let_go() {
    check(held_.front());
    held_.front().done();
    held_.pop_front();
  }

  void see(Frame& frame, Delivery delivery) {
    latency_ += std::chrono::system_clock::now().time_since_epoch() - frame.capture_time();
    Epoch& epoch = epochs_.at(frame.epoch());
    if (!epoch.lead) say(fmt::format("first of {:x}", frame.epoch()));
    const std::uint64_t lead = frame.index() - frame.sequence();
    expect(std::exchange(epoch.lead, lead).value_or(lead) == lead, "a frame was of another epoch");
    const bool again = delivery == Delivery::worker && frame.sequence() < epoch.next;
    expect(again || epoch.next.value_or(frame.sequence()) == frame.sequence(), "a frame was out of order");
    if (!again) epoch.next = frame.sequence() + 1;
    check(frame);
    held_.push_back(std::move(frame));
    ++frames_;
  }

  void see(const Event& event, Delivery /*delivery*/) {
    Epoch& epoch = epochs_[event.epoch];
    if (event.kind == Event::Kind::missed) {
      const Missed& missed = event.missed;
      expect(epoch.next.value_or(missed.first) == missed.first, "an account has a hole");
      epoch.next = missed.first + missed.count;
      if (missed.lost())
        say(fmt::format("lost {} from {}: {}", missed.count, missed.first, to_string(missed.cause)));
    } else if (event.kind == Event::Kind::failed || event.kind == Event::Kind::finished) {
      expect(!event.unknown_from || !epoch.next || event.unknown_from == epoch.next,
             "an account ends in the wrong place");
      say(event.unknown_from ? "crashed: " + event.message : "ended: " + event.message);
      epochs_.erase(event.epoch);
    }
  }

  std::string name_;
  std::string kind_;
  Transport transport_;
  std::size_t bytes_;
  std::string argument_;
  std::vector<std::byte> reference_ = random_bytes(bytes_ + kShifts);
  std::unique_ptr<Worker> worker_ = make_worker(kind_, reference_);
  std::unique_ptr<Client> client_ = std::make_unique<Client>(connect());
  std::deque<Frame> held_;
  std::map<std::uint64_t, Epoch> epochs_;
  std::uint64_t frames_ = 0;
  Duration latency_{};
};

}  // namespace

bool play_endless(const std::vector<std::string>& arguments) {
  static const std::map<std::string, void (Actor::*)()> roles{
      {"film", &Actor::film},    {"watch", &Actor::watch}, {"lend", &Actor::lend},
      {"hold", &Actor::hold},    {"churn", &Actor::churn}, {"fork", &Actor::fork_and_go_on},
      {"strict", &Actor::strict}};
  const auto role = roles.find(arguments.at(1));
  if (role != roles.end()) (Actor(arguments).*role->second)();
  return role != roles.end();
}

}  // namespace framecast::test
