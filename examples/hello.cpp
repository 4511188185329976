#include <algorithm>
#include <framecast/framecast.hpp>
#include <iostream>

int main() try {
  using namespace framecast;
  using namespace std::chrono_literals;

  const auto client = Client::connect();
  auto camera = client.publisher("camera/front", {.shape = {1080, 1920}, .dtype = DType::u16});
  auto feed = client.subscriber("camera/front");

  if (auto slot = camera.acquire(1s)) {
    std::fill_n(slot->as<std::uint16_t>(), 1080 * 1920, 42);
    camera.publish(std::move(*slot));
  }
  if (auto frame = feed.next(10s)) {
    std::cout << "frame " << frame->sequence() << ": " << frame->size() / 2 << " pixels of "
              << *frame->as<std::uint16_t>() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
