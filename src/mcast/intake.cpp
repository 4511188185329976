#include "mcast/intake.hpp"

#include <thread>

#include "engine/log.hpp"
#include "engine/loop.hpp"
#include "framecast/core/error.hpp"

namespace framecast::mcast {
namespace {

ReceiverConfig configured(ReceiverConfig config, const ReceiveLink& link) {
  link.configure(config);
  return config;
}

}  // namespace

Intake::Intake(std::unique_ptr<ReceiveLink> link, ReceiverConfig config)
    : link_(std::move(link)),
      receiver_(configured(std::move(config), *link_), *link_, link_->time()),
      landing_(receiver_.session().interest().slots) {}

void Intake::receive(Time now) {
  placed_ = link_->batcher().poll();
  if (!on_network_) return;
  const ReceiverCounters before = receiver_.counters();
  link_->set_spinning(now < spin_until_);
  more_input_ = link_->poll(receiver_, now);
  heard_ = receiver_.counters().fragments != before.fragments;
  if (before.damaged == 0 && receiver_.counters().damaged > 0) {
    engine::log_warning(std::string(link_->path().sealed ? "forged or " : "") + "damaged packets arrive on " +
                        link_->path().interface +
                        ", and count as rejected; check the cards, cables and switches on the way");
  }
  if (heard_) spin_until_ = link_->time() + link_->spin_time();
}

// Even a frame that was given up waits for its copies, or they could land in the slot's next frame.
void Intake::collect() {
  if (!on_network_) return;
  engine::CopyBatcher& batcher = link_->batcher();
  const std::size_t before = landing_.size();
  while (const std::optional<Reassembly::Settled> frame = receiver_.pop())
    landing_.push({*frame, batcher.ticket()});
  if (landing_.size() == before) return;
  engine::order_streamed_bytes();
  batcher.flush();
}

Time Intake::respond(Time now) {
  const Time deadline = on_network_ ? converse(now) : kNever;
  // The batcher may be busy with other connections' copies alone.
  const bool waits = !landing_.empty() || (on_network_ ? link_->awaits_copies() : copying());
  return std::min(deadline, placing_.next(now, waits && link_->batcher().busy(), placed_));
}

Time Intake::converse(Time now) {
  Time deadline = receiver_.advance(now, link_->free_entries());
  deadline = std::min(deadline, link_->flush(now));
  collect();

  if (receiver_.session().state() == Session::State::closed) {
    linger_until_ = std::min(linger_until_, now + kLinger);
    if ((receiver_.session().said_all() && link_->flushed()) || now >= linger_until_) {
      leave_network();
      link_->batcher().flush();
      return kNever;
    }
  }
  const bool spinning = now < spin_until_;
  if (spinning && !heard_ && !engine::Loop::driving()) std::this_thread::yield();
  return more_input_ || spinning ? now : std::min(deadline, linger_until_);
}

// Its blocks go to other connections, so the copies of unfinished frames must end before it has closed.
void Intake::leave_network() {
  if (!std::exchange(on_network_, false)) return;
  link_->close();
  last_copy_ = link_->batcher().ticket();
}

void Intake::abandon() {
  leave_network();
  landing_.clear();
  abandoned_ = true;
  // Other connections keep the batcher going, after this one's slots have been freed.
  try {
    for (engine::CopyBatcher& batcher = link_->batcher(); copying(); batcher.poll()) batcher.flush();
  } catch (const Error& error) {
    engine::log_info(error.what());  // The GPU has failed, and copies nothing more.
  }
}

}  // namespace framecast::mcast
