// One call that standardises a step's observations, stores them, runs the actor and samples.
//
// With few environments XLA spends longer on dispatching those than on computing them. For the same
// reason the buffers go by position, as ecppo/kernels/acting.py lists them. An empty one is absent.
#include "acting/handler.h"

#include <numeric>

#include "acting/acting.h"
#include "network/buffers.h"
#include "network/mlp.h"

namespace ecppo::acting {
namespace {

using Floats = ffi::Buffer<ffi::F32>;
using Ints = ffi::Buffer<ffi::S32>;
using Flags = ffi::Buffer<ffi::PRED>;
using Table = ffi::BufferR2<ffi::F32>;
using Noise = ffi::BufferR3<ffi::F32>;
template <class Buffer>
using New = ffi::Result<Buffer>;

struct Workspace {
  Mlp actor;
  Selection batch;
  std::vector<int32_t> rows;
};
thread_local Workspace workspace;

// The first five results alias the first five arguments. `noise` is [steps, copies, outputs].
ffi::Error RunAct(Index, Entries, Floats, Floats, Floats, ffi::BufferR0<ffi::S32> time,
                  Table observations, Floats finals, Flags cut_off, Flags allowed, Noise noise,
                  Floats log_std, ffi::RemainingArgs parameters, New<Index> index,
                  New<Entries> entries, New<Floats> weight, New<Floats> mean, New<Floats> variance,
                  New<Floats> outputs, New<Floats> actions, New<Ints> choices, MlpLayout layout,
                  ffi::Span<const int32_t> groups) {
  auto& [actor, batch, rows] = workspace;
  thread_local Scratch standardised;
  ECPPO_TRY(ReadMlp(parameters, 0, parameters.size(), layout, actor));
  const size_t count = observations.dimensions()[0], features = observations.dimensions()[1];
  const size_t width = actor.outputs(), size = count * width;
  const int64_t steps = noise.dimensions()[0], step = *time.typed_data();
  ECPPO_REQUIRE(actor.members == 1 && actor.layers[0].inputs == static_cast<int64_t>(features));
  ECPPO_REQUIRE(IsStore(*index, *entries, features) && outputs->element_count() == size);
  ECPPO_REQUIRE(0 <= step && step < steps &&
                steps * count <= static_cast<size_t>(Capacity(*index)));
  ECPPO_REQUIRE(noise.element_count() == steps * size);

  const Moments moments = {weight->typed_data(), mean->typed_data(), variance->typed_data(),
                           static_cast<int64_t>(features)};
  const bool standardises = weight->element_count() > 0;
  if (standardises) {
    ECPPO_REQUIRE(mean->element_count() == features && variance->element_count() == features);
    moments.Add(observations.typed_data(), count);
  }
  RowStore store = ViewStore(*index, *entries, features);
  const auto write = [&](int64_t place, const float* values, const bool* keep) {
    if (keep && std::none_of(keep, keep + count, [](bool kept) { return kept; })) return true;
    if (standardises) moments.Standardise(values, count, standardised.Reserve(count * features));
    return store.Write(place * count, count, standardises ? standardised.data() : values, keep);
  };
  // The rows are those of Features in ecppo/learning/trajectory.py.
  ECPPO_REQUIRE(write(step + 1, observations.typed_data(), nullptr));
  if (cut_off.element_count() > 0) {
    ECPPO_REQUIRE(cut_off.element_count() == count && finals.element_count() == count * features);
    ECPPO_REQUIRE(write(steps + 1 + step, finals.typed_data(), cut_off.typed_data()));
  }

  rows.resize(count);
  std::iota(rows.begin(), rows.end(), (step + 1) * count);
  ECPPO_REQUIRE(batch.Assign(store, rows.data(), count));
  Forward(actor, batch, outputs->typed_data(), nullptr);
  ECPPO_REQUIRE(allowed.element_count() == 0 || allowed.element_count() == size);
  Bar(allowed.typed_data(), allowed.element_count(), outputs->typed_data());

  // The last step's actions are never taken.
  const float* own_noise = noise.typed_data() + std::min(step + 1, steps - 1) * size;
  if (groups.size() == 0) {
    ECPPO_REQUIRE(log_std.element_count() == width && actions->element_count() == size);
    Perturb(outputs->typed_data(), own_noise, count, log_std.typed_data(), width,
            actions->typed_data());
    return ffi::Error::Success();
  }
  ECPPO_REQUIRE(*std::min_element(groups.begin(), groups.end()) > 0);
  ECPPO_REQUIRE(std::accumulate(groups.begin(), groups.end(), size_t{0}) == width);
  ECPPO_REQUIRE(choices->element_count() == count * groups.size());
  Choose(outputs->typed_data(), own_noise, count, groups.begin(), groups.size(),
         choices->typed_data());
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(Act, RunAct,
                              ffi::Ffi::Bind()
                                  .Arg<Index>()
                                  .Arg<Entries>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<ffi::BufferR0<ffi::S32>>()
                                  .Arg<Table>()
                                  .Arg<Floats>()
                                  .Arg<Flags>()
                                  .Arg<Flags>()
                                  .Arg<Noise>()
                                  .Arg<Floats>()
                                  .RemainingArgs()
                                  .Ret<Index>()
                                  .Ret<Entries>()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Ints>()
                                  .Attr<MlpLayout>("layout")
                                  .Attr<ffi::Span<const int32_t>>("groups"));

}  // namespace ecppo::acting
