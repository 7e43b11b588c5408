// Threads that help one call with its tasks.
//
// How work is cut into tasks never depends on the helpers, and each task writes its own memory, so
// results do not depend on them either.
#pragma once

namespace ecppo {

// Sets how many helpers each later call may use. There are none at first.
void SetHelpers(int count);
int Helpers();

class ThreadPool {
 public:
  // Borrows helpers that no other call is using, up to `most`.
  explicit ThreadPool(int most);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // Runs task(0) to task(count - 1). The caller works from the first on and helpers from the last,
  // so a task tends to stay on its core, and a helper that is late delays nothing.
  // If a task throws, those not yet begun are skipped, and this throws the same once all have
  // ended.
  template <class Task>
  void Run(int count, const Task& task) {
    Run(count, [](const void* data, int i) { (*static_cast<const Task*>(data))(i); }, &task);
  }

 private:
  class Threads;
  void Run(int count, void (*call)(const void*, int), const void* data);

  Threads* threads_ = nullptr;
};

}  // namespace ecppo
