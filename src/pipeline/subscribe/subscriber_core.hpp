#pragma once

#include "pipeline/runtime.hpp"
#include "pipeline/subscribe/sequencer.hpp"

namespace framecast::pipeline {

/// What lies behind a Subscriber: one stream, its results in order, or all streams that match a pattern.
/// Members that share its names do as it says.
class SubscriberCore : Immovable, public engine::ForkStamp {
 public:
  using Accept = std::function<void(Delivered&&)>;

  virtual ~SubscriberCore() = default;

  /// If the program has `failed`, frames that it still holds never count as released.
  virtual void close(bool failed) = 0;
  virtual bool closed() = 0;

  /// Waits for something, and passes up to `most` that have come to `accept`, which must not throw.
  template <class Callable>
  Result<> receive(std::size_t most, bool events, Timeout timeout, Callable accept) {
    return receive_each(most, events, timeout, std::ref(accept));
  }
  /// Takes back a frame that nothing has read, to give it again before any other of its stream.
  virtual void put_back(Delivered frame) = 0;

  virtual Result<Description> description(Timeout timeout) = 0;
  virtual std::optional<Path> path() = 0;
  virtual SubscriberStats stats() = 0;
  virtual std::vector<Account> accounts() = 0;
  virtual std::string loss() = 0;
  /// Null unless it is of one stream, and has joined just one publisher that is not over.
  virtual std::shared_ptr<Connection> sole_connection() { return nullptr; }
  virtual int fd() = 0;

  [[nodiscard]] engine::Device& device() const { return device_; }
  [[nodiscard]] Memory memory() const { return memory_; }
  [[nodiscard]] bool early() const { return early_; }
  [[nodiscard]] bool chooses_sources() const { return chooses_sources_; }
  [[nodiscard]] Delivery delivery() const { return delivery_; }

 protected:
  SubscriberCore(engine::Device& device, const SubscriberOptions& options)
      : device_(device),
        memory_(options.memory),
        early_(options.early),
        chooses_sources_(!options.sources.empty()),
        delivery_(options.delivery) {}

 private:
  virtual Result<> receive_each(std::size_t most, bool events, Timeout timeout, const Accept& accept) = 0;

  engine::Device& device_;
  Memory memory_;
  bool early_;
  bool chooses_sources_;
  Delivery delivery_;
};

/// Throws for an option that is wrong. Otherwise gives them as a core takes them.
SubscriberOptions checked(SubscriberOptions options);

}  // namespace framecast::pipeline
