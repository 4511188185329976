// One run of a stream after another.
#include "contract/reading.hpp"
#include "engine/host_device.hpp"

namespace framecast::test {
namespace {

void publish_one(Publisher& publisher) {
  publisher.publish(*publisher.acquire(kPatience));
}

TEST_CASE("the description follows a restart, and each frame and account has its own publisher's", "[sdk]") {
  const Rig rig(GENERATE(from_range(host_routes())), Workload::random({100}, 1));
  const bool crashes = GENERATE(false, true);
  CAPTURE(rig.route, crashes);
  const Client client = rig.client();
  const auto open = [&](std::size_t side, const char* exposure) {
    return client.publisher(
        "s",
        {.shape = {side, side}, .attributes = {{"exposure_ms", exposure}}, .transport = rig.route.transport});
  };
  Subscriber any = rig.client().subscriber("s", {.publishers = crashes ? 1U : 2U});
  Subscriber named = rig.client().subscriber("s", {.shape = {4, 4}, .publishers = 2, .restart_limit = 0s});
  Publisher first = open(4, "10");
  publish_one(first);
  const Frame before = *any.next(kPatience);
  CHECK(named.next(kPatience));
  if (crashes) {
    first.abort();
  } else {
    CHECK(first.finish(kPatience));
  }
  Publisher second = open(8, "20");
  publish_one(second);

  std::vector<Description> joined;
  Item item = *any.receive(kPatience);
  for (; std::holds_alternative<Event>(item); item = *any.receive(kPatience)) {
    if (const std::optional<Description>& description = std::get<Event>(item).description)
      joined.push_back(*description);
  }
  CHECK(joined == std::vector{second.description()});
  CHECK(std::get<Frame>(item).description() == second.description());
  CHECK(*any.description(0s) == second.description());
  CHECK(client.streams().at(0).description == second.description());
  CHECK(before.description() == first.description());
  CHECK(any.accounts().at(0).description == first.description());
  check_contains(named.next(kPatience).message(), "u8[4,4], conflicts with the stream's (u8[8,8], 64 B)");
}

TEST_CASE("a persistent subscriber gives each run's end once, and goes on", "[sdk]") {
  const Rig rig({Transport::local, "host"}, Workload::random({100}, 1));
  Subscriber subscriber = rig.client().subscriber("s", {.persistent = true});
  for (const bool fails : {false, true, false}) {
    Publisher publisher = rig.client().publisher("s", {.frame_bytes = 1});
    publish_one(publisher);
    CHECK((fails ? publisher.fail("overheated") : publisher.finish()));
    CHECK(subscriber.next(kPatience)->epoch() == publisher.epoch());
    CHECK(subscriber.next(kPatience).outcome() == (fails ? Outcome::failed : Outcome::ended));
    CHECK(subscriber.next(0s).outcome() == Outcome::timed_out);
  }
}

/// Holds up whoever allocates, for 4 s and until it is opened.
class SlowMemory final : public engine::HostDevice {
 public:
  engine::Buffer allocate(std::size_t bytes) override {
    std::call_once(delayed_, [] { std::this_thread::sleep_for(4s); });
    opened_.wait_for(kPatience);
    return HostDevice::allocate(bytes);
  }
  void open() { opening_.set_value(); }

 private:
  std::once_flag delayed_;
  std::promise<void> opening_;
  std::shared_future<void> opened_ = opening_.get_future();
};

TEST_CASE("a run that comes and goes while its join, or word of it, is held up is reported as lost",
          "[sdk]") {
  const bool word_is_late = GENERATE(false, true);
  const Rig rig({Transport::udp, "host"}, Workload::random({100}, 1));
  auto memory = std::make_shared<SlowMemory>();
  if (word_is_late) memory->open();
  rig.control->hold_word(word_is_late);
  Subscriber subscriber = pipeline::Runtime::make_client(rig.control, {}, [&](Memory) {
                            return memory;
                          }).subscriber(Rig::kStream, rig.reading(Delivery::lossless));
  Publisher missed = rig.publisher();
  publish_one(missed);
  CHECK(missed.finish(kPatience));
  word_is_late ? rig.control->hold_word(false) : memory->open();
  if (word_is_late) CHECK(eventually([&] { return !subscriber.loss().empty(); }));

  Publisher next = rig.publisher();
  REQUIRE(next.wait_for(1, kPatience));
  publish_one(next);
  CHECK(next.finish(kPatience));
  CHECK(subscriber.next(kPatience)->epoch() == next.epoch());
  CHECK(subscriber.next(kPatience).cause() == ErrorCause::frames_lost);
  check_contains(subscriber.loss(), "it came and went");
}

}  // namespace
}  // namespace framecast::test
