#pragma once

#include "framecast/graph.hpp"
#include "pipeline/runtime.hpp"
#include "pipeline/stepper.hpp"

namespace framecast::pipeline {

/// A graph's gates, and the order through which they do the waiting and the signalling for each frame.
class GraphCore : Immovable, public engine::ForkStamp {
 public:
  GraphCore(const Graph::Ends& ends, CudaStream stream);

  [[nodiscard]] engine::Gates& gates() const { return *gates_; }
  Result<> replay(CudaGraph graph, Timeout timeout);

 private:
  /// Gathers one frame's waits, and launches the graph when it is flushed.
  class Order final : public engine::StreamOrder {
   public:
    Order(engine::Device& device, engine::Gates& gates, CudaStream stream)
        : StreamOrder(device, stream), gates_(gates) {}

    void aim(CudaGraph graph, const Frame* frame, const Slot* slot);
    /// After a frame that was not launched.
    void forget_waits() { waits_.clear(); }
    [[nodiscard]] std::optional<bool> has_work() const override { return true; }
    [[nodiscard]] bool echoes() const override { return true; }
    [[nodiscard]] const engine::Signal::Word* failure() const override { return &gates_.failure(); }

   private:
    void submit_wait(const engine::Wait& wait) override;
    void submit_signals(std::span<const engine::Signal> signals) override;

    engine::Gates& gates_;
    CudaGraph graph_ = nullptr;
    const std::byte* from_ = nullptr;
    std::byte* to_ = nullptr;
    std::vector<engine::Wait> waits_;
  };

  Result<> launch(CudaGraph graph, Frame* frame, Slot* slot);

  Graph::Ends ends_;
  std::shared_ptr<void> keeps_device_;
  engine::Device& device_;
  std::unique_ptr<engine::Gates> gates_;
  Order order_;
  Stepper stepper_;
};

}  // namespace framecast::pipeline
