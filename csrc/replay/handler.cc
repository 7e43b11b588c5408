#include "replay/handler.h"

#include <limits>

#include "network/named.h"
#include "replay/dqn.h"
#include "replay/sac.h"

namespace ecppo::replay {
namespace {

// Reads what both agents take, and checks each shape and row number.
class Reader {
 public:
  Reader(Inputs& inputs, Results& results) : in_(inputs), out_(results) {
    const auto shift = in_.Get<ffi::F32>("shift", {kAnySize});
    const int features = shift.element_count();
    observations = {nullptr, nullptr, features, shift.typed_data()};
    observations.scale = in_.Floats("scale", {features});
    observations.limit = *in_.Floats("limit");
    if (in_.Has("bytes")) {
      const auto bytes = in_.Get<ffi::U8>("bytes", {kAnySize, features});
      observations.bytes = bytes.typed_data(), stored = bytes.dimensions()[0];
    } else {
      const auto floats = in_.Get<ffi::F32>("floats", {kAnySize, features});
      observations.floats = floats.typed_data(), stored = floats.dimensions()[0];
    }
    const auto drawn = in_.Get<ffi::S32>("rows", {kAnySize, kAnySize});
    steps = drawn.dimensions()[0], rows = drawn.dimensions()[1];
    ECPPO_NEED(steps > 0 && rows > 0);
  }

  const float* PerRow(const std::string& name) { return in_.Floats(name, {steps, rows}); }

  const int32_t* Below(int64_t limit, const std::string& name) {
    const int32_t* numbers = in_.Ints(name, {steps, rows});
    const auto fits = [&](int32_t number) { return 0 <= number && number < limit; };
    Require(std::all_of(numbers, numbers + int64_t{steps} * rows, fits), name + " within range");
    return numbers;
  }

  MlpLayout Layout(const std::string& name) {
    const auto layout = in_.Get<ffi::S32>(name + "/layout", {kAnySize});
    return {layout.typed_data(), layout.element_count()};
  }

  Trained Networks(const std::string& name, int64_t inputs, bool has_target) {
    Trained trained = {out_.Network(name + "/parameters", Layout(name))};
    const Layers& layers = trained.parameters.layers;
    ECPPO_NEED(layers.size() > 1 && layers.front().inputs == inputs);
    const auto twin = [&](const char* part) {
      const Mlp mlp = out_.Network(name + part, Layout(name));
      ECPPO_NEED(SameShapes(mlp, trained.parameters));
      return mlp;
    };
    trained.mean = twin("/mean"), trained.variance = twin("/variance");
    if (has_target) trained.target = twin("/target");
    trained.adam = {*in_.Floats("learning_rate"), *in_.Floats("adam_eps"),
                    std::numeric_limits<float>::infinity(), out_.Ints(name + "/adam_count")};
    return trained;
  }

  Backup ReadBackup(const std::string& name) {
    return {Below(stored, name + "/next_rows"), PerRow(name + "/returns"),
            PerRow(name + "/discounts"), *in_.Floats(name + "/polyak")};
  }

  Observations observations;
  int64_t stored;
  int steps, rows;

 private:
  Inputs& in_;
  Results& out_;
};

void ReadAndRunSac(Inputs& in, Results& out) {
  Reader read(in, out);
  SacProblem p = {read.steps, read.rows, read.observations};
  p.actor = read.Networks("actor", p.observations.features, false);
  const int actions = p.actor.parameters.outputs() / 2;
  p.critics = read.Networks("critics", p.observations.features + actions, true);
  ECPPO_NEED(p.steps % 2 == 0 && p.actor.parameters.outputs() == 2 * actions);
  ECPPO_NEED(p.actor.parameters.members == 1 && p.critics.parameters.outputs() == 1);
  p.drawn_rows = read.Below(read.stored, "rows");
  p.next_rows = read.Below(read.stored, "next_rows");
  p.actions = in.Floats("actions", {p.steps, p.rows, actions});
  p.returns = read.PerRow("returns"), p.discounts = read.PerRow("discounts");
  p.weights = read.PerRow("weights");
  p.next_noise = in.Floats("next_noise", {p.steps, p.rows, actions});
  p.actor_noise = in.Floats("actor_noise", {p.steps / 2, p.rows, actions});
  p.polyak = *in.Floats("polyak"), p.pessimism = *in.Floats("pessimism");
  p.target_entropy = *in.Floats("target_entropy");
  p.target_pessimism = *in.Floats("target_pessimism");
  p.weight_decay = *in.Floats("weight_decay"), p.entropy_backup = *in.Floats("entropy_backup");
  p.temperature_rate = *in.Floats("temperature_rate");
  p.log_temperature = out.Floats("log_temperature");
  RunSac(p, out.Floats("losses", {p.critics.parameters.members}), out.Floats("entropy"));
}

void ReadAndRunDqn(Inputs& in, Results& out) {
  Reader read(in, out);
  DqnProblem p = {read.steps, read.rows, read.observations};
  p.members = read.Networks("members", p.observations.features, true);
  p.priors = in.Network("priors", read.Layout("priors"));
  const int members = p.members.parameters.members, actions = p.members.parameters.outputs();
  ECPPO_NEED(p.priors.members == members && p.priors.outputs() == actions);
  ECPPO_NEED(p.priors.layers.size() > 1 && p.priors.layers[0].inputs == p.observations.features);
  if (in.Has("masks")) p.masks = in.Get<ffi::PRED>("masks", {read.stored, actions}).typed_data();
  p.drawn_rows = read.Below(read.stored, "rows"), p.actions = read.Below(actions, "actions");
  p.weights = read.PerRow("weights");
  p.double_members = *in.Ints("double_members");
  ECPPO_NEED(0 < p.double_members && p.double_members <= members);
  p.double_backup = read.ReadBackup("double"), p.plain_backup = read.ReadBackup("plain");
  p.unit_ratio = *in.Floats("unit_ratio"), p.margin = *in.Floats("margin");
  RunDqn(p, out.Floats("losses", {members}));
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(SacSteps, WithNames<ReadAndRunSac>, BindNamed());
XLA_FFI_DEFINE_HANDLER_SYMBOL(DqnSteps, WithNames<ReadAndRunDqn>, BindNamed());

}  // namespace ecppo::replay
