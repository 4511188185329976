#pragma once

#include <future>

#include "engine/host.hpp"
#include "pipeline/runtime.hpp"
#include "standin/fabric.hpp"
#include "support/catch.hpp"
#include "support/in_process_control.hpp"
#include "support/workload.hpp"

namespace framecast::test {

using namespace std::chrono_literals;

/// One way for frames to go. Sockets use this process's private loopback, and rdma the stand-in.
struct Route {
  Transport transport;
  std::string memory;
  bool gpu_direct = true;
  bool multicast = true;
  std::size_t stripes = 1;
  bool sealed = false;

  static Route striped(Transport transport, std::string memory) {
    return {transport, std::move(memory), true, true, 3};
  }
  [[nodiscard]] Route seal() const { return {transport, memory, false, multicast, stripes, true}; }
};

inline std::ostream& operator<<(std::ostream& out, const Route& route) {
  return out << to_string(route.transport) << ", " << route.memory << (route.gpu_direct ? "" : ", staged")
             << (route.multicast ? "" : ", over RC") << (route.stripes > 1 ? ", in stripes" : "")
             << (route.sealed ? ", sealed" : "");
}

/// FRAMECAST_TEST_MEMORY=gpu runs the suite on a real GPU instead of host and guarded memory.
inline bool on_real_gpu() {
  return engine::environment("FRAMECAST_TEST_MEMORY", "") == "gpu";
}

inline std::string gpu_memory() {
  return on_real_gpu() ? "cuda" : "guarded";
}

inline std::string cpu_memory() {
  return on_real_gpu() ? "pinned" : "host";
}

/// FRAMECAST_TEST_CARD names an interface, for the program that is linked to the real verbs. It runs rdma
/// alone.
inline std::string real_card() {
  return engine::environment("FRAMECAST_TEST_CARD", "");
}

/// Those whose memory is ordered by streams.
inline std::vector<Route> stream_routes() {
  if (!real_card().empty()) return {{Transport::rdma, "guarded"}};
  std::vector<Route> routes{
      {Transport::rdma, gpu_memory(), false},        {Transport::rdma, gpu_memory(), false, false},
      {Transport::rdma, gpu_memory(), true, false},  Route::striped(Transport::udp, gpu_memory()),
      Route::striped(Transport::rdma, gpu_memory()), Route{Transport::rdma, gpu_memory()}.seal()};
  for (const Transport transport : pipeline::kByPreference) {
    routes.push_back({transport, gpu_memory()});
    if (on_real_gpu()) routes.push_back({transport, "pinned"});
  }
  return routes;
}

inline std::vector<Route> host_routes() {
  if (!real_card().empty()) return {{Transport::rdma, "host"}};
  return {{Transport::local, "host"},
          {Transport::rdma, "host"},
          {Transport::rdma, "host", true, false},
          {Transport::udp, "host"},
          {Transport::tcp, "host"},
          Route::striped(Transport::udp, "host"),
          Route::striped(Transport::tcp, "host"),
          Route{Transport::udp, "host"}.seal()};
}

inline std::vector<Route> all_routes() {
  std::vector<Route> routes = stream_routes();
  if (!on_real_gpu()) std::ranges::copy(host_routes(), std::back_inserter(routes));
  return routes;
}

/// A registry, a fabric and a workload. Make it first: when it goes, it checks that no rule was broken.
class Rig : Immovable {
 public:
  static constexpr const char* kStream = "test/stream";

  Rig(Route given_route, Workload given_work, FabricSettings settings = {})
      : route(std::move(given_route)),
        work(std::move(given_work)),
        fabric_(open_fabric(restricted(settings))) {
    if (route.sealed) control->seal();
  }

  ~Rig() {
    const std::vector<std::string> faults = fabric_faults();
    CAPTURE(faults);
    CHECK(faults.empty());
  }

  /// Each has a thread of its own, as another process would.
  [[nodiscard]] Client client(pipeline::Routing routing = {}) const {
    if (!real_card().empty()) routing.interfaces = {engine::interface_named(real_card())};
    return pipeline::Runtime::make_client(control, std::move(routing), open_test_device);
  }
  [[nodiscard]] std::unique_ptr<Worker> worker() const { return make_worker(route.memory, work.reference); }
  [[nodiscard]] PublisherOptions options() const {
    PublisherOptions made = work.options(route.memory, route.transport);
    made.threads = route.stripes;
    return made;
  }

  [[nodiscard]] Publisher publisher() const { return client().publisher(kStream, options()); }
  [[nodiscard]] Subscriber subscriber(std::size_t slots = 4) const {
    return client().subscriber(kStream, reading(Delivery::lossless, slots));
  }
  [[nodiscard]] Subscriber subscriber(Delivery delivery, std::size_t slots = 4) const {
    return client().subscriber(kStream, reading(delivery, slots));
  }
  [[nodiscard]] SubscriberOptions reading(Delivery delivery, std::size_t slots = 4) const {
    if (is_lossy(delivery)) expect_torn_reads();
    return {.memory = memory_of(route.memory),
            .delivery = delivery,
            .slots = slots,
            .silence_limit = kPatience,
            .deadline = kPatience,
            .restart_limit = 0s,
            .threads = 2};
  }

  /// Receives and checks the whole workload on another thread.
  [[nodiscard]] std::future<SubscriberStats> drain(Subscriber& subscriber,
                                                   const std::string& memory = {}) const {
    return std::async(
        std::launch::async,
        [this, &subscriber, user = make_worker(memory.empty() ? route.memory : memory, work.reference)] {
          work.receive_all(subscriber, *user);
          return subscriber.stats();
        });
  }

  Route route;
  Workload work;
  std::shared_ptr<InProcessControl> control = std::make_shared<InProcessControl>();

 private:
  [[nodiscard]] FabricSettings restricted(FabricSettings settings) const {
    if (!route.gpu_direct && !route.sealed) settings.dmabuf = settings.peermem = false;
    if (!route.multicast) settings.multicast = false;
    return settings;
  }

  std::shared_ptr<void> fabric_;
};

/// Waits for something that another thread brings about.
inline bool eventually(const std::function<bool()>& condition) {
  for (const Time deadline = Clock::now() + 20s; Clock::now() < deadline; std::this_thread::sleep_for(5ms)) {
    if (condition()) return true;
  }
  return false;
}

}  // namespace framecast::test
