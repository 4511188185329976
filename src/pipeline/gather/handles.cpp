#include "pipeline/gather/core.hpp"
#include "pipeline/subscribe/subscriber_core.hpp"

namespace framecast {
namespace {

constexpr const char* kMovedGather = "gather was moved from";
constexpr const char* kSpentBlock = "block was already released or moved from";

}  // namespace

Gather::Block::Block(std::shared_ptr<pipeline::BlockStock> stock, std::size_t id, CudaStream stream)
    : stock_(std::move(stock)), id_(id), stream_(stream) {}

Gather::Block& Gather::Block::operator=(Block&& other) noexcept {
  Block taken(std::move(other));
  std::swap(stock_, taken.stock_);
  std::swap(id_, taken.id_);
  std::swap(stream_, taken.stream_);
  return *this;
}

Gather::Block::~Block() {
  engine::abandon_if_inherited(stock_);
  if (stock_) stock_->give_back(id_, stream_);
}

void* Gather::Block::data() const {
  return pipeline::live(stock_, kSpentBlock)[id_].data;
}

std::size_t Gather::Block::size() const {
  return description().frame_bytes;
}

const Description& Gather::Block::description() const {
  return pipeline::live(stock_, kSpentBlock).description();
}

std::uint64_t Gather::Block::index() const {
  return pipeline::live(stock_, kSpentBlock)[id_].index;
}

std::uint64_t Gather::Block::step() const {
  return pipeline::live(stock_, kSpentBlock)[id_].step;
}

std::size_t Gather::Block::rows() const {
  return pipeline::live(stock_, kSpentBlock)[id_].rows;
}

std::span<const std::uint8_t> Gather::Block::present() const {
  const Bytes flags = pipeline::live(stock_, kSpentBlock)[id_].present;
  return {reinterpret_cast<const std::uint8_t*>(flags.data()), flags.size()};
}

const std::uint8_t* Gather::Block::present_data() const {
  return reinterpret_cast<const std::uint8_t*>(pipeline::live(stock_, kSpentBlock).present_data(id_));
}

void Gather::Block::read(std::span<std::byte> bytes) const {
  pipeline::check_fits("a block", size(), bytes.size());
  stock_->device().copy({bytes.data(), as<std::byte>(), size()}, stream_);
}

void Gather::Block::release(CudaStream stream) {
  pipeline::live(stock_, kSpentBlock).device().check_stream(stream);
  stream_ = stream;
  const Block released(std::move(*this));
}

Gather::Gather(const Client& client, const std::string& stream, const GatherOptions& options)
    : core_(std::make_unique<pipeline::GatherCore>(client, stream, options)) {}

Gather::Gather(Gather&& other) noexcept = default;

Gather& Gather::operator=(Gather&& other) noexcept {
  Gather taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

Gather::~Gather() {
  engine::abandon_if_inherited(core_);
}

Result<Gather::Block> Gather::next(Timeout timeout, CudaStream stream) {
  pipeline::Handles::core_of(subscriber())->device().check_stream(stream);
  const Result<std::size_t> id = core_->next(timeout);
  return id ? Result(Block(core_->stock(), *id, stream)) : id.retyped<Block>();
}

GatherStats Gather::stats() const {
  return pipeline::live(core_, kMovedGather).stats();
}

const Subscriber& Gather::subscriber() const {
  return pipeline::live(core_, kMovedGather).subscriber();
}

void Gather::close() {
  pipeline::live(core_, kMovedGather).leave();
}

}  // namespace framecast
