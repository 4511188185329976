#include "control/registry.hpp"

#include <random>

#include "control/rules.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace control;
using namespace std::chrono_literals;

constexpr Time kNow{};

Enrolment publisher(const std::string& stream, MemberId id) {
  return {stream, {.id = id, .name = "camera"}, Description{.frame_bytes = 8}};
}

Enrolment subscriber(const std::string& stream, MemberId id) {
  return {stream, {.id = id}};
}

void ignore(const std::string& /*stream*/, MemberId /*publisher*/) {}

TEST_CASE("each publisher has a grant of its own, which subscribers are told", "[registry]") {
  std::vector<std::string> changes;
  Registry registry([&](const std::string& name, MemberId) { changes.push_back(name); });
  CHECK(registry.enrol(subscriber("a", 1), kNow).grants.empty());
  CHECK(changes.empty());
  const Admission first = registry.enrol(publisher("a", 2), kNow);
  const Admission second = registry.enrol(publisher("a", 3), kNow + 3s);
  CHECK(first.waiting == 1);
  CHECK(second.waiting == 0);  // The subscriber has gone quiet.
  CHECK_FALSE(first.grants.at(2).udp_group == second.grants.at(3).udp_group);
  CHECK(registry.enrol(subscriber("a", 1), kNow).grants ==
        std::map<MemberId, Grant>{*first.grants.begin(), *second.grants.begin()});
  registry.leave(2);
  CHECK(registry.view("a").description);
  registry.leave(3);
  CHECK(changes.size() == 4);
  CHECK_FALSE(registry.view("a").description);
  registry.leave(1);
  CHECK(registry.list("").empty());
}

void run_once(Registry& registry, const std::string& stream, MemberId id, Time came) {
  Enrolment ready = publisher(stream, id);
  ready.member.endpoints.emplace_back();
  registry.enrol(ready, came);
  registry.leave(id);
}

TEST_CASE("a subscriber is told of the publisher that came last, of those that have gone", "[registry]") {
  Registry registry(ignore);
  const auto told = [&] { return registry.enrol(subscriber("a", 1), kNow + 60s).past_runs; };
  registry.enrol(publisher("a", 2), kNow);
  registry.leave(2);  // It never became ready.
  run_once(registry, "b", 3, kNow);
  CHECK(told().empty());
  registry.leave(1);

  Enrolment old = publisher("a", 4);
  old.member.endpoints.emplace_back();
  registry.enrol(old, kNow + 1s);
  run_once(registry, "a", 5, kNow + 2s);
  registry.enrol(old, kNow + 3s);
  registry.leave(4);
  CHECK(registry.list("").empty());
  const std::vector<PastRun> runs = told();
  REQUIRE(runs.size() == 1);
  CHECK(std::tuple(runs[0].publisher, runs[0].name) == std::tuple(5U, "camera"));
  CHECK(runs[0].age == 58s);
}

TEST_CASE("past runs are kept for as many streams as a registry holds", "[registry]") {
  PastRuns runs;
  for (MemberId id = 0; id <= limits::kStreams; ++id) {
    for (int again = 0; again < 2; ++again)
      runs.add(std::to_string(id), {.id = id}, kNow + id * 2ms + again * 1ms);
  }
  CHECK(runs.of("0", kNow).empty());
  CHECK(runs.of("1", kNow).size() == 1);
}

TEST_CASE("no group is given out twice, and all lie in 239.192.0.0/14", "[registry]") {
  Registry registry(ignore);
  std::set<std::uint32_t> groups;
  for (MemberId id = 1; id <= 3000; ++id) {
    const Grant grant = registry.enrol(publisher(std::to_string(id), id), kNow).grants.at(id);
    groups.insert({grant.rdma_group.ipv4(), grant.udp_group.ipv4()});
  }
  CHECK(groups.size() == 6000);
  CHECK(*groups.begin() >= 0xEFC00000);
  CHECK(*groups.rbegin() <= 0xEFC3FFFF);
}

TEST_CASE("groups for stripes are one publisher's alone, and it has none where they do not fit",
          "[registry]") {
  Registry registry(ignore, {.first_group = 0xEF010200, .groups = 1024});
  std::set<std::uint32_t> groups;
  MemberId id = 0;
  const auto enrol = [&](std::uint32_t wanted) {
    Enrolment enrolment = publisher("a", ++id);
    enrolment.stripe_groups = wanted;
    const Grant grant = registry.enrol(enrolment, kNow).grants.at(id);
    for (std::uint32_t offset = 0; offset < 2 + grant.stripe_groups; ++offset)
      REQUIRE(groups.insert(grant.rdma_group.ipv4() + offset).second);
    return grant.stripe_groups;
  };
  CHECK(enrol(85) == 85);
  while (enrol(static_cast<std::uint32_t>(1 + id % 40)) > 0) REQUIRE(id < 512);
  CHECK(*groups.begin() >= 0xEF010200);
  CHECK(*groups.rbegin() < 0xEF010600);
  check_contains(error_of([&] { enrol(kMaxStripeGroups + 1); }), "groups for stripes");
  for (MemberId each = 1; each < id; ++each) registry.leave(each);
  groups.clear();
  for (int pair = 0; pair < 512; ++pair) enrol(0);
}

