// The XLA FFI handlers of a torso alone, for acting and for updates in plain JAX.
#include "torso/handlers.h"

#include <numeric>

#include "torso/reading.h"

namespace ecppo::torso {
namespace {

// Less work than this is over before a helper has woken.
constexpr int64_t kValuesPerHelper = 1 << 17;

std::vector<int32_t> Range(int count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// A forward pass over all rows. Its features and their cotangents are the computed ones.
struct Call {
  void Read(Inputs& inputs) {
    problem = ReadProblem(inputs, ReadLayers(inputs, "torso"));
    torso.Start(problem);
    torso.Select(Range(problem.rows), Range(problem.episodes.copies), batch, features);
  }
  int width() const { return problem.encoded_size() + problem.memory_size(); }
  int helpers() const {
    const Images& images = problem.images;
    const int64_t pixels = int64_t{images.height} * images.width * images.channels;
    return problem.rows * (pixels + 2 * width()) / kValuesPerHelper;
  }

  Problem problem;
  Torso torso;
  Batch batch;
  Selection features;
};

thread_local Call call;  // Keeps its memory between calls.

void RunForward(Inputs& inputs, Results& results) {
  call.Read(inputs);
  Out out = {results.Floats("computed", {call.problem.rows, call.width()}), call.width()};
  ThreadPool pool(call.helpers());
  call.torso.Forward(pool, call.batch, call.features);
  for (const Computed& part : call.features.computed) {
    BestVectorOps().gather_rows(part.values, call.features.slot_of_row.data(), call.problem.rows,
                                part.width, out);
    out = out.From(0, part.width);
  }
}

// The forward pass is run again, since how much it keeps depends on the data.
void RunBackward(Inputs& inputs, Results& results) {
  call.Read(inputs);
  const In given = {inputs.Floats("cotangents", {call.problem.rows, call.width()}), call.width()};
  const Layers sums = ReadLayers(results, "gradient");
  ECPPO_NEED(SameShapes(sums, call.problem.layers));
  for (const Layer& layer : sums) {
    for (const Array& array : layer.arrays()) std::fill_n(array.data, array.size, 0.0f);
  }
  ThreadPool pool(call.helpers());
  call.torso.Forward(pool, call.batch, call.features);
  BestVectorOps().scatter_rows(given, nullptr, call.features.slot_of_row.data(), call.problem.rows,
                               call.width(), call.torso.StartCotangents());
  call.torso.Backward(pool, sums);
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(TorsoForward, WithNames<RunForward>, BindNamed());
XLA_FFI_DEFINE_HANDLER_SYMBOL(TorsoBackward, WithNames<RunBackward>, BindNamed());

}  // namespace ecppo::torso
