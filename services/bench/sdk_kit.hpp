#pragma once

#include <functional>

#include "bench/way.hpp"
#include "framecast/client.hpp"

namespace framecast::bench {

/// Framecast itself: a stream or, for a ping-pong, a channel.
class SdkKit : public Kit {
 public:
  /// `connect` is called at the first need.
  SdkKit(std::function<Client()> connect, Memory memory) : connect_(std::move(connect)), memory_(memory) {}

  std::unique_ptr<Payloads> payloads(const Trial& trial) override {
    return std::make_unique<Payloads>(trial, memory_);
  }
  std::unique_ptr<Source> source(const Trial& trial, Payloads& payloads) override;
  std::unique_ptr<Sink> sink(const Trial& trial, Payloads& payloads, std::size_t place) override;
  const Client& client() { return client_ ? *client_ : client_.emplace(connect_()); }

 private:
  std::function<Client()> connect_;
  Memory memory_;
  std::optional<Client> client_;
};

}  // namespace framecast::bench
