#include "control/access.hpp"

#include "support/catch.hpp"

namespace framecast::test {
namespace {

using control::Right;

TEST_CASE("rights follow patterns, and match whole names", "[access]") {
  const control::Principal client{
      .name = "c", .publish = {"camera/*"}, .subscribe = {"*/raw", "scan"}, .observe = {"log"}};
  for (const char* name : {"camera/a", "camera/a/b"}) CHECK(client.may(Right::publish, name));
  for (const char* name : {"camera", "camera2/a", "x/camera/a", "scan", "log"})
    CHECK_FALSE(client.may(Right::publish, name));
  for (const char* name : {"a/raw", "a/b/raw", "scan"}) CHECK(client.may(Right::subscribe, name));
  for (const char* name : {"camera/a", "scan2", "a/raw2", "log"})
    CHECK_FALSE(client.may(Right::subscribe, name));
  for (const char* name : {"camera/a", "scan", "log"}) CHECK(client.may(Right::observe, name));
  CHECK_FALSE(client.may(Right::observe, "other"));
  check_contains(error_of([&] { client.demand(Right::subscribe, "log"); }),
                 R"(client "c" may not subscribe to log)");
  check_contains(error_of([&] { client.demand(Right::publish, "camera/\x1b[2J"); }), R"("camera/\x1b[2J")");
  check_contains(error_of([] { control::Principal().demand(Right::observe, ""); }), "no right on any stream");
}

TEST_CASE("a client may subscribe to a pattern only if one of its own covers it", "[access]") {
  const control::Principal client{.subscribe = {"camera/*", "*/raw", "scan"}};
  for (const char* pattern : {"camera/*", "camera/a*", "*/raw", "x*/raw"})
    CHECK(client.may(Right::subscribe, pattern));
  for (const char* pattern : {"*", "camera*", "*/raw*", "scan*"})
    CHECK_FALSE(client.may(Right::subscribe, pattern));
}

TEST_CASE("a channel's end publishes its own name, and subscribes to the other's", "[access]") {
  const control::Principal first{.publish = {"a"}, .subscribe = {"b"}};
  CHECK(first.may(Right::publish, "a:b"));
  CHECK_FALSE(first.may(Right::subscribe, "a:b"));  // That would be to act as b.
  CHECK_FALSE(first.may(Right::publish, "a:c"));
  const control::Principal second{.publish = {"b*"}, .subscribe = {"a*"}};
  CHECK(second.may(Right::subscribe, "a:b"));
  CHECK(second.may(Right::observe, "a:b"));
  CHECK_FALSE(second.may(Right::subscribe, "a:c"));  // A star does not reach across the colon.
  CHECK_FALSE(second.may(Right::publish, "b:c"));
}

TEST_CASE("a caller is known by its whole token, or by its certificate's name", "[access]") {
  const control::Access access{{{.name = "t", .token = "abab"}, {.name = "c"}}, true};
  CHECK(access.identify("abab", {}).name == "t");
  CHECK(access.identify("", {"other", "c"}).name == "c");
  for (const char* guess : {"ab", "ababab", "abac", "c"}) {
    check_contains(error_of([&] { std::ignore = access.identify(guess, {"c"}); }),
                   "does not know this token");
  }
  check_contains(error_of([&] { std::ignore = access.identify("", {"t"}); }),
                 "no client with the certificate's name");
  check_contains(error_of([&] { std::ignore = access.identify("", {}); }), "needs credentials");

  const control::Access any_certificate{{}, true};
  CHECK(any_certificate.identify("", {"x"}).may(Right::publish, "s"));
  check_contains(error_of([&] { std::ignore = any_certificate.identify("token", {}); }), "needs credentials");
  CHECK(control::Access().identify("", {}).may(Right::subscribe, "a:b"));
}

}  // namespace
}  // namespace framecast::test
