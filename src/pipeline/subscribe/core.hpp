#pragma once

#include <set>

#include "pipeline/subscribe/join.hpp"
#include "pipeline/subscribe/missed_runs.hpp"
#include "pipeline/subscribe/sequencer_set.hpp"
#include "pipeline/subscribe/subscriber_core.hpp"

namespace framecast::pipeline {

/// Where a stream's frames land, for the SDK's own subscribers.
struct LandingPlan {
  bool shareable = false;  ///< In a window for each connection, which a publisher can borrow.
  std::shared_ptr<mcast::Reservations> reservations{};
};

/// One stream's publishers. open.cpp enrols and leaves. search.cpp finds and joins them, with one thread
/// asleep on the registry. recover.cpp joins them again, rights.cpp follows their keys, and calls.cpp has
/// what the user's threads do.
class StreamCore final : public SubscriberCore {
 public:
  /// The subscriber of a pattern, on whose behalf it joins.
  struct Parent {
    control::MemberId id;
    Time subscribed_at;
  };

  /// The options are `checked`.
  StreamCore(std::shared_ptr<Runtime> runtime, std::string stream, const SubscriberOptions& options,
             LandingPlan landing = {});
  ~StreamCore() override { close(false); }

  /// Registers, and waits for the first try to join each publisher. Throws if all fail for good.
  void open(const std::optional<Parent>& parent = std::nullopt);
  void close(bool failed) override;
  bool closed() override;
  void put_back(Delivered frame) override;

  Result<Description> description(Timeout timeout) override;
  std::optional<Path> path() override;
  SubscriberStats stats() override;
  std::vector<Account> accounts() override;
  std::string loss() override;
  std::shared_ptr<Connection> sole_connection() override;
  int fd() override;
  /// Whether any publisher is being joined, or its last event is yet to be given.
  bool has_publishers();

  /// What a pattern's subscriber needs to know, to decide on its own end.
  struct Standing {
    bool busy;               ///< It has publishers, or one is opening.
    std::size_t publishers;  ///< That it has ever had. A restart does not count.
    std::string loss;        ///< What no outcome has had yet.
  };
  Standing standing();
  /// That loss has been part of an outcome.
  void write_off();
  /// Takes no more publishers. Frames that the program holds are released as after any end.
  void stop_joining();

 private:
  enum class Try : std::uint8_t { decided, unanswered, gone, no_grant };

  Result<> receive_each(std::size_t most, bool events, Timeout timeout, const Accept& accept) override;
  std::optional<Result<>> receive_some(std::size_t most, bool events, Timeout timeout, const Accept& accept);
  control::Counters counters();
  /// Gives that publisher's grant.
  control::Admission enrol(control::MemberId publisher = 0);
  /// Whether the registry lists that publisher, if it answers.
  std::optional<bool> try_to_enrol(control::MemberId publisher);
  void search();
  bool consider(const control::Stream& stream);
  void court(JoinPlan plan, bool owed);
  void check_lifetime(control::MemberId publisher, Time gone_by);
  Try try_to_join(JoinPlan& plan, bool last_try);
  void rejoin(const JoinPlan& plan, mcast::Complaint::Remedy remedy, const std::string& why);
  void fetch_key(control::MemberId publisher, engine::Keyring& keys);
  void on_expelled(const Error& why);
  void pause(Duration time);
  std::optional<bool> invite(const control::Invitation& invitation);

  // These need the inbox's lock.
  std::optional<Delivered> next_of(Sequencer& sequencer, TakeTime& time);
  void start_rejoin(std::uint64_t epoch, std::optional<mcast::Complaint> complaint);
  void follow_key(control::MemberId publisher);
  void note_crash(const Crash& crash);
  void excuse_workers();
  void fill_vacancy(Sequencer& newcomer);
  [[nodiscard]] Result<> no_value(bool timed_out) const;
  [[nodiscard]] std::string describe_loss() const { return sequencers_.describe_loss(missed_runs_.losses()); }
  [[nodiscard]] bool unsettled() const { return awaited_joins_ > 0 || errands_.delay_end(); }
  [[nodiscard]] bool at_rest() const;
  bool complete();
  Result<> give_end();
  void warn_of_shared_sources(const control::Stream& stream);
  template <class Start>
  Sequencer& add_sequencer(const control::Member& publisher, Start start, bool from_first = false);

  JoinPlan plan_;  // What is the same for every publisher.
  Inbox& inbox_;
  std::string stream_;
  std::once_flag closing_;
  std::stop_source stop_;
  std::mutex inviting_;  // Guards the next.
  std::vector<control::Invitation> invitations_;

  // Under the inbox's lock.
  SequencerSet sequencers_;
  std::deque<Delivered> put_back_;
  std::map<control::MemberId, JoinPlan> plans_;  // Of the active ones.
  std::deque<Crash> vacancies_;                  // Those that no later publisher has made good.
  std::size_t publishers_ever_ = 0;              // A restart does not count.
  std::size_t earlier_publishers_ = 0;           // Of the runs before this one.
  std::optional<Description> description_;
  std::size_t slots_ = 0;         // For that publisher.
  Time finished_at_{};            // When one last did.
  std::optional<Error> refusal_;  // Of the first publisher that could not be joined.
  Failure failure_;               // The first that the user has been given.
  std::string last_run_loss_;     // A persistent one's, until the next run begins.
  bool warned_of_sources_ = false;
  std::map<control::MemberId, std::vector<control::Endpoint>> listed_;
  std::map<control::MemberId, std::uint32_t> key_ids_;  // Of the listed publishers that are sealed.
  std::set<control::MemberId> rekeying_;
  std::string expulsion_;                // Why it has lost its right.
  std::set<control::MemberId> courted_;  // Being joined, for the first time or again.
  std::size_t first_tries_ = 0;
  std::size_t awaited_joins_ = 0;  // Those that hold up the end.
  bool opening_ = false;           // A publisher is listed, and not yet ready.
  bool looked_ = false;
  bool complete_ = false;  // It takes no more publishers.
  bool closed_ = false;
  bool spins_ = true;
  Errands errands_{inbox_};
  MissedRuns missed_runs_{inbox_, errands_, plan_.runtime->leases(), stream_};

  std::jthread searcher_;
};

}  // namespace framecast::pipeline
