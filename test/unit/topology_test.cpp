// Choices on made-up machines of two sockets. `lstopo -i FILE` draws each.
#include "engine/topology.hpp"

#include "engine/text.hpp"
#include "pipeline/locality.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace framecast::test {
namespace {

using engine::Distance;
using engine::Topology;
using pipeline::Direction;

Topology machine(const std::string& name) {
  return Topology(engine::read_text(fixture_path("topology/" + name + ".xml")));
}

bool stages(Distance distance, Direction direction, std::size_t bytes, const pipeline::Routing& routing = {},
            bool strict = false) {
  return !staging_reason(routing, distance, direction, bytes, strict).empty();
}

TEST_CASE("a card beside GPUs 0 and 1 serves them directly, and the others through the host", "[topology]") {
  const Topology topology = machine("beside-gpus-0-1");
  const auto [gpu, distance, node] = GENERATE(table<std::string, Distance, unsigned>({
      {"0000:13:00.0", Distance::pix, 0},
      {"0000:17:00.0", Distance::pxb, 0},
      {"0000:93:00.0", Distance::sys, 1},
      {"0000:94:00.0", Distance::sys, 1},
  }));
  CAPTURE(gpu);
  CHECK(topology.distance(gpu, "mlx5_0") == distance);
  CHECK(topology.distance("eth0", gpu) == distance);
  CHECK(topology.node_of(gpu) == node);
  CHECK(topology.node_of("mlx5_0") == 0U);
  for (const Direction direction : {Direction::send, Direction::receive}) {
    CHECK(stages(topology.distance(gpu, "mlx5_0"), direction, 8 << 20) == (node == 1));
  }
}

TEST_CASE("a card far from every GPU stages even the smallest frames", "[topology]") {
  const Topology topology = machine("far-from-all");
  CHECK(topology.node_of("eth0") == 1U);
  for (const char* gpu : {"0000:13:00.0", "0000:14:00.0"}) {
    CHECK(topology.distance(gpu, "mlx5_0") == Distance::sys);
    CHECK(topology.nearest(gpu, {"unheard-of", "mlx5_0"}) == 1);
    CHECK(stages(topology.distance(gpu, "mlx5_0"), Direction::send, 1));
    CHECK(stages(topology.distance(gpu, "mlx5_0"), Direction::receive, 1));
  }
}

TEST_CASE("with a card on each socket, each GPU takes its own socket's", "[topology]") {
  const Topology topology = machine("card-per-socket");
  const auto [gpu, card, distance] = GENERATE(table<std::string, std::size_t, Distance>({
      {"0000:13:00.0", 0, Distance::pix},
      {"0000:15:00.0", 0, Distance::phb},
      {"0000:93:00.0", 1, Distance::pix},
      {"0000:B1:00.0", 1, Distance::node},  // CUDA writes capitals.
  }));
  CAPTURE(gpu);
  const std::vector<std::string> cards{"rxe0", "rxe1"};
  CHECK(topology.nearest(gpu, cards) == card);
  CHECK(topology.nearest(gpu, {"rxe1", "rxe0"}) == 1 - card);
  CHECK(topology.distance(gpu, cards[card]) == distance);
  CHECK(topology.distance(gpu, cards[1 - card]) == Distance::sys);
  CHECK(topology.node_of(cards[card]) == card);
}

TEST_CASE("two GPUs that are as near to two cards take one each", "[topology]") {
  const Topology topology = machine("one-switch");
  CHECK(topology.nearest("0000:13:00.0", {"mlx5_0", "mlx5_1"}) == 0);
  CHECK(topology.nearest("0000:14:00.0", {"mlx5_0", "mlx5_1"}) == 1);
  CHECK(topology.nearest("0000:14:00.0", {"mlx5_0"}) == 0);
  CHECK(topology.nearest("0000:14:00.0", {"mlx5_0", "eth0"}) == 0);  // Both are of one card.
}

TEST_CASE("where nothing is known, the first card is taken and GPUDirect is tried", "[topology]") {
  for (const char* gpu : {"", "0000:77:00.0", "no address"}) {
    const Topology topology = machine("card-per-socket");
    CHECK(topology.distance(gpu, "rxe0") == Distance::unknown);
    CHECK(topology.nearest(gpu, {"rxe1", "rxe0"}) == 0);
    CHECK_FALSE(topology.node_of(gpu));
  }
  CHECK(machine("card-per-socket").nearest("0000:93:00.0", {"bond0", "bond1"}) == 0);
  CHECK(Topology("not XML").distance("0000:13:00.0", "rxe0") == Distance::unknown);
  CHECK_FALSE(stages(Distance::unknown, Direction::send, 1U << 30U));
}

TEST_CASE("NVLink-C2C lifts a host bridge's limits, but not those between sockets", "[topology]") {
  for (const Direction direction : {Direction::send, Direction::receive}) {
    for (const Distance distance : {Distance::pix, Distance::phb, Distance::node})
      CHECK_FALSE(stages(engine::with_c2c(distance), direction, 1U << 30U));
    CHECK(stages(engine::with_c2c(Distance::sys), direction, 1));
  }
  CHECK(to_string(engine::with_c2c(Distance::node)) == "C2C");
}

TEST_CASE("each direction has its own limit, which the user's replaces", "[topology]") {
  for (const Distance distance : {Distance::phb, Distance::node}) {
    CHECK_FALSE(stages(distance, Direction::send, 16384));
    CHECK(stages(distance, Direction::send, 16385));
    CHECK_FALSE(stages(distance, Direction::receive, 262144));
    CHECK(stages(distance, Direction::receive, 262145));
  }
  CHECK_FALSE(stages(Distance::sys, Direction::send, 1000, {.send_limit = 1000}));
  CHECK(stages(Distance::sys, Direction::receive, 1000, {.send_limit = 1000}));
  CHECK(stages(Distance::pix, Direction::receive, 1001, {.receive_limit = 1000}));
  CHECK_FALSE(stages(Distance::sys, Direction::send, 1000, {}, true));
  CHECK(stages(Distance::pix, Direction::send, 1000, {.send_limit = 0}, true));
}

}  // namespace
}  // namespace framecast::test
