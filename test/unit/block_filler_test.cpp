// A gather's blocks, against connections that claim cells and then write them at any time.
#include "pipeline/gather/block_filler.hpp"

#include <list>
#include <random>

#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

class Filling {
 public:
  Filling(std::uint64_t seed, const Client& client)
      : random_(seed),
        depth_(1 + random_() % 4),
        stock_(std::make_shared<pipeline::BlockStock>(
            pipeline::Runtime::of(client), Memory::host(),
            Description{.shape = {depth_, 2, 1}, .frame_bytes = 2 * depth_}, 1 + random_() % 4)),
        filler_(stock_, offers_) {}

  void step() {
    // The forecast is sometimes wrong, as at the start of a new run.
    filler_.offer(head_ * depth_ + (random_() % 16 == 0 ? 1 : 0), 1);
    const std::uint64_t choice = random_() % 10;
    if (choice < 4) begin_frame();
    if (choice >= 4 && choice < 8 && !frames_.empty()) end_frame();
    if (choice == 8 && open_ > 0) close();
    if (choice == 9 && !held_.empty()) give_back();
    for (const Flight& frame : frames_) *frame.place = frame.value;
    for (const auto& [id, wanted] : held_)
      REQUIRE(std::ranges::equal(Bytes((*stock_)[id].data, wanted.size()), wanted));
  }

  [[nodiscard]] std::size_t spares() const { return stock_->regions().size() - 1; }
  [[nodiscard]] std::size_t blocks() const { return stock_->count(); }

  std::size_t landed = 0;

 private:
  struct Flight {
    std::uint64_t index;
    std::size_t column;
    std::byte value;
    std::optional<mcast::Reservations::Claim> claim;
    std::byte slot{};
    std::byte* place = claim ? claim->place : &slot;
  };

  void begin_frame() {
    const mcast::FrameInfo frame{.index = head_ * depth_ + random_() % (3 * depth_), .source = random_() % 2};
    frames_.emplace_back(frame.index, frame.source, static_cast<std::byte>(random_() | 1U),
                         offers_->claim(frame, 1));
  }

  // It is placed, unless it is given up, late or a repeat. The end of its claim may come much later.
  void end_frame() {
    const auto frame = std::next(frames_.begin(), static_cast<std::ptrdiff_t>(random_() % frames_.size()));
    const std::uint64_t block = frame->index / depth_;
    const bool wanted =
        block >= head_ && !placed_.contains({frame->index, frame->column}) && random_() % 8 != 0;
    while (wanted && open_ <= block - head_ && filler_.open()) ++open_;
    if (wanted && open_ > block - head_) {
      landed += filler_.place(frame->column, block - head_, frame->index % depth_, frame->place) ? 0U : 1U;
      placed_[{frame->index, frame->column}] = frame->value;
      settle_copies();
    }
    if (const auto& claim = frame->claim) released_.push_back(*claim);
    frames_.erase(frame);
    for (; !released_.empty() && random_() % 3 != 0; released_.pop_front()) released_.front().end();
  }

  void close() {
    filler_.close(head_ * depth_, 1, depth_);
    settle_copies();
    std::vector<std::byte> wanted;
    wanted.reserve(2 * depth_);
    for (std::size_t cell = 0; cell < 2 * depth_; ++cell)
      wanted.push_back(placed_[{head_ * depth_ + cell / 2, cell % 2}]);
    held_.emplace_back(filler_.pop().value_or(SIZE_MAX), std::move(wanted));
    REQUIRE(held_.back().first != SIZE_MAX);
    ++head_;
    --open_;
  }

  void give_back() {
    stock_->give_back(held_.front().first, nullptr);
    held_.pop_front();
  }

  void settle_copies() {
    filler_.poll();
    while (filler_.busy()) filler_.poll();
  }

  std::mt19937_64 random_;
  std::size_t depth_;
  std::shared_ptr<pipeline::CellOffers> offers_ =
      std::make_shared<pipeline::CellOffers>(std::vector<std::uint64_t>{0, 1}, SIZE_MAX);
  std::shared_ptr<pipeline::BlockStock> stock_;
  pipeline::BlockFiller filler_;
  std::uint64_t head_ = 0;
  std::size_t open_ = 0;
  std::list<Flight> frames_;
  std::deque<mcast::Reservations::Claim> released_;
  std::map<std::pair<std::uint64_t, std::size_t>, std::byte> placed_;  // By index and column.
  std::deque<std::pair<std::size_t, std::vector<std::byte>>> held_;
};

TEST_CASE("a block has what was placed in it, and no stalled frame writes it later", "[gather][seeds]") {
  const Rig rig({Transport::local, "host"}, Workload::random({1}, 1));
  const Client client = rig.client();
  std::size_t landed = 0;
  std::size_t spares = 0;
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    CAPTURE(seed);
    Filling filling(seed, client);
    for (int step = 0; step < 1000; ++step) filling.step();
    REQUIRE(filling.spares() <= filling.blocks());
    landed += filling.landed;
    spares += filling.spares();
  }
  CHECK(landed > 1000);
  CHECK(spares > 100);
}

}  // namespace
}  // namespace framecast::test
