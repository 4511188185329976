// Cyclone DDS, reliable and keeping all, as its own ddsperf has it. Small samples that go back to back are
// batched. CYCLONEDDS_URI gives the rest of its configuration.
#include <dds/dds.h>
#include <sample.h>

#include "engine/host_device.hpp"
#include "ways.hpp"

namespace framecast::bench {
namespace {

constexpr dds_duration_t kDdsPatience = kPatience.count();

dds_entity_t granted(dds_return_t result) {
  if (result < 0) engine::fail(ErrorCode::system, "Cyclone DDS: {}", dds_strretcode(result));
  return result;
}

class Participant : Immovable {
 public:
  explicit Participant(const Trial& trial)
      : topic_(granted(dds_create_topic(participant_, &BenchSample_desc,
                                        fmt::format("bench_{:x}", trial.id).c_str(), nullptr, nullptr))) {
    dds_qset_reliability(qos_, DDS_RELIABILITY_RELIABLE, kDdsPatience);
    dds_qset_history(qos_, DDS_HISTORY_KEEP_ALL, 0);
  }
  ~Participant() {
    dds_delete_qos(qos_);
    dds_delete(participant_);
  }

  [[nodiscard]] dds_entity_t get() const { return participant_; }
  [[nodiscard]] dds_entity_t writer() const {
    return granted(dds_create_writer(participant_, topic_, qos_, nullptr));
  }
  [[nodiscard]] dds_entity_t reader() const {
    return granted(dds_create_reader(participant_, topic_, qos_, nullptr));
  }

 private:
  dds_entity_t participant_ = granted(dds_create_participant(DDS_DOMAIN_DEFAULT, nullptr, nullptr));
  dds_entity_t topic_;
  dds_qos_t* qos_ = dds_create_qos();
};

class CycloneSource final : public Source {
 public:
  explicit CycloneSource(const Ends& ends)
      : trial_(ends.trial),
        window_(engine::allocate_host(Pool::bytes_for(trial_))),
        pool_(trial_, ends.payloads, window_.data()),
        participant_(trial_) {
    dds_write_set_batch(trial_.test != Test::latency);
    writer_ = participant_.writer();
  }

  void meet() override {
    dds_publication_matched_status_t matched{};
    spin_until([&] {
      granted(dds_get_publication_matched_status(writer_, &matched));
      return matched.current_count >= trial_.subscribers;
    });
  }

  std::span<Parcel> acquire(std::size_t /*most*/) override { return pool_.take(1); }

  void send(std::span<const Parcel> parcels) override {
    const auto bytes = static_cast<std::uint32_t>(parcels[0].bytes);
    const BenchSample sample{{bytes, bytes, reinterpret_cast<std::uint8_t*>(parcels[0].data), false}};
    granted(dds_write(writer_, &sample));
  }

  void flush() override {
    if (trial_.test != Test::latency) dds_write_flush(writer_);
  }

 private:
  const Trial& trial_;
  engine::Buffer window_;
  Pool pool_;
  Participant participant_;
  dds_entity_t writer_;
};

class CycloneSink final : public Sink {
 public:
  explicit CycloneSink(const Ends& ends)
      : trial_(ends.trial),
        participant_(trial_),
        reader_(participant_.reader()),
        waiter_(granted(dds_create_waitset(participant_.get()))),
        samples_(trial_.batch),
        infos_(trial_.batch),
        parcels_(trial_.batch) {
    granted(dds_waitset_attach(waiter_, granted(dds_create_readcondition(reader_, DDS_ANY_STATE)), 0));
    pointers_.reserve(samples_.size());
    for (BenchSample& sample : samples_) pointers_.push_back(&sample);
    dds_subscription_matched_status_t matched{};
    spin_until([&] {
      return granted(dds_get_subscription_matched_status(reader_, &matched)) == 0 &&
             matched.current_count > 0;
    });
  }
  ~CycloneSink() override {
    for (BenchSample& sample : samples_) BenchSample_free(&sample, DDS_FREE_CONTENTS);
  }

  // The samples keep their buffers from one take to the next.
  std::span<const Parcel> receive(std::size_t most) override {
    std::size_t count = 0;
    const auto take = [&] {
      count = static_cast<std::size_t>(granted(
          dds_take(reader_, pointers_.data(), infos_.data(), most, static_cast<std::uint32_t>(most))));
      return count > 0;
    };
    if (trial_.busy_poll) spin_until<32>(take);
    while (count == 0 && !take()) {
      if (granted(dds_waitset_wait(waiter_, nullptr, 0, kDdsPatience)) == 0)
        engine::fail(ErrorCode::unreachable, "Cyclone DDS: no sample came");
    }
    for (std::size_t i = 0; i < count; ++i, ++count_) {
      parcels_[i] = {reinterpret_cast<std::byte*>(samples_[i].payload._buffer), samples_[i].payload._length,
                     count_, Pool::key_of(trial_, count_)};
    }
    return std::span(parcels_).first(count);
  }

 private:
  const Trial& trial_;
  Participant participant_;
  dds_entity_t reader_;
  dds_entity_t waiter_;
  std::vector<BenchSample> samples_;
  std::vector<void*> pointers_;
  std::vector<dds_sample_info_t> infos_;
  std::vector<Parcel> parcels_;
  std::uint64_t count_ = 0;
};

}  // namespace

Way cyclone_way() {
  return way_of<CycloneSource, CycloneSink>();
}

}  // namespace framecast::bench