TEST_CASE("groups that switches flood are never given out", "[registry]") {
  Registry registry(ignore, {.first_group = 0xEF800000, .groups = 512});
  for (MemberId id = 1; id <= 128; ++id) {
    CHECK(registry.enrol(publisher("a", id), kNow).grants.at(id).rdma_group.ipv4() >= 0xEF800100);
  }
  CHECK_THROWS_AS(registry.enrol(publisher("a", 129), kNow), Error);
}

TEST_CASE("a small range of groups is used to the last, and then refused", "[registry]") {
  Registry registry(ignore, {.first_group = 0xEF010200, .groups = 16, .port = 9, .marking = {96, 3, 8}});
  std::set<std::uint32_t> groups;
  for (MemberId id = 1; id <= 8; ++id) {
    const Grant grant = registry.enrol(publisher("a", id), kNow).grants.at(id);
    groups.insert({grant.rdma_group.ipv4(), grant.udp_group.ipv4()});
    CHECK(grant.udp_group.port == 9);
    CHECK(grant.marking == engine::Marking{96, 3, 8});
  }
  CHECK(groups.size() == 16);
  CHECK(*groups.begin() == 0xEF010200);
  CHECK(*groups.rbegin() == 0xEF01020F);
  check_contains(error_of([&] { registry.enrol(publisher("b", 9), kNow); }), "all in use");
  CHECK(registry.list("b").empty());
  registry.leave(3);
  CHECK_NOTHROW(registry.enrol(publisher("b", 9), kNow));

  Enrolment reader = subscriber("a", 10);
  reader.wanted = 5;
  CHECK(registry.enrol(reader, kNow).grants.begin()->first == 5);
  CHECK(registry.enrol(reader, kNow).grants.size() == 1);
}

TEST_CASE("one client cannot act for another's member", "[registry]") {
  Registry registry(ignore);
  Enrolment camera = publisher("a", 1);
  camera.owner = "first";
  registry.enrol(camera, kNow);
  camera.owner = "second";
  check_contains(error_of([&] { registry.enrol(camera, kNow); }), "zero or taken");
  CHECK(registry.report({{1, {.frames = 7}}}, kNow, "second") == std::vector<MemberId>{1});
  CHECK(registry.list("a").at(0).publishers.at(0).counters.frames == 0);
}

TEST_CASE("a member that stops reporting expires, and may come back with its grant", "[registry]") {
  Registry registry(ignore);
  Enrolment camera = publisher("a", 1);
  camera.grant = registry.enrol(camera, kNow).grants.at(1);
  CHECK(registry.report({{1, {.frames = 7}}}, kNow + 4s).empty());
  registry.expire(kNow + 8s);
  CHECK(registry.list("a").at(0).publishers.at(0).counters.frames == 7);
  registry.expire(kNow + 9s);
  CHECK(registry.report({{1, {}}}, kNow + 9s) == std::vector<MemberId>{1});

  CHECK(registry.enrol(camera, kNow).grants.at(1) == camera.grant);
  CHECK(registry.enrol(subscriber("a", 2), kNow).grants.at(1) == camera.grant);
}

TEST_CASE("a refused enrolment changes nothing", "[registry]") {
  Registry registry(ignore);
  registry.enrol(publisher("a", 1), kNow);
  check_contains(error_of([&] { registry.enrol({"a", {.id = 2}, Description{.frame_bytes = 9}}, kNow); }),
                 "conflicts");
  check_contains(error_of([&] { registry.enrol(subscriber("b", 1), kNow); }), "zero or taken");
  check_contains(error_of([&] { registry.enrol(subscriber("a", 1), kNow); }), "zero or taken");
  REQUIRE(registry.list("").size() == 1);
  CHECK(registry.list("a").at(0).publishers.size() == 1);
  CHECK(registry.list("a").at(0).subscribers.empty());
}

TEST_CASE("a publisher waits once for the subscriber of a pattern, before and after it has joined",
          "[registry]") {
  Registry registry(ignore);
  registry.enrol(subscriber("a*", 1), kNow);
  CHECK(registry.enrol(publisher("a/x", 2), kNow).waiting == 1);
  registry.enrol(subscriber("a/x", control::member_for(1, "a/x")), kNow);
  CHECK(registry.enrol(publisher("a/x", 2), kNow).waiting == 1);
  CHECK(registry.enrol(publisher("b", 3), kNow).waiting == 0);
  CHECK(registry.enrol(publisher("a:b", 4), kNow).waiting == 0);
  CHECK(registry.names("a*") == std::vector<std::string>{"a/x"});
  check_contains(error_of([&] { registry.enrol(publisher("a*", 5), kNow); }), "not a valid stream name");
  registry.leave(1);
  CHECK(registry.enrol(publisher("a/y", 6), kNow).waiting == 0);
}

