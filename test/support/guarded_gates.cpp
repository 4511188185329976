// A stand-in for a CUDA graph and its gates: a list of work that is queued again for each replay.
#include <cstring>

#include "engine/fail.hpp"
#include "support/guarded.hpp"

namespace framecast::test {
namespace {

class StandInGates final : public engine::Gates {
 public:
  StandInGates(engine::Device& device, std::size_t input_bytes, std::size_t output_bytes)
      : device_(device),
        input_bytes_(input_bytes),
        output_bytes_(output_bytes),
        input_(device.allocate(input_bytes + 1)),
        output_(device.allocate(output_bytes + 1)) {}
  ~StandInGates() override {
    if (stream_ != nullptr) stream_->synchronize();
  }

  [[nodiscard]] std::byte* input() const override { return input_.data(); }
  [[nodiscard]] std::byte* output() const override { return output_.data(); }
  void add_entry(CudaStream /*stream*/) override {}
  void add_exit(CudaStream /*stream*/) override {}
  [[nodiscard]] bool has_room() const override { return true; }
  [[nodiscard]] const engine::Signal::Word& failure() const override {
    static const engine::Signal::Word never = 0;
    return never;
  }

  CudaGraph capture(CudaStream stream, const std::function<void(CudaStream)>& work) override {
    work_ = StandInStream::capture([&] { work(stream); });
    if (work_.empty()) engine::fail(ErrorCode::invalid_argument, "it queued nothing on its job's stream");
    return reinterpret_cast<CudaGraph>(this);
  }

  void launch(CudaGraph /*graph*/, const Pass& pass, CudaStream stream) override {
    stream_ = StandInStream::from(stream);
    for (const engine::Wait& wait : pass.waits) device_.wait_for(wait.signal, stream);
    copy(input(), pass.from, input_bytes_);
    for (const std::function<void()>& work : work_) stream_->enqueue(work);
    copy(pass.to, output(), output_bytes_);
    device_.raise(pass.signals, stream);
  }

 private:
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (bytes > 0) stream_->enqueue([=] { std::memcpy(unguard(to), unguard(from), bytes); });
  }

  engine::Device& device_;
  std::size_t input_bytes_;
  std::size_t output_bytes_;
  engine::Buffer input_;
  engine::Buffer output_;
  std::vector<std::function<void()>> work_;
  StandInStream* stream_ = nullptr;
};

}  // namespace

std::unique_ptr<engine::Gates> make_guarded_gates(engine::Device& device, std::size_t input_bytes,
                                                  std::size_t output_bytes) {
  return std::make_unique<StandInGates>(device, input_bytes, output_bytes);
}

}  // namespace framecast::test
