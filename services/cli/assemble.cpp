// `pub --assemble`: frames are put together in the publisher's own slots.
#include "cli/loop_shift.hpp"
#include "cli/loss.hpp"
#include "cli/pacer.hpp"
#include "cli/progress.hpp"
#include "cli/publishing.hpp"
#include "files/assembly/finishing.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::cli {
namespace {

using files::Assembler;
using files::Assembly;

std::unique_ptr<Assembly> open_assembly(const PubArguments& arguments) {
  const Progress progress("checking " + engine::quote(arguments.file));
  std::unique_ptr<Assembly> assembly = Assembly::open(arguments.file, arguments.reading, arguments.assembly);
  if (arguments.passes != 1 && !assembly->can_rewind())
    engine::fail(ErrorCode::invalid_argument, "--loop needs a file, not a pipe or a sensor");
  if (arguments.speed && assembly->live())
    engine::fail(ErrorCode::invalid_argument, "--speed needs a file, not a sensor");
  return assembly;
}

// A frame that may lack packets says which in its control block.
Description describe_assembled(const files::PacketFormat& format, bool keep_incomplete) {
  Description description = format.description();
  if (!keep_incomplete) return description;
  const std::size_t bits = divide_up(description.frame_bytes, format.mask_unit());
  if (bits > 8 * limits::kControlBytes) {
    engine::fail(ErrorCode::invalid_argument,
                 "--incomplete keep takes frames of up to {} packets, and these have {}",
                 8 * limits::kControlBytes, bits);
  }
  description.control_bytes = divide_up(bits, 8);
  description.attributes["missing.bytes_per_bit"] = std::to_string(format.mask_unit());
  return description;
}

/// Lends an assembly its buffers, and publishes the frames that it makes in them.
class AssembledSender : Immovable {
 public:
  AssembledSender(std::unique_ptr<Assembly> assembly, Output& output, const PubArguments& arguments)
      : output_(output),
        arguments_(arguments),
        mask_(output.publisher.description().control_bytes),
        buffers_(assembly->buffers()),
        mask_unit_(assembly->format().mask_unit()),
        assembly_(std::move(assembly)) {}

  /// Until the end, or a signal. What a sensor has already delivered by then is sent or counted.
  void send(Progress& progress) {
    for (std::size_t id = 0; id < buffers_.size(); ++id) lend(id);
    for (std::uint64_t passes = 0; sent_ != arguments_.count;) {
      if (stop_signal() != 0 && !assembly_->live()) return;
      note_signal();
      if (const std::optional<Assembler::Frame> frame = assembly_->next()) {
        if (!frame->stray) pass_on(*frame, progress);
        if (sent_ != arguments_.count) lend(frame->buffer.id);
      } else if (assembly_->ended()) {
        if (assembly_->live()) return declare_lost(assembly_->counts().lost_at_end, std::nullopt);
        if (++passes == arguments_.passes || sent_ == 0) return;
        assembly_->rewind();
        pacer_.restart();
        shift_.next_pass();
      }
    }
  }

  /// Stops assembling, and gives back its slots.
  Assembling close() {
    const Assembling made{assembly_->counts(), incomplete_};
    assembly_.reset();
    buffers_.clear();
    return made;
  }
  [[nodiscard]] std::uint64_t lost() const { return lost_; }

 private:
  /// A frame is made in a slot, unless that is on a GPU or none is to be had.
  struct Buffer {
    std::optional<Slot> slot;
    std::vector<std::byte> copy;
  };

  void note_signal() {
    if (stop_signal() == 0 || last_slot_at_) return;
    last_slot_at_ = Clock::now() + kLastDatagrams;
    assembly_->stop();
  }

  std::optional<Slot> await_slot() {
    if (std::optional<Slot> slot = stop_signal() == 0 ? output_.await_slot() : std::nullopt) return slot;
    note_signal();
    Result<Slot> slot = output_.publisher.acquire(
        assembly_->live() ? last_slot_at_.value_or(Time()) - Clock::now() : Timeout());
    return slot ? std::optional(*std::move(slot)) : std::nullopt;
  }

