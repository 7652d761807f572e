// The order of all work on the GPU. For .mm files only.
//
// Commands gather in a batch, which goes to the GPU when it is full or when the CPU needs one of
// its results. Metal orders the commands that share a buffer, so a freed buffer can serve the next
// command at once. Only the CPU has to wait before it touches one.
#pragma once

#include <unistd.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

#include "backends/mps/foundation.h"
#include "backends/steps/plan.h"

namespace gpuops::mps {

// What the handle of a Buffer points to.
struct Allocation {
  static Allocation& of(void* handle) { return *static_cast<Allocation*>(handle); }

  const id<MTLBuffer> buffer;
  std::byte* const contents;
  int64_t last_use = 0;  // The number of a batch, as is the next.
  int64_t last_write = 0;
  int64_t era = 0;  // In which it was handed out.
};

enum class Access { Read, Write };

class Batch {
 public:
  Batch(id<MTLCommandQueue> queue, int64_t number, int64_t era);

  // The buffer behind a place, for a command of this batch, which keeps it.
  id<MTLBuffer> use(steps::Place place, Access access);
  // Holds an object until the batch has run.
  void keep(id object) { kept_.push_back(object); }

  // Neighbouring shaders share one encoder.
  id<MTLComputeCommandEncoder> shader_encoder();
  // For MPS, which makes encoders of its own.
  MPSCommandBuffer* commands();
  // The offsets are multiples of 4, and up to 3 more bytes are copied.
  void copy(id<MTLBuffer> from, int64_t from_offset, id<MTLBuffer> to, int64_t to_offset,
            int64_t bytes);
  // For the errors of the command buffers that MPS commits by itself.
  std::shared_ptr<FirstError> errors() const { return errors_; }

 private:
  friend class Queue;

  void note_root();
  void commit();
  bool is_done() const;
  // Waits, and says why the batch failed if it did.
  std::optional<std::string> finish() const;

  const int64_t number_;
  const int64_t era_;
  int size_ = 0;
  MPSCommandBuffer* commands_;
  id<MTLComputeCommandEncoder> encoder_ = nil;
  std::vector<id<MTLCommandBuffer>> roots_;  // Those that have lain behind `commands_`.
  std::vector<id> kept_;
  const std::shared_ptr<FirstError> errors_ = std::make_shared<FirstError>();
};

// When a batch fails, nobody can tell which arrays it has spoilt. So a new era begins, in which any
// use of an older array is an error.
class Queue {
 public:
  explicit Queue(id<MTLDevice> device);

  id<MTLDevice> device() const { return device_; }
  int64_t era() const { return era_; }
  // Throws in the child of a fork, where Metal would crash.
  void require_own_process() const;

  void encode(const std::function<void(Batch&)>& add_commands);
  // Whether the CPU may write to an allocation now.
  bool is_idle(const Allocation& allocation);
  // Until the CPU may read it.
  void wait_for(const Allocation& allocation);
  void wait_for_all();

 private:
  void exclusively(const std::function<void()>& function);
  void commit();
  // Waits for the batches up to `number`, and lets go of all that are done.
  void retire(int64_t number);
  [[noreturn]] void begin_new_era(const std::string& reason);

  const id<MTLDevice> device_;
  const id<MTLCommandQueue> queue_;
  const pid_t process_ = getpid();
  std::atomic<int64_t> era_ = 0;
  std::mutex mutex_;
  int64_t newest_ = 0;
  int64_t retired_ = 0;
  std::unique_ptr<Batch> open_;
  std::deque<std::unique_ptr<Batch>> running_;
};

}  // namespace gpuops::mps
