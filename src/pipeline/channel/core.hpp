#pragma once

#include <deque>

#include "pipeline/channel/intake.hpp"
#include "pipeline/channel/meeting.hpp"

namespace framecast::pipeline {

/// A message that the user has.
struct Received {
  std::shared_ptr<Runtime> runtime;
  engine::Device* device;
  CudaStream stream;
  Parcel parcel;

  [[nodiscard]] bool inherited() const { return runtime->inherited(); }
};

/// One end of a channel. It has a thread of its own, because a large message takes long to allocate and to
/// register, and frames must not wait for that.
class ChannelCore : Immovable, public engine::ForkStamp {
 public:
  ChannelCore(std::shared_ptr<Runtime> runtime, const std::string& name, const std::string& peer,
              const ChannelOptions& options);
  ~ChannelCore() { close(); }

  Result<> send(ConstBytes message, Timeout timeout, CudaStream stream);
  Result<std::unique_ptr<Received>> receive(Timeout timeout, CudaStream stream);
  Result<Path> path(Timeout timeout);
  Result<> finish(Timeout timeout);
  bool was_told_to_end();
  void close();

 private:
  /// How much of the other end's messages one end has had whole, and how much room its user has made.
  struct Progress {
    std::uint64_t messages = 0;
    std::uint64_t taken_cost = 0;

    bool operator==(const Progress&) const = default;
  };

  void run(const std::stop_token& stop);
  void converse(const std::stop_token& stop);
  void take_up_pipe();
  void change_pipe(std::unique_ptr<Pipe> pipe);
  int read_messages();
  void on_progress(const Label& label);
  void on_message(ConstBytes message);
  void deliver(std::optional<Parcel> parcel);
  void transmit();
  bool transmit_parcel(Parcel& parcel);
  [[nodiscard]] bool is_offered(const Parcel& parcel) const { return parcel.size > pipe_->max_sent_bytes(); }

  // These need the lock.
  [[nodiscard]] bool over() const { return stopped_ || peer_ended_; }
  template <class T>
  Result<T> no_value(bool timed_out) const;

  std::shared_ptr<Runtime> runtime_;
  std::string peer_;
  Duration silence_limit_;
  engine::Device& device_;
  std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>(device_);
  engine::Notifier notifier_;
  std::once_flag closing_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Path> path_;
  std::size_t max_sent_bytes_ = SIZE_MAX;  // Larger messages are READ from the channel's own memory.
  std::deque<Parcel> outbox_;
  std::deque<Parcel> inbox_;
  std::uint64_t queued_ = 0;  // Messages that `send` has accepted, and their cost.
  std::uint64_t queued_cost_ = 0;
  Progress ours_;
  Progress theirs_;
  bool finishing_ = false;
  bool peer_ended_ = false;
  bool stopped_ = false;
  bool closed_ = false;
  std::string failure_;

  // The thread's.
  std::deque<Parcel> unconfirmed_;  // From the oldest that the peer is not known to have.
  std::size_t sent_bytes_ = 0;
  bool begun_ = false;
  std::uint64_t sent_ = 0;  // Messages, the end included, up to the one that is on its way.
  std::uint64_t max_sent_ = 0;
  bool resuming_ = false;  // The pipe is new, and the peer has yet to say what it has.
  bool end_sent_ = false;
  Intake intake_{SIZE_MAX, nullptr};
  Progress told_;
  Time heartbeat_due_{};
  std::unique_ptr<Meeting> meeting_;
  std::unique_ptr<Pipe> pipe_;
  // Closed only once the peer is heard on the new one, as it would take that for a hang-up. READs may still
  // land.
  std::vector<std::pair<Intake, std::unique_ptr<Pipe>>> replaced_;
  std::jthread thread_;
};

}  // namespace framecast::pipeline
