#pragma once

// A window that both ends see, a count of frames posted, and a count of frames returned: the least that any
// hand-off can do. It has no notion of joining, leaving, dying or sleeping.

#include "ways.hpp"

namespace framecast::bench {

class FlagSource : public Source {
 public:
  FlagSource(const Ends& ends, std::byte* window) : ends_(ends), pool_(ends.trial, ends.payloads, window) {
    new (&ends.commons) Commons();
  }

  std::span<Parcel> acquire(std::size_t most) override {
    const auto room = [&] { return ends_.trial.slots - (pool_.taken() - returned_); };
    if (room() < most) {
      spin_until([&] {
        returned_ = Commons::least(ends_.commons.returned, ends_.trial);
        return room() >= most;
      });
    }
    return pool_.take(most);
  }

  void send(std::span<const Parcel> /*parcels*/) override {
    ends_.commons.posted.frames.store(posted(), std::memory_order_release);
  }

 protected:
  [[nodiscard]] std::uint32_t posted() const { return static_cast<std::uint32_t>(pool_.taken()); }
  [[nodiscard]] const Ends& ends() const { return ends_; }

 private:
  Ends ends_;
  Pool pool_;
  std::uint32_t returned_ = 0;
};

class FlagSink : public Sink {
 public:
  FlagSink(const Ends& ends, std::byte* window) : ends_(ends), pool_(ends.trial, window) {}

  std::span<const Parcel> receive(std::size_t most) override {
    spin_until([&] {
      if (posted_ == taken()) posted_ = ends_.commons.posted.frames.load(std::memory_order_acquire);
      return posted_ != taken();
    });
    return pool_.take(std::min<std::size_t>(most, posted_ - taken()));
  }

  void release() override { returned().frames.store(taken(), std::memory_order_release); }

 protected:
  [[nodiscard]] std::uint32_t taken() const { return static_cast<std::uint32_t>(pool_.taken()); }
  [[nodiscard]] Commons::Counter& returned() const { return ends_.commons.returned.at(ends_.place); }
  [[nodiscard]] const Ends& ends() const { return ends_; }

 private:
  Ends ends_;
  Pool pool_;
  std::uint32_t posted_ = 0;
};

}  // namespace framecast::bench
