#include "torso/reading.h"

#include <limits>

namespace ecppo::torso {
namespace {

void ReadEncoder(Inputs& inputs, Problem& problem) {
  const auto read = [&](const auto& array, bool are_bytes) {
    const auto shape = array.dimensions();
    ECPPO_NEED(array.element_count() <= std::numeric_limits<int32_t>::max());
    problem.images = {array.untyped_data(),
                      are_bytes,
                      problem.rows,
                      static_cast<int>(shape[1]),
                      static_cast<int>(shape[2]),
                      static_cast<int>(shape[3])};
  };
  if (inputs.Has("image_bytes")) {
    read(inputs.Get<ffi::U8>("image_bytes", {problem.rows, kAnySize, kAnySize, kAnySize}), true);
  } else {
    read(inputs.Get<ffi::F32>("images", {problem.rows, kAnySize, kAnySize, kAnySize}), false);
  }
  const auto windows = inputs.Get<ffi::S32>("windows", {kAnySize, 2});
  const size_t depth = windows.dimensions()[0];
  ECPPO_NEED(depth > 0 && depth < problem.layers.size());
  int64_t height = problem.images.height, width = problem.images.width;
  int64_t channels = problem.images.channels;
  for (size_t l = 0; l < depth; ++l) {
    const int size = windows.typed_data()[2 * l], stride = windows.typed_data()[2 * l + 1];
    ECPPO_NEED(stride > 0 && size > 0 && size % stride == 0 && size <= height && size <= width);
    ECPPO_NEED(problem.layers[l].inputs == channels * size * size && problem.layers[l].biases);
    problem.windows.push_back({size, stride});
    height = (height - size) / stride + 1, width = (width - size) / stride + 1;
    channels = problem.layers[l].outputs;
  }
  const Layer& dense = problem.layers[depth];
  ECPPO_NEED(dense.inputs == height * width * channels && dense.biases);
}

void ReadMemory(Inputs& inputs, Problem& problem) {
  const Layer &reading = problem.layers.end()[-2], &recurrent = problem.layers.back();
  const int size = recurrent.inputs;
  ECPPO_NEED(size % kWidthMultiple == 0 && recurrent.outputs == 3 * size);
  ECPPO_NEED(reading.outputs == 3 * size && reading.biases && !recurrent.biases);
  ECPPO_NEED(!reading.gains && !recurrent.gains);
  ECPPO_NEED(reading.inputs == problem.encoded_size() + problem.others.stride);
  const auto ends = inputs.Get<ffi::PRED>("ends", {kAnySize, kAnySize});
  const int steps = ends.dimensions()[0], copies = ends.dimensions()[1];
  ECPPO_NEED(int64_t{steps} * copies == problem.rows);
  problem.episodes = {steps, copies, inputs.Floats("memories", {copies, size}), ends.typed_data()};
}

}  // namespace

Problem ReadProblem(Inputs& inputs, Layers layers) {
  Problem problem = {};
  const auto others = inputs.Get<ffi::F32>("others", {kAnySize, kAnySize});
  problem.rows = others.dimensions()[0];
  problem.others = {others.typed_data(), others.dimensions()[1]};
  problem.layers = std::move(layers);
  if (inputs.Has("windows")) ReadEncoder(inputs, problem);
  const size_t of_encoder = problem.windows.size() + problem.has_encoder();
  ECPPO_NEED(problem.layers.size() == of_encoder + 2 * inputs.Has("memories"));
  ECPPO_NEED(problem.rows > 0 && !problem.layers.empty());
  if (inputs.Has("memories")) ReadMemory(inputs, problem);
  return problem;
}

}  // namespace ecppo::torso
