#include "mcast/local/sender.hpp"

#include "engine/host.hpp"
#include "engine/host_device.hpp"
#include "engine/log.hpp"

namespace framecast::mcast::local {
namespace {

constexpr std::uint64_t kNotifierTag = std::uint64_t{1} << 32U;
constexpr int kReadsPerCaller = 32;
// How long a jam may last if a subscriber that has been dropped is part of it. Else it has the stall limit.
constexpr Duration kStrandedJam = std::chrono::milliseconds(250);

MembershipConfig with_layout(MembershipConfig config, const LocalSender::Setup& setup) {
  config.layout = whole_frames(setup.frame_bytes, setup.control_bytes);
  return config;
}

// Half of what the slot table does not keep anyway.
std::uint32_t pin_cells_for(const SlotTable& slot_table) {
  return std::min(Pins::kCells,
                  (slot_table.size() - std::max(slot_table.history(), slot_table.lossy_share())) / 2);
}

// Few enough that the slots in use stay in the cache, and that a live source's guests keep their share.
std::size_t lazy_frames_for(const LocalSender::Setup& setup, const SlotTable& slot_table) {
  constexpr std::size_t kMostFrames = 32;
  constexpr std::size_t kMostBytes = 16U << 10U;
  if (setup.device->has_streams()) return 0;
  return std::min({kMostFrames, kMostBytes / std::max<std::size_t>(setup.frame_bytes, 1),
                   std::size_t{slot_table.size() / 16}});
}

engine::Fd listen_for(std::uint64_t epoch) {
  engine::Fd socket = engine::listen_unix(socket_name(epoch), SOCK_SEQPACKET);
  if (!socket) engine::fail(ErrorCode::system, "another process has the socket {}", socket_name(epoch));
  return socket;
}

}  // namespace

LocalSender::LocalSender(const Setup& setup, const MembershipConfig& config, Dispatcher& dispatcher)
    : setup_(setup),
      dispatcher_(dispatcher),
      membership_(with_layout(config, setup), dispatcher, *this, *this),
      directory_(dispatcher.slot_table().size(), setup.control_bytes),
      directory_memory_{engine::allocate_host(directory_.bytes()), {}},
      pin_cells_(pin_cells_for(dispatcher.slot_table())),
      lazy_frames_(lazy_frames_for(setup, dispatcher.slot_table())),
      listener_(listen_for(config.identity.epoch)),
      unmirrored_(dispatcher.slot_table().size()) {
  directory_.place(directory_memory_.buffer.data());
  const bool mirrored = setup.window_file < 0;
  SlotDirectory::Head& head = directory_.head();
  head.version = kSharedVersion;
  head.features = kSharedFeatures;
  head.gpu = setup.gpu;
  head.stride = mirrored ? SlotArray::stride_for(setup.frame_bytes) : setup.stride;
  head.mirrored = mirrored ? 1 : 0;
  setup.device->home().copy(head.home.data(), head.home.size());
  head.pin_budget = pin_cells_;
  head.spares = mirrored || setup.move_slot ? 1 : 0;
  if (setup.early != nullptr) {
    head.traits =
        SlotDirectory::kHasTail | (setup.early->takes_promises() ? SlotDirectory::kTakesPromises : 0);
  }
  if (setup.device->under_mps()) head.traits |= SlotDirectory::kUnderMps;
  if (dispatcher.slot_table().history() > 0) make_mirror();
  poller_.add(listener_.fd(), kEveryone);
}

LocalSender::~LocalSender() {
  if (setup_.early != nullptr) setup_.early->hang_up();
}

// A publisher that nobody on this host calls needs no descriptors for these.
void LocalSender::share() try {
  engine::SharedBuffer directory = engine::allocate_shared_host(directory_.bytes(), engine::Access::read);
  pin_memory_ = engine::allocate_shared_host(Pins::kBytes, engine::Access::write);
  pins_.place(pin_memory_.buffer.data());
  if (setup_.early != nullptr) setup_.early->share();
  notifier_ = std::make_unique<engine::Notifier>();
  poller_.add(notifier_->fd(), kNotifierTag);
  copy_bytes(directory_memory_.buffer.bytes(), directory.buffer.data());
  directory_.place(directory.buffer.data());
  directory_memory_ = std::move(directory);
} catch (const Error& error) {
  engine::log_info(error.what());  // The caller is refused at its hello.
}

Path LocalSender::path() const {
  const bool mirrored = setup_.window_file < 0;
  return {.transport = Transport::local,
          .copies = mirrored ? 1U : 0U,
          .why = mirrored ? "the window cannot be shared, so subscribers on this host map a copy"
                          : "subscribers on this host map the window"};
}

void LocalSender::make_mirror() {
  if (setup_.window_file >= 0 || mirror_) return;
  mirror_ = std::make_unique<Mirror>(*setup_.device, setup_.frame_bytes, dispatcher_.slot_table().size());
}

Time LocalSender::receive(Time now) {
  for (const std::uint64_t tag : poller_.ready()) {
    if (tag == kNotifierTag) {
      notifier_->clear();
    } else if (tag == kEveryone) {
      accept(now);
    } else {
      listen_to(static_cast<PeerId>(tag), now);
    }
  }
  return kNever;
}

void LocalSender::accept(Time now) try {
  engine::Fd socket = listener_.accept();
  if (!socket) return;
  poller_.add(socket.get(), ++last_peer_);
  callers_.emplace(last_peer_, Caller{{std::move(socket), kMaxMessageBytes}});
  membership_.on_connect(last_peer_, now);
} catch (const Error& error) {
  engine::log_info(std::string("a subscriber is turned away: ") + error.what());
}

void LocalSender::listen_to(PeerId peer, Time now) {
  engine::UnixConnection& connection = callers_.at(peer).connection;
  for (int read = 0; read < kReadsPerCaller; ++read) {
    const std::optional<ConstBytes> message = connection.receive();
    if (!message) break;
    membership_.on_message(peer, decode_message(*message), now);
  }
  if (!connection.fault().empty()) membership_.on_close(peer, connection.fault());
}

bool LocalSender::tell(PeerId peer, ConstBytes message) {
  Caller& caller = callers_.at(peer);
  if (!caller.loans || std::exchange(caller.welcomed, true)) return caller.connection.send(message);
  const engine::Fd mailbox = caller.loans->take_file();
  const std::array files{mirror_ ? mirror_->file() : setup_.window_file,
                         directory_memory_.file.get(),
                         mailbox.get(),
                         pin_memory_.file.get(),
                         notifier_->fd(),
                         setup_.early != nullptr ? setup_.early->share() : -1};
  return caller.connection.send(message,
                                std::span(files).first(kSignalsFile + (setup_.early != nullptr ? 1 : 0)));
}

// A subscriber that was admitted may hold frames, which only its own hanging up ends.
void LocalSender::close(PeerId peer) {
  if (!callers_.at(peer).admitted) refused_.push_back(peer);
}

Time LocalSender::send(Time now) {
  const bool any = !refused_.empty();
  for (const PeerId peer : std::exchange(refused_, {})) membership_.on_close(peer, "");
  return any ? now : kNever;
}

void LocalSender::greet(PeerId id, const Hello& hello) {
  Caller& caller = callers_.at(id);
  std::vector<engine::Fd>& files = caller.connection.files();
  if (files.empty() || !directory_memory_.file)
    engine::fail(ErrorCode::exhausted, "the publisher cannot exchange descriptors with it{}",
                 engine::reached_descriptor_limit() != 0 ? ": " + engine::error_text(EMFILE) : "");
  make_mirror();
  std::uint32_t owner = is_lossy(hello.interest.delivery) ? 0 : Pins::kOwners;
  const auto taken = [&](const auto& entry) { return entry.second == owner; };
  while (owner < Pins::kOwners && std::ranges::any_of(pin_owners_, taken)) ++owner;
  caller.loans =
      std::make_shared<Loans>(dispatcher_.slot_table().size(), engine::Notifier(std::move(files[0])), owner);
  if (owner < Pins::kOwners) pin_owners_[id] = owner;
}

// A subscriber that joins again may be given frames from before it came, and a worker those that others hold.
// The stream waits for these copies, so there are no others.
void LocalSender::mirror_for(const Reader& reader) {
  const SlotTable& slot_table = dispatcher_.slot_table();
  for (SlotId slot = 0; mirror_ && slot < slot_table.size(); ++slot) {
    const OutFrame& frame = slot_table.frame_in(slot);
    const bool due =
        frame.ordinal >= reader.first_ordinal || (reader.group != nullptr && slot_table.holds(slot) > 0);
    if (!unmirrored_[slot] || frame.ordinal == kNoSequence || !due) continue;
    mirror_->copy_now(frame);
    unmirrored_[slot] = false;
  }
}

void LocalSender::admit(PeerId id, Reader& reader, Start& start, Time /*now*/) {
  Caller& caller = callers_.at(id);
  caller.admitted = true;
  if (moved_) caller.loans->move(dispatcher_.slot_table(), *moved_);
  mirror_for(reader);
  peers_.emplace(id, Peer{caller.loans, &reader, is_lossy(reader.interest.delivery)});
  pinners_ += peers_.at(id).pins ? 1U : 0U;
  start.lane_sequence = is_lossy(reader.interest.delivery) ? reader.first_ordinal : 0;
  // A worker's frames are chosen, and a required subscriber's are kept, only once they are whole.
  if (setup_.early == nullptr || !caller.loans->has_trait(Mailbox::kWantsEarly) ||
      reader.interest.delivery != Delivery::lossless || reader.claim != nullptr)
    return;
  const bool may_spin = setup_.device->under_mps() && !caller.loans->has_trait(Mailbox::kTimeSliced);
  if (const std::optional<std::uint32_t> row = setup_.early->open(caller.connection.fd(), may_spin)) {
    caller.loans->use_row(*setup_.early, *row);
    early_peers_.emplace_back(&peers_.at(id))->first_upcoming = announced_;
  }
}

Carrier::Standing LocalSender::standing(PeerId id) const {
  const Peer& peer = peers_.at(id);
  const Reader& reader = *peer.reader;
  if (is_lossy(reader.interest.delivery))
    return {.lane_sequence = posted_, .ordinal = posted_, .self_sufficient = true};
  const Loans& loans = *peer.loans;
  const std::uint64_t taken = loans.taken();
  return {.lane_sequence = loans.offered(),
          .ordinal = Dispatcher::passed(reader),
          .secured = Dispatcher::passed(reader),
          .progress = taken + loans.returned(),
          .lag = loans.outstanding(),
          .has_all = loans.outstanding() == 0,
          .awaited = taken < loans.offered() && dispatcher_.slot_table().free() <= pins_.used(),
          .self_sufficient = true};
}

void LocalSender::dismiss(PeerId id) {
  Peer& peer = peers_.at(id);
  peer.loans->reap(dispatcher_.slot_table(), std::exchange(peer.reader, nullptr));
  peer.loans->withdraw(dispatcher_.slot_table());
}

void LocalSender::forget(PeerId id) {
  if (const auto peer = peers_.extract(id); !peer.empty()) {
    std::erase(early_peers_, &peer.mapped());
    if (const std::optional<std::uint32_t> row = peer.mapped().loans->early_row()) setup_.early->close(*row);
    peer.mapped().loans->end_all(dispatcher_.slot_table());
    pinners_ -= peer.mapped().pins ? 1U : 0U;
  }
  if (const auto owner = pin_owners_.extract(id); !owner.empty()) {
    for (std::uint32_t cell = 0; cell < Pins::kCells; ++cell) pins_.unpin(cell, owner.mapped());
  }
  poller_.remove(callers_.at(id).connection.fd());
  callers_.erase(id);
}

Time LocalSender::exchange(Time now) {
  if (!directory_memory_.file && !callers_.empty()) share();
  pump(now);
  const Time membership_due = membership_.exchange(now);
  const Time deadline = std::min(membership_due, watch_for_jam(now));
  std::uint32_t stranded = 0;  // Held by subscribers that no longer hold the publisher back.
  for (const auto& [id, peer] : peers_) stranded += peer.reader == nullptr ? peer.loans->outstanding() : 0;
  dispatcher_.slot_table().set_stranded(stranded);
  directory_.head().stranded = stranded;
  directory_.head().pin_budget = pin_cells_ - std::min(pin_cells_, stranded);
  ++directory_.head().beats;
  return peers_.empty() ? deadline : std::min(deadline, now + kIdleHeartbeat);
}

// Subscribers that hang can hold the whole window between them, though each holds only part. A frame may not
// change while it is held, so one slot then moves to the spare place, where frames are copied and never lent.
Time LocalSender::watch_for_jam(Time now) {
  SlotTable& slot_table = dispatcher_.slot_table();
  bool jammed = !moved_ && directory_.head().spares != 0 &&
                (directory_.head().traits & SlotDirectory::kResident) == 0 &&
                slot_table.free() <= pin_cells_ && !peers_.empty();
  std::size_t held = slot_table.kept();
  bool stranded = false;
  for (auto peer = peers_.begin(); jammed && peer != peers_.end(); ++peer) {
    const Loans& loans = *peer->second.loans;
    held += loans.outstanding();
    stranded = stranded || (peer->second.reader == nullptr && loans.outstanding() > 0);
    // One that has offers to take will either go on, or be found to have stalled.
    jammed = peer->second.reader == nullptr || loans.taken() == loans.offered();
  }
  const std::uint32_t pinned = jammed && pinners_ > 0 ? pins_.used() : 0;
  jammed = jammed && slot_table.free() <= pinned && held + pinned >= slot_table.size();
  jammed_since_ = jammed ? std::min(jammed_since_, now) : kNever;
  const Time due = deadline_after(jammed_since_, stranded ? kStrandedJam : dispatcher_.config().stall_limit);
  if (now < due) return due;

  jammed_since_ = kNever;
  const std::optional<SlotId> slot = slot_to_move();
  if (!slot || !retire(*slot)) return kNever;
  slot_table.empty(*slot);
  moved_ = slot;
  directory_.head().moved = *slot + 1;
  mirror_ ? mirror_->move(*slot) : setup_.move_slot(*slot);
  for (auto& [id, peer] : peers_) peer.loans->move(slot_table, *slot);
  return now;
}

// One that only subscribers on this host hold, unless some slot will come back without them.
std::optional<SlotId> LocalSender::slot_to_move() const {
  const SlotTable& slot_table = dispatcher_.slot_table();
  std::optional<SlotId> found;
  for (SlotId slot = 0; slot < slot_table.size(); ++slot) {
    std::uint32_t loans = 0;
    for (const auto& [id, peer] : peers_) loans += peer.loans->holds(slot);
    const std::uint64_t ordinal = slot_table.frame_in(slot).ordinal;
    const bool kept = ordinal != kNoSequence && slot_table.head() - ordinal <= slot_table.kept();
    if (pins_.pinned(slot, pin_cells_) || kept) continue;
    if (loans == 0) return std::nullopt;
    if (loans == slot_table.holds(slot)) found = slot;
  }
  return found;
}

bool LocalSender::prepare(const OutFrame& frame) {
  if (setup_.window_file >= 0) return true;
  const bool wanted = copying_ || !peers_.empty() || dispatcher_.slot_table().history() > 0;
  unmirrored_[frame.slot] = !wanted;
  copying_ = wanted && !mirror_->copy(frame);
  return !copying_;
}

bool LocalSender::post_new_frames() {
  const SlotTable& slot_table = dispatcher_.slot_table();
  SlotDirectory::Head& head = directory_.head();
  head.next_sequence.store(dispatcher_.next_sequence(), std::memory_order_relaxed);
  if (posted_ == slot_table.head()) return false;
  for (; posted_ < slot_table.head(); ++posted_) {
    const OutFrame& frame = *slot_table.find(posted_);
    SlotDirectory::Card& card = directory_.card(frame.slot);
    card.published_ns = frame.published_at.time_since_epoch().count();
    card.facts = Facts::of(frame.info);
    copy_bytes(frame.info.control, directory_.control(frame.slot));
    card.stamp.store(posted_ + 1, std::memory_order_release);
    directory_.slot_of(posted_).store(frame.slot, std::memory_order_release);
  }
  head.ordinals.store(posted_, std::memory_order_release);
  return true;
}

// Offers go to all before any is woken.
void LocalSender::offer_to_all(bool posted, Time now) {
  bool news = posted;
  for (auto& [id, peer] : peers_) {
    if (peer.reader != nullptr && !is_lossy(peer.reader->interest.delivery))
      news = peer.loans->offer(dispatcher_.slot_table(), *peer.reader, now) || news;
  }
  if (!news) return;
  __sync_synchronize();  // A subscriber says that it dozes, and then looks for frames.
  for (auto& [id, peer] : peers_) {
    if (peer.reader != nullptr)
      peer.loans->wake_subscriber(posted && is_lossy(peer.reader->interest.delivery));
  }
}

// Offers go first: the rest only reads memory that other cores have written.
void LocalSender::pump(Time now) {
  offer_to_all(post_new_frames(), now);
  pumped_ = posted_;
  workers_ = false;
  for (auto& [id, peer] : peers_) {
    // A worker's verdict may be all that another worker is waiting for.
    const bool worker = peer.reader != nullptr && peer.reader->group != nullptr;
    workers_ = workers_ || worker;
    peer.loans->set_dozing(dozing_ || worker || dispatcher_.ending());
    peer.loans->reap(dispatcher_.slot_table(), peer.reader);
  }
  if (workers_) offer_to_all(false, now);
}

// Each look at a subscriber's returns takes their cache line, which it needs for its next release.
void LocalSender::pump_lazily(Time now) {
  if (workers_ || dozing_ || dispatcher_.slot_table().head() - pumped_ >= lazy_frames_) return pump(now);
  offer_to_all(post_new_frames(), now);
}

void LocalSender::announce(std::uint64_t first, const std::function<const Upcoming*(std::uint64_t)>& at) {
  for (Peer* peer : early_peers_) {
    if (peer->reader == nullptr || Dispatcher::passed(*peer->reader) < dispatcher_.slot_table().head())
      continue;
    const std::uint64_t before = peer->loans->offered();
    peer->next_upcoming = std::max(peer->next_upcoming, first);
    if (peer->next_upcoming < peer->first_upcoming) continue;
    for (const Upcoming* next = nullptr; (next = at(peer->next_upcoming)) != nullptr; ++peer->next_upcoming) {
      if (!next->published) continue;
      if ((next->signalled >> peer->loans->early_row().value_or(0) & 1U) == 0) break;
      OutFrame frame = next->frame;
      frame.info.stream_events = dispatcher_.stream_events().end();
      copy_bytes(frame.info.control, directory_.control(frame.slot));
      peer->loans->announce(dispatcher_.slot_table(), frame);
    }
    if (peer->loans->offered() == before) continue;
    announced_ = std::max(announced_, peer->next_upcoming);
    __sync_synchronize();
    peer->loans->wake_subscriber(false);
  }
}

void LocalSender::confirm(std::uint64_t sequence, bool whole) {
  for (Peer* peer : early_peers_) peer->loans->confirm(sequence, whole);
}

void LocalSender::begin_resident() {
  for (const auto& [id, peer] : peers_) {
    if (peer.reader == nullptr || !peer.loans->has_trait(Mailbox::kTimeSliced)) continue;
    engine::fail(ErrorCode::unavailable, "its subscriber {} is another process on the same GPU{}",
                 engine::quote(peer.reader->name), kNeedsMps);
  }
  directory_.head().traits |= SlotDirectory::kResident;
}

// A lossy subscriber pins a slot and then reads its stamp. Here it is the other way round, so one of the two
// sees the other.
bool LocalSender::retire(SlotId slot) {
  std::atomic<std::uint64_t>& stamp = directory_.card(slot).stamp;
  if (pinners_ == 0) {
    stamp.store(0, std::memory_order_relaxed);
    return true;
  }
  if (pins_.pinned(slot, pin_cells_)) return false;
  stamp = 0;
  return !pins_.pinned(slot, pin_cells_);
}

}  // namespace framecast::mcast::local
