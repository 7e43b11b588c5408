#include "network/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

namespace ecppo {
namespace {

std::atomic<int> helpers_per_call{0};

// Waking a thread takes about as long as a task, so helpers stay awake between a call's steps.
constexpr std::chrono::microseconds kPatience{400};

// Waits a moment for `done`, and then offers the core to any thread that has real work.
template <class Condition>
bool Spin(Condition done) {
  for (int i = 0; i < 64; ++i) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

void SetHelpers(int count) { helpers_per_call = std::max(count, 0); }
int Helpers() { return helpers_per_call; }

// Never destroyed, so that no thread has to be joined when the process ends.
class ThreadPool::Threads {
 public:
  static Threads* Borrow(int helpers) {
    for (Threads* threads = all_; threads; threads = threads->next_) {
      if (!threads->borrowed_.exchange(true)) return threads->Activate(helpers);
    }
    auto* threads = new Threads;
    threads->next_ = all_;
    while (!all_.compare_exchange_weak(threads->next_, threads)) continue;
    return threads->Activate(helpers);
  }

  void GiveBack() { borrowed_ = false; }

  void Run(int count, void (*call)(const void*, int), const void* data) {
    call_ = call, data_ = data;
    unfinished_ = count;
    unclaimed_ = static_cast<uint64_t>(count) << 32;
    if (asleep_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    for (int task; (task = Claim(false)) >= 0; --unfinished_) Attempt(task);
    while (!Spin([&] { return unfinished_ == 0; })) continue;
    if (!failed_) return;
    failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  // Tasks use the caller's stack, so not even its own exception may leave before they have ended.
  void Attempt(int task) {
    if (failed_) return;
    try {
      call_(data_, task);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  Threads* Activate(int helpers) {
    std::fegetenv(&rounding_);  // XLA flushes subnormal numbers to zero, and so must the helpers.
    try {
      for (; started_ < helpers; ++started_) std::thread(&Threads::Help, this, started_).detach();
    } catch (const std::exception&) {  // Past a limit on threads or memory, fewer will do.
    }
    const std::lock_guard lock(mutex_);
    active_ = helpers;
    return this;
  }

  bool HasWorkFor(int helper) const {
    const uint64_t range = unclaimed_;
    return static_cast<uint32_t>(range) < range >> 32 && helper < active_;
  }

  int Claim(bool last) {
    for (uint64_t range = unclaimed_;;) {
      const uint32_t begin = range, end = range >> 32;
      if (begin == end) return -1;
      if (unclaimed_.compare_exchange_weak(range, last ? range - (uint64_t{1} << 32) : range + 1)) {
        return last ? end - 1 : begin;
      }
    }
  }

  void Help(int helper) {
    std::current_exception();  // Allocates what this thread needs to throw, while there is room.
    const auto has_work = [&] { return HasWorkFor(helper); };
    for (;;) {
      const auto deadline = std::chrono::steady_clock::now() + kPatience;
      while (!Spin(has_work)) {
        if (borrowed_ && std::chrono::steady_clock::now() < deadline) continue;
        std::unique_lock lock(mutex_);
        ++asleep_;
        wake_.wait(lock, has_work);
        --asleep_;
        break;
      }
      for (int task; (task = Claim(true)) >= 0; --unfinished_) {
        std::fesetenv(&rounding_);
        Attempt(task);
      }
    }
  }

  static inline std::atomic<Threads*> all_{nullptr};
  Threads* next_ = nullptr;
  int started_ = 0;
  // These three stay as they are while any task is unfinished.
  void (*call_)(const void*, int) = nullptr;
  const void* data_ = nullptr;
  std::fenv_t rounding_;
  std::exception_ptr failure_;  // Written by the task that sets `failed_`.
  std::atomic<bool> borrowed_{true}, failed_{false};
  std::atomic<int> active_{0}, asleep_{0}, unfinished_{0};
  std::atomic<uint64_t> unclaimed_{0};  // The first task in the low half, the end in the high.
  std::mutex mutex_;
  std::condition_variable wake_;
};

ThreadPool::ThreadPool(int most) {
  if (const int helpers = std::min(most, Helpers()); helpers > 0) {
    threads_ = Threads::Borrow(helpers);
  }
}

ThreadPool::~ThreadPool() {
  if (threads_) threads_->GiveBack();
}

void ThreadPool::Run(int count, void (*call)(const void*, int), const void* data) {
  if (threads_) return threads_->Run(count, call, data);
  for (int task = 0; task < count; ++task) call(data, task);
}

}  // namespace ecppo
