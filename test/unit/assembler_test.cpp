#include <random>

#include "files/assembly/finishing.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;
using files::Assembler;

/// Frames of one byte for each packet. A byte follows from its frame's number and its place.
struct Assembled {
  struct Out {
    std::uint64_t index;
    std::uint64_t lost_before;
    std::size_t missing;

    bool operator==(const Out&) const = default;
  };

  Assembled(std::size_t frame_packets, std::size_t buffers, unsigned number_bits = 64, std::uint64_t step = 1)
      : packets(frame_packets), bits(number_bits), memory(packets * buffers), assembler({buffers, step}) {
    for (std::size_t id = 0; id < buffers; ++id)
      assembler.lend({id, std::span(memory).subspan(id * packets, packets)});
  }

  static std::byte content(std::uint64_t index, std::size_t packet) {
    return static_cast<std::byte>((index * 7 + packet) | 1U);
  }

  void add(std::uint64_t index, std::size_t packet, std::uint64_t source = 0) {
    const std::byte payload = content(index, packet);
    const files::Piece piece{.number = index & files::low_bits(bits),
                             .number_bits = bits,
                             .frame_bytes = packets,
                             .offset = packet,
                             .payload = {&payload, 1},
                             .digest = digest};
    for (Assembler::Claim claim{Assembler::Claim::Kind::needs_buffer};
         claim.kind == Assembler::Claim::Kind::needs_buffer; take()) {
      claim = assembler.claim(piece, source, now);
      if (claim.kind == Assembler::Claim::Kind::needs_buffer && !assembler.ready())
        FAIL("no buffer will come");
      if (claim.frame == nullptr) continue;
      claim.frame->buffer.memory[packet] = payload;
      --claim.frame->writers;
    }
  }
  void add_frames(std::uint64_t first, std::uint64_t end) {
    for (std::uint64_t index = first; index < end; ++index) {
      for (std::size_t packet = 0; packet < packets; ++packet) add(index, packet);
    }
  }

  void take() {
    while (const std::optional<Assembler::Frame> frame = assembler.pop()) {
      std::array<std::byte, 4> mask{};
      files::pad(*frame, 1, mask);
      const std::uint64_t missing = files::read_number(mask, false);
      for (std::size_t packet = 0; packet < packets; ++packet) {
        if (frame->buffer.memory[packet] !=
            ((missing >> packet & 1U) != 0 ? std::byte() : content(frame->index, packet)))
          FAIL("packet " << packet << " of frame " << frame->index << " is wrong");
      }
      if (!frame->stray) out[frame->source].push_back({frame->index, frame->lost_before, missing});
      assembler.lend(frame->buffer);
    }
  }
  const std::vector<Out>& finish() {
    assembler.finish();
    take();
    return out[0];
  }
  std::vector<std::uint64_t> indices() {
    std::vector<std::uint64_t> all;
    for (const Out& frame : finish()) all.push_back(frame.index);
    return all;
  }

  std::size_t packets;
  unsigned bits;
  std::vector<std::byte> memory;
  Assembler assembler;
  Assembler::Instant now{};
  std::uint32_t digest = 0;
  std::map<std::uint64_t, std::vector<Out>> out;  // By source.
};

