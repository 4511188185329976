#include "engine/copy_batcher.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

// On a GPU this is both placement kernels, their overflow, and the copy engine.
TEST_CASE("moves of any size and alignment land exactly, and touch nothing else", "[sdk][mover][sanitize]") {
  constexpr std::size_t kBytes = 4U << 20U;
  const auto route = GENERATE(engine::Device::Route::within_device, engine::Device::Route::across_bus);
  const auto device = open_test_device(memory_of(gpu_memory()));
  const bool within = route == engine::Device::Route::within_device;
  const engine::Buffer from = within ? device->allocate(kBytes) : device->allocate_staging(kBytes);
  const engine::Buffer to = device->allocate(kBytes);
  const std::vector<std::byte> source = random_bytes(kBytes);
  std::vector<std::byte> expected = random_bytes(kBytes, 2);
  device->copy({from.data(), source.data(), kBytes}, nullptr);
  device->copy({to.data(), expected.data(), kBytes}, nullptr);

  engine::CopyBatcher batcher(device->copy_queue(route), 1000);
  std::uint64_t seed = 0;
  for (const std::size_t count : {1U, 2U, 16U, 17U, 64U, 65U, 1000U, 4096U, 4300U}) {
    for (const std::size_t unit : {1U, 16U}) {
      std::mt19937_64 random(++seed);
      const std::size_t room = kBytes / count / 16 * 16;
      for (std::size_t i = 0; i < count; ++i) {
        const std::size_t bytes = 1 + random() % (room / 2);
        const std::size_t to_offset = i * room + random() % (room / 2) / unit * unit;
        const std::size_t from_offset = random() % (kBytes - bytes) / unit * unit;
        batcher.add({to.data() + to_offset, from.data() + from_offset, bytes});
        std::copy_n(&source[from_offset], bytes, &expected[to_offset]);
      }
      const engine::CopyBatcher::Ticket ticket = batcher.ticket();
      batcher.flush();
      while (!batcher.reached(ticket)) batcher.poll();
      std::vector<std::byte> got(kBytes);
      device->copy({got.data(), to.data(), kBytes}, nullptr);
      CAPTURE(count, unit);
      REQUIRE(std::memcmp(got.data(), expected.data(), kBytes) == 0);
    }
  }
}

TEST_CASE("evenly spaced moves cross the bus exactly, in one allocation or several",
          "[sdk][mover][sanitize]") {
  constexpr std::size_t kRows = 9;
  const std::size_t bytes = GENERATE(1U, 333U, 8192U);
  const bool apart = GENERATE(false, true);
  const auto device = open_test_device(memory_of(gpu_memory()));
  const engine::Buffer host = device->allocate_staging(2 * kRows * bytes);
  const std::vector<std::byte> source = random_bytes(kRows * bytes);
  copy_bytes(source, host.data());
  std::vector<engine::Buffer> gpu;
  std::vector<std::byte*> rows;
  for (std::size_t row = 0; row < kRows; ++row) {
    if (apart || row == 0) gpu.push_back(device->allocate(3 * kRows * bytes));
    rows.push_back(gpu.back().data() + (apart ? 0 : 3 * row * bytes));
  }
  engine::CopyBatcher batcher(device->copy_queue(engine::Device::Route::across_bus), kRows);
  for (const bool back : {false, true}) {
    for (std::size_t row = 0; row < kRows; ++row) {
      std::byte* staged = host.data() + (row + (back ? kRows : 0)) * bytes;
      batcher.add(back ? engine::Move{staged, rows[row], bytes} : engine::Move{rows[row], staged, bytes});
    }
    const engine::CopyBatcher::Ticket ticket = batcher.ticket();
    batcher.flush();
    while (!batcher.reached(ticket)) batcher.poll();
  }
  CAPTURE(bytes, apart);
  CHECK(std::ranges::equal(host.bytes().subspan(kRows * bytes, kRows * bytes), source));
}

TEST_CASE("small copies cross the bus exactly, both ways", "[sdk][mover][sanitize]") {
  constexpr std::size_t kBytes = 40'000;
  const auto device = open_test_device(memory_of(gpu_memory()));
  const engine::Buffer host = device->allocate_staging(2 * kBytes);
  const engine::Buffer gpu = device->allocate(kBytes);
  engine::CopyBatcher batcher(device->copy_queue(engine::Device::Route::across_bus), 2);
  const auto move = [&](const engine::Move& one) {
    batcher.add(one);
    batcher.flush();
    while (batcher.busy()) batcher.poll();
  };
  const std::vector<std::byte> source = random_bytes(kBytes);
  const std::vector<std::byte> blank(kBytes);
  copy_bytes(source, host.data());
  std::byte* back = host.data() + kBytes;
  for (const std::size_t bytes : {1U, 2U, 3U, 6U, 7U, 4016U, 8881U, 32767U, 32768U}) {
    CAPTURE(bytes);
    std::vector<std::byte> expected = blank;
    std::copy_n(&source[3], bytes, &expected[5]);
    std::vector<std::byte> got(kBytes);
    device->copy({gpu.data(), blank.data(), kBytes}, nullptr);
    move({gpu.data() + 5, host.data() + 3, bytes});
    device->copy({got.data(), gpu.data(), kBytes}, nullptr);
    CHECK(std::ranges::equal(got, expected));
    copy_bytes(blank, back);
    move({back + 5, gpu.data() + 5, bytes});
    CHECK(std::ranges::equal(Bytes(back, kBytes), expected));
  }
}

TEST_CASE("a flush that finds the queue full happens later", "[sdk][mover]") {
  const auto device = open_test_device(memory_of("guarded"));
  const std::vector<std::byte> source = random_bytes(100);
  std::vector<std::byte> got(100);
  engine::CopyBatcher batcher(device->copy_queue(engine::Device::Route::across_bus), 100);
  for (std::size_t i = 0; i < 100; ++i) {
    batcher.add({&got[i], &source[i], 1});
    batcher.flush();
  }
  CHECK(batcher.gathered() == 100 - engine::CopyQueue::kDepth);
  const engine::CopyBatcher::Ticket ticket = batcher.ticket();
  while (batcher.busy()) batcher.poll();
  CHECK(batcher.reached(ticket));
  CHECK(std::ranges::equal(got, source));
}

}  // namespace
}  // namespace framecast::test
