#include "gstreamer/slot_pool.hpp"

namespace framecast::gst {
namespace {

GQuark loan_key() {
  return g_quark_from_static_string("framecast-loan");
}

struct PoolState {
  explicit PoolState(GstBufferPool* /*pool*/) {}
  std::shared_ptr<Window> window;
  std::unique_ptr<GstPad, void (*)(gpointer)> pad{nullptr, gst_object_unref};
};
using Pool = Instance<GstBufferPool, PoolState>;

GstFlowReturn acquire_buffer(GstBufferPool* pool, GstBuffer** buffer, GstBufferPoolAcquireParams* wishes) {
  Window& window = *Pool::of(pool).window;
  const bool waits = wishes == nullptr || (wishes->flags & GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT) == 0;
  const std::unique_ptr<GstStructure, void (*)(GstStructure*)> config(gst_buffer_pool_get_config(pool),
                                                                      gst_structure_free);
  guint bytes = 0;
  gst_buffer_pool_config_get_params(config.get(), nullptr, &bytes, nullptr, nullptr);
  while (bytes == window.publisher.description().frame_bytes) {
    if (__atomic_load_n(&pool->flushing, __ATOMIC_RELAXED) != 0 || is_flushing(*Pool::of(pool).pad))
      return GST_FLOW_FLUSHING;
    Result<Owned<GstBuffer>> lent = window.lend(waits ? kWaitSlice : Timeout());
    if (lent) *buffer = lent->release();
    if (lent) return GST_FLOW_OK;
    if (lent.outcome() != Outcome::timed_out || !waits) break;
  }
  *buffer = gst_buffer_new_allocate(nullptr, bytes, nullptr);
  return GST_FLOW_OK;
}

void init_pool_class(gpointer kind, gpointer /*data*/) {
  auto* pool = static_cast<GstBufferPoolClass*>(kind);
  pool->start = pool->stop = [](GstBufferPool*) -> gboolean { return TRUE; };
  pool->acquire_buffer = acquire_buffer;
  pool->release_buffer = [](GstBufferPool*, GstBuffer* buffer) { gst_buffer_unref(buffer); };
}

}  // namespace

/// It lasts as long as its GstMemory.
struct Window::Loan {
  std::shared_ptr<Window> window;
  std::size_t index;
  std::optional<Slot> slot;
};

Result<Slot> Window::acquire(Timeout timeout) {
  for (;;) {
    std::unique_lock lock(mutex_);
    for (auto& [index, slot] : parked_) {
      if (!held_.contains(index)) return Result<Slot>(std::move(parked_.extract(index).mapped()));
    }
    lock.unlock();
    Result<Slot> slot = publisher.acquire(timeout);
    lock.lock();
    if (!slot || !held_.contains(slot->index())) return slot;
    const std::size_t index = slot->index();
    parked_.emplace(index, std::move(*slot));
  }
}

Result<Owned<GstBuffer>> Window::lend(Timeout timeout) {
  using Lent = Result<Owned<GstBuffer>>;
  // A framecastsrc may keep the other half.
  if (const std::lock_guard lock(mutex_); held_.size() + 1 >= slots_ / 2) return Lent(Outcome::ended);
  Result<Slot> slot = acquire(timeout);
  if (!slot) return slot.retyped<Owned<GstBuffer>>();
  const std::lock_guard lock(mutex_);
  const std::size_t index = slot->index();
  const std::size_t bytes = publisher.description().frame_bytes;
  void* data = slot->data();
  held_.insert(index);
  auto* loan = new Loan{shared_from_this(), index, std::move(*slot)};
  GstMemory* memory = gst_memory_new_wrapped({}, data, bytes, 0, bytes, loan, [](gpointer ended) {
    const std::unique_ptr<Loan> gone(static_cast<Loan*>(ended));
    const std::lock_guard guard(gone->window->mutex_);
    gone->window->held_.erase(gone->index);
  });
  gst_mini_object_set_qdata(&memory->mini_object, loan_key(), loan, nullptr);
  Owned<GstBuffer> buffer(gst_buffer_new());
  gst_buffer_append_memory(buffer.get(), memory);
  return Lent(std::move(buffer));
}

std::optional<Slot> Window::reclaim(GstBuffer& buffer) {
  if (gst_buffer_n_memory(&buffer) != 1) return std::nullopt;
  GstMemory* memory = gst_buffer_peek_memory(&buffer, 0);
  auto* loan = static_cast<Loan*>(gst_mini_object_get_qdata(&memory->mini_object, loan_key()));
  if (loan == nullptr || loan->window.get() != this || memory->offset != 0) return std::nullopt;
  memory->mini_object.flags |= GST_MEMORY_FLAG_READONLY;
  const std::lock_guard lock(mutex_);
  return std::exchange(loan->slot, std::nullopt);
}

GstBufferPool* make_pool(std::shared_ptr<Window> window, GstPad* pad) {
  static const GType type = g_type_register_static_simple(gst_buffer_pool_get_type(), "GstFramecastPool",
                                                          sizeof(GstBufferPoolClass), init_pool_class,
                                                          sizeof(Pool), Pool::init, {});
  auto* pool = static_cast<GstBufferPool*>(gst_object_ref_sink(g_object_new(type, nullptr)));
  Pool::of(pool).window = std::move(window);
  Pool::of(pool).pad.reset(static_cast<GstPad*>(gst_object_ref(pad)));
  return pool;
}

}  // namespace framecast::gst