TEST_CASE("packets that come out of order, twice or never make the frames that a table of them does",
          "[assembly]") {
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const std::size_t packets = 1 + random() % 8;
    const std::size_t sources = 1 + random() % 3;
    const std::uint64_t step = 1 + random() % 3;
    const unsigned bits = random() % 2 == 0 ? 8 : 64;
    const std::uint64_t loss = random() % 4;  // In eighths.
    struct Sent {
      std::uint64_t place;
      std::uint64_t index;
      std::size_t packet;
      std::uint64_t source;
    };
    std::vector<Sent> sent;
    std::map<std::uint64_t, std::vector<Assembled::Out>> expected{{0, {}}};
    for (std::uint64_t source = 0; source < sources; ++source) {
      for (std::uint64_t frame = 0, lost = 0; frame < 150; ++frame) {
        std::size_t missing = 0;
        for (std::size_t packet = 0; packet < packets; ++packet) {
          const bool dropped = frame > 0 && random() % 8 < loss;
          missing |= std::size_t{dropped} << packet;
          for (std::uint64_t copies = dropped ? 0 : 1 + random() % 2; copies > 0; --copies)
            sent.push_back(
                {(frame * 1000 + random() % 3000) << 20U | sent.size(), frame * step, packet, source});
        }
        if (missing == files::low_bits(static_cast<unsigned>(packets))) {
          ++lost;
        } else {
          expected[source].push_back({frame * step, std::exchange(lost, 0), missing});
        }
      }
    }
    std::ranges::sort(sent, {}, &Sent::place);

    Assembled assembled(packets, 8 * sources, bits, step);
    for (const Sent& one : sent) assembled.add(one.index, one.packet, one.source);
    assembled.finish();
    REQUIRE(assembled.out == expected);
    REQUIRE(assembled.assembler.counts().restarts == 0);
  }
}

TEST_CASE("a frame waits for its packets until the deadline, and later ones come behind it", "[assembly]") {
  Assembled assembled(16, 8);
  assembled.add_frames(0, 1);
  assembled.assembler.expire(assembled.now);
  assembled.now += 1ms;
  assembled.add(1, 0);
  assembled.add_frames(2, 3);
  assembled.assembler.expire(assembled.now - 1ms);
  assembled.take();
  CHECK(assembled.out[0].size() == 1);
  assembled.assembler.expire(assembled.now);
  assembled.take();
  CHECK(assembled.out[0] == std::vector<Assembled::Out>{{0, 0, 0}, {1, 0, 0xfffe}, {2, 0, 0}});
}

TEST_CASE("the rest of a frame that was given up in a pause is no new run", "[assembly]") {
  Assembled assembled(16, 8);
  assembled.add(5, 0);
  assembled.assembler.expire(assembled.now);
  assembled.now += 1s;
  for (std::size_t packet = 1; packet < 16; ++packet) assembled.add(5, packet);
  assembled.add_frames(6, 7);
  CHECK(assembled.indices() == std::vector<std::uint64_t>{5, 6});
  CHECK(assembled.assembler.counts().unneeded == 15);
}

TEST_CASE("a sensor that counts from the start again loses no frame", "[assembly]") {
  const std::size_t packets = GENERATE(1U, 4U, 16U);
  const std::uint64_t first = GENERATE(1U, 5000U);
  const std::size_t buffers = GENERATE(4U, 128U);
  const std::size_t frames = GENERATE(5U, 20U);
  const bool paused = GENERATE(true, false);
  CAPTURE(packets, first, buffers, frames, paused);
  Assembled assembled(packets, buffers);
  assembled.add_frames(first, first + frames);
  if (first == 1 && paused) assembled.now += 1s;
  if (first == 1 && !paused) ++assembled.digest;  // With neither, these would be repeats.
  assembled.add_frames(1, 31);
  const std::vector<Assembled::Out>& out = assembled.finish();
  REQUIRE(out.size() == frames + 30);
  CHECK(out[frames].index == 1);
  CHECK(std::ranges::all_of(
      out, [](const Assembled::Out& frame) { return frame.lost_before + frame.missing == 0; }));
  CHECK(assembled.assembler.counts().restarts == 1);
}

TEST_CASE("runs of any length follow each other with no pause, though their packets come twice",
          "[assembly]") {
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    Assembled assembled(1 + random() % 12, 4 + random() % 30);
    std::vector<std::uint64_t> sent;
    for (; assembled.digest < 6; ++assembled.digest) {
      for (std::uint64_t index = 1, last = (assembled.packets == 1 ? 2 : 1) + random() % 6; index <= last;
           ++index) {
        for (std::uint64_t times = 1 + random() % 2; times > 0; --times)
          assembled.add_frames(index, index + 1);
        sent.push_back(index);
      }
    }
    REQUIRE(assembled.indices() == sent);
    REQUIRE(std::ranges::count(assembled.out[0], 0U, &Assembled::Out::missing) == std::ssize(sent));
  }
}