  void lend(std::size_t id) {
    auto& [slot, copy] = buffers_[id];
    if (!slot && arguments_.memory.kind != Memory::Kind::cuda) slot = await_slot();
    if (!slot) copy.resize(output_.publisher.description().frame_bytes);
    assembly_->lend({id, slot ? Bytes(slot->as<std::byte>(), slot->capacity()) : copy});
  }

  void declare_lost(std::uint64_t count, std::optional<std::uint64_t> source) {
    if (count > 0) output_.publisher.declare_dropped(count, source);
    lost_ += count;
  }

  void pass_on(const Assembler::Frame& frame, Progress& progress) {
    declare_lost(frame.lost_before, frame.source);
    if (!frame.whole() && !(arguments_.keep_incomplete && files::can_be_padded(frame)))
      return declare_lost(1, frame.source);
    if (arguments_.keep_incomplete) files::pad(frame, mask_unit_, mask_);
    const std::optional<std::size_t> bytes = files::keep_data(frame);
    if (!bytes) return;
    std::optional<Slot> slot = std::exchange(buffers_[frame.buffer.id].slot, std::nullopt);
    if (!slot) {
      slot = await_slot();
      if (!slot) return declare_lost(assembly_->live() ? 1 : 0, frame.source);
      slot->write(frame.buffer.memory.first(*bytes));
    }
    FrameOptions options{.bytes = bytes,
                         .index = frame.index,
                         .capture_time = frame.capture_time,
                         .control = mask_,
                         .source = frame.source};
    pacer_.wait_for_rate(arguments_.rate_hz);
    if (arguments_.speed) pacer_.wait_for_recorded(frame.capture_time, *arguments_.speed);
    if (arguments_.passes != 1) shift_.apply(output_.stream, options);
    output_.publisher.publish(std::move(*slot), options);
    progress.add(*bytes);
    incomplete_ += frame.whole() ? 0U : 1U;
    ++sent_;
  }

  Output& output_;
  const PubArguments& arguments_;
  std::vector<std::byte> mask_;
  std::vector<Buffer> buffers_;
  std::size_t mask_unit_;
  std::unique_ptr<Assembly> assembly_;  // Its threads write the buffers.
  Pacer pacer_;
  LoopShift shift_;
  std::optional<Time> last_slot_at_;  // From a signal on.
  std::uint64_t sent_ = 0;
  std::uint64_t lost_ = 0;
  std::uint64_t incomplete_ = 0;
};

}  // namespace

int pub_assembled(PubArguments arguments) {
  std::unique_ptr<Assembly> assembly = open_assembly(arguments);
  const Description description = describe_assembled(assembly->format(), arguments.keep_incomplete);
  const bool live = arguments.live || assembly->live();
  // Open frames have slots of their own, so that subscribers keep the whole window.
  arguments.slots = pipeline::slot_count(arguments.slots, description.frame_bytes, live) +
                    (arguments.memory.kind == Memory::Kind::cuda ? 0 : assembly->buffers());
  Publishing publishing(arguments, live);
  catch_signals();
  Output& output = publishing.open(arguments.stream, description, arguments.reading.source);
  Time started = Clock::now();
  Assembling made;
  std::uint64_t lost = 0;
  publishing.run([&] {
    AssembledSender sender(std::move(assembly), output, arguments);
    Progress progress(arguments.stream);
    publishing.await_subscribers(output);
    started = Clock::now();
    sender.send(progress);
    made = sender.close();
    lost = sender.lost();
  });
  Sending sent = publishing.sent().at(arguments.stream);
  sent.lost = lost;
  sent.assembly = made;
  report_pub(arguments.stream, sent, to_seconds(Clock::now() - started), arguments.json);
  const bool lacking = lost > 0 || made.packets.overflowed > 0;
  check_losses(
      {lacking ? fmt::format("{}: {} frames were lost, as packets were missing or unusable; {} "
                             "packets found no room at this host",
                             arguments.stream, lost, made.packets.overflowed)
               : "",
       made.packets.clashing > 0
           ? fmt::format("{}: {} packets had the numbers of others but other bytes, and were left out; "
                         "check that no two sensors have one source, and that the layout is theirs",
                         arguments.stream, made.packets.clashing)
           : "",
       sending_loss(arguments.stream, sent.stats)});
  return exit_status();
}

}  // namespace framecast::cli
