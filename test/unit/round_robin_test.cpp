// Which publisher a subscriber asks next.
#include "pipeline/subscribe/round_robin.hpp"

#include <deque>
#include <optional>

#include "support/catch.hpp"

namespace framecast::test {
namespace {

using pipeline::Precedence;

struct Taker {
  void listen(std::function<void()> given) { on_news = std::move(given); }
  [[nodiscard]] Precedence precedence() const { return standing; }
  [[nodiscard]] bool announced() const { return given_any; }
  [[nodiscard]] bool over() const { return ends && items == 0; }

  void get(int more, Precedence now = Precedence::idle) {
    items += more;
    standing = now;
    on_news();
  }

  char name = '?';
  int items = 0;
  bool ends = false;
  bool given_any = false;
  Precedence standing = Precedence::idle;
  std::function<void()> on_news{};
};

struct Table {
  explicit Table(std::size_t count) {
    while (takers.size() < count)
      turns.add(takers.emplace_back(Taker{static_cast<char>('a' + takers.size() % 26)}));
  }

  /// The names of those that give something, in order, until none does.
  std::string drain() {
    const auto ask = [this](Taker& one) -> std::optional<char> {
      ++asked;
      if (one.items == 0) return std::nullopt;
      --one.items;
      one.given_any = true;
      return one.name;
    };
    std::string names;
    while (const std::optional<char> name = turns.next(ask)) names += *name;
    return names;
  }

  std::deque<Taker> takers;
  pipeline::RoundRobin<Taker> turns;
  std::size_t asked = 0;
};

TEST_CASE("publishers take turns, and idle ones are not asked", "[turns]") {
  Table table(1000);
  CHECK(table.drain().empty());
  table.asked = 0;
  table.takers[0].get(4);
  table.takers[2].get(2);
  CHECK(table.drain() == "acacaa");
  CHECK(table.asked == 8);
}

TEST_CASE("a publisher whose frames come with no word is asked each time", "[turns]") {
  Table table(2);
  table.takers[1].get(0, Precedence::polled);
  CHECK(table.drain().empty());
  table.takers[1].items = 1;
  CHECK(table.drain() == "b");
}

TEST_CASE("what is left of ended publishers comes first, oldest first", "[turns]") {
  Table table(3);
  table.takers[2].get(2);
  for (const std::size_t number : {1U, 0U}) {
    table.takers[number].get(2, Precedence::first);
    table.takers[number].ends = true;
  }
  CHECK(table.drain() == "aabbcc");
  table.asked = 0;
  CHECK(table.drain().empty());
  CHECK(table.asked == 0);
}

TEST_CASE("while a publisher may have died, newcomers wait and the rest go on", "[turns]") {
  Table table(3);
  table.takers[1].get(1);
  CHECK(table.drain() == "b");
  table.takers[0].get(0, Precedence::in_doubt);
  table.takers[1].get(1);
  table.takers[2].get(1);
  CHECK(table.drain() == "b");
  table.takers[0].standing = Precedence::first;
  CHECK(table.drain() == "c");
}

}  // namespace
}  // namespace framecast::test