TEST_CASE("the packets of a second sensor with the same numbers are counted as clashing", "[assembly]") {
  const std::size_t packets = GENERATE(1U, 4U);
  Assembled assembled(packets, 8);
  for (std::size_t packet = 0; packet < 12; ++packet) {
    for (assembled.digest = 0; assembled.digest < 2; ++assembled.digest)
      assembled.add(packet / packets, packet % packets);
  }
  assembled.finish();
  CHECK(assembled.assembler.counts().clashing > 0);
}

TEST_CASE("one packet with an earlier frame's number starts no run", "[assembly]") {
  Assembled assembled(1, 128);
  assembled.add_frames(0, 100);
  ++assembled.digest;
  assembled.add(50, 0);
  assembled.add_frames(100, 120);
  CHECK(assembled.finish().size() == 120);
  CHECK(std::ranges::count(assembled.out[0], 0U, &Assembled::Out::lost_before) == 120);
  CHECK(assembled.assembler.counts().clashing == 1);
}

TEST_CASE("a new run does not fill the gaps of the last", "[assembly]") {
  Assembled assembled(4, 128);
  assembled.add(1, 3);
  assembled.add_frames(2, 3);
  assembled.now += 1s;
  assembled.add_frames(1, 3);
  CHECK(assembled.finish() == std::vector<Assembled::Out>{{1, 0, 7}, {2, 0, 0}, {1, 0, 0}, {2, 0, 0}});
}

TEST_CASE("a slow sensor that starts again loses one frame, which is counted", "[assembly]") {
  Assembled assembled(1, 128);
  for (const std::uint64_t index : {3599U, 3600U, 0U, 1U, 2U}) {
    assembled.now += 1s;
    assembled.add(index, 0);
    assembled.assembler.expire(assembled.now);
  }
  CHECK(assembled.finish() == std::vector<Assembled::Out>{{3599, 0, 0}, {3600, 0, 0}, {1, 1, 0}, {2, 0, 0}});
}

TEST_CASE("packets that are all far apart in time may still come out of order", "[assembly]") {
  Assembled assembled(2, 8);
  for (const auto& [index, packet] : {std::pair(1U, 1U), {0, 0}, {2, 0}, {1, 0}, {0, 1}, {2, 1}}) {
    assembled.now += 1s;
    assembled.add(index, packet);
  }
  CHECK(assembled.finish() == std::vector<Assembled::Out>{{0, 0, 0}, {1, 0, 0}, {2, 0, 0}});
}

TEST_CASE("one packet with a wild number is left out, and an outage is counted", "[assembly]") {
  Assembled assembled(GENERATE(1U, 4U), 4);
  assembled.add_frames(100, 110);
  assembled.add(900'000, 0);
  assembled.add_frames(110, 112);
  assembled.add(3, 0);
  assembled.add_frames(5000, 5006);
  const std::vector<Assembled::Out>& out = assembled.finish();
  REQUIRE(out.size() == 18);
  CHECK(out[12] == Assembled::Out{5000, 4888, 0});
  CHECK(assembled.assembler.counts().unfit == 1);
  CHECK(assembled.assembler.counts().unneeded == 1);
}

TEST_CASE("a reader that is ahead of the others gives no frame up", "[assembly]") {
  Assembled assembled(2, 2);
  assembled.add(0, 0);
  assembled.add(1, 0);
  const std::byte payload{};
  for (const std::uint64_t number : {2U, 70'000U}) {
    const files::Piece piece{.number = number, .frame_bytes = 2, .payload = {&payload, 1}};
    CHECK(assembled.assembler.claim(piece, 0, {}, false).kind == Assembler::Claim::Kind::needs_turn);
  }
  CHECK(!assembled.assembler.ready());
}

}  // namespace
}  // namespace framecast::test
