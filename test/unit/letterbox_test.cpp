// Each end has a registry of its own, as when the embedded one has changed hands.
#include "control/letterboxes.hpp"

#include "framecast/core/limits.hpp"
#include "support/catch.hpp"
#include "support/in_process_control.hpp"

namespace framecast::test {
namespace {

using namespace control;

std::shared_ptr<Control> lone_registry() {
  return with_letterboxes(std::make_unique<InProcessControl>());
}

Enrolment ready_publisher(const std::string& stream, MemberId id, const std::string& name = "camera") {
  return {stream, {.id = id, .name = name, .endpoints = {{}}, .source = 7}, Description{.frame_bytes = 8}};
}

TEST_CASE("a publisher counts the subscribers that its registry has yet to hear of", "[registry]") {
  const auto old = lone_registry();
  const auto fresh = lone_registry();
  for (const MemberId id : {MemberId{1}, MemberId{1 + limits::kSubscribers}, MemberId{1023}})
    old->enrol({"a", {.id = id}});
  old->enrol({"b", {.id = 2}});
  CHECK(fresh->enrol(ready_publisher("a", 3)).waiting == 3);
  old->leave(1);
  CHECK(fresh->enrol(ready_publisher("a", 3)).waiting == 2);
  fresh->enrol({"a", {.id = 4}});
  CHECK(fresh->enrol(ready_publisher("a", 5)).waiting == 3);
}

TEST_CASE("a publisher waits until its registry has heard of every pattern", "[registry]") {
  const auto old = lone_registry();
  const auto fresh = lone_registry();
  old->enrol({"b*", {.id = 1}});
  CHECK(fresh->enrol(ready_publisher("a", 2)).waiting > limits::kSubscribers);
  old->leave(1);
  fresh->enrol({"b*", {.id = 1}});
  CHECK(fresh->enrol(ready_publisher("a", 2)).waiting == 0);
  CHECK(fresh->enrol(ready_publisher("b", 3)).waiting == 1);
}

TEST_CASE("a subscriber is told once of a publisher whose registry has gone", "[registry]") {
  const auto own = lone_registry();
  const Enrolment subscriber{"a", {.id = 1}};
  lone_registry()->enrol(ready_publisher("a", 2));
  CHECK(own->enrol(subscriber).past_runs.empty());

  const std::string name(limits::kNameBytes, 'n');
  const auto brief = lone_registry();
  brief->enrol({"a", {.id = 3}, Description{.frame_bytes = 8}});  // It never becomes ready.
  brief->enrol(ready_publisher("b", 4));
  CHECK(own->report({{1, {}}}).empty());
  for (int count = 0; count < 2; ++count) brief->enrol(ready_publisher("a", 5, name));
  CHECK(own->report({{1, {}}}) == std::vector<MemberId>{1});
  const std::vector<PastRun> runs = own->enrol(subscriber).past_runs;
  REQUIRE(runs.size() == 1);
  CHECK(std::tuple(runs[0].publisher, runs[0].name, runs[0].source) == std::tuple(5U, name, 7U));
  CHECK(own->report({{1, {}}}).empty());
}

}  // namespace
}  // namespace framecast::test