TEST_CASE("stream names are plain parts joined by slashes", "[registry]") {
  for (const char* name : {"a", "camera/front", "Det-1/raw_v2.0"}) CHECK_NOTHROW(check_stream_name(name));
  for (const char* name : {"", "/a", "a/", "a//b", "a b", "..", "a/./b", "a*", "caf\xc3\xa9"}) {
    check_contains(error_of([&] { check_stream_name(name); }), "not a valid stream name");
  }
  check_contains(error_of([] { check_stream_name("a\n\x1b[2J"); }), R"("a\n\x1b[2J")");
  CHECK_NOTHROW(check_stream_name(std::string(255, 'a')));
  check_contains(error_of([] { check_stream_name(std::string(256, 'a')); }), "over the limit of 255");
}

TEST_CASE("a shape's extent follows its strides", "[registry]") {
  CHECK(extent_bytes({.shape = {2, 640}, .dtype = DType::f32}) == 5120);
  CHECK(extent_bytes({.shape = {3, 5}, .dtype = DType::ci16, .strides = {32, 4}}) == 2 * 32 + 5 * 4);
  CHECK(extent_bytes({.shape = {SIZE_MAX, 0}}) == 0);
  CHECK(extent_bytes({.shape = {SIZE_MAX, 2}}) == SIZE_MAX);
  CHECK(extent_bytes({.dtype = DType::cf64}) == 16);
}

TEST_CASE("an invitation reaches its publisher alone, and is never listed", "[registry]") {
  control::Registry registry([](const std::string&, MemberId) {});
  for (const MemberId id : {1U, 2U}) registry.enrol(publisher("a", id), kNow);
  control::Enrolment subscriber{"a", {.id = 3, .invitations = {{1, {0x0A000001, 7}, 42}}}};
  registry.enrol(subscriber, kNow);
  CHECK(registry.report({{1, {}}, {2, {}}, {3, {}}}, kNow) == std::vector<MemberId>{1});
  CHECK(registry.enrol(publisher("a", 1), kNow).invitations.at(0).secret == 42);
  CHECK(registry.enrol(publisher("a", 2), kNow).invitations.empty());
  CHECK(registry.list("a").at(0).subscribers.at(0).invitations.empty());
  registry.leave(3);
  CHECK(registry.report({{1, {}}}, kNow).empty());
}

TEST_CASE("a registry with very many clients asks its subscribers to report less often", "[registry]") {
  Registry registry(ignore);
  const bool one_client = GENERATE(false, true);
  Reports all;
  for (MemberId id = 1; id <= 12'000; ++id) {
    registry.enrol(id == 1 ? publisher("a", id) : subscriber("a", id), kNow);
    all[id] = {};
    if (!one_client) registry.report({{id, {}}}, kNow);
  }
  if (one_client) registry.report(all, kNow);
  CHECK(registry.interval_for({{1, {}}, {2, {}}}) == 1s);
  CHECK(registry.interval_for({{2, {}}}) == (one_client ? 1s : 3s));
  registry.report({{2, {}}}, kNow);
  CHECK((std::ranges::count(registry.expired(kNow + 6s), 2) == 1) == one_client);
  CHECK(registry.expired(kNow + 7s).size() == all.size());
  for (MemberId id = 3; id <= 12'000; ++id) registry.leave(id);
  CHECK(registry.interval_for({{2, {}}}) == 1s);
}

TEST_CASE("a view that takes in each change stays the same as a whole one", "[registry]") {
  std::vector<MemberId> changed;
  Registry registry([&](const std::string&, MemberId id) {
    if (std::ranges::count(changed, id) == 0) changed.push_back(id);
  });
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same run each time.
  const auto summary = [](const Stream& stream) {
    std::vector<std::tuple<MemberId, std::uint64_t, std::optional<Description>>> rows;
    rows.reserve(stream.publishers.size());
    for (const Member& one : stream.publishers) rows.emplace_back(one.id, one.source, one.description);
    return std::pair(stream.description, rows);
  };
  Stream kept;
  for (MemberId step = 1; step <= 2000; ++step) {
    const std::vector<Member> present = registry.view("a").publishers;
    const bool newcomer = present.empty() || random() % 3 == 0;
    Enrolment enrolment = publisher("a", newcomer ? step : present[random() % present.size()].id);
    enrolment.member.process = 1;
    enrolment.member.source = step;
    enrolment.description = Description{.frame_bytes = 8 + enrolment.member.id % 3};
    if (newcomer || random() % 2 == 0) {
      registry.enrol(enrolment, kNow);
    } else {
      registry.leave(enrolment.member.id);
    }
    if (random() % 3 != 0) continue;
    const Stream changes = registry.view("a", changed);
    for (const Member& one : changes.publishers) std::erase(changed, one.id);
    kept.apply(changes, std::exchange(changed, {}));
    REQUIRE((summary(kept) == summary(registry.view("a"))));
  }
}

}  // namespace
}  // namespace framecast::test
