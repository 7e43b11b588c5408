// The XLA FFI handlers: they check every size, and hand raw buffers to the arithmetic.
// ecppo/kernels/update.py gives the names. Those of a task start with its number.
#include "update/handler.h"

#include <algorithm>
#include <numeric>

#include "network/named.h"
#include "torso/reading.h"
#include "update/update.h"

namespace ecppo::update {
namespace {

const int32_t* Below(int64_t limit, const ffi::Buffer<ffi::S32>& numbers) {
  const int32_t* first = numbers.typed_data();
  ECPPO_NEED(numbers.element_count() > 0);
  ECPPO_NEED(std::all_of(first, first + numbers.element_count(),
                         [&](int32_t number) { return number >= 0 && number < limit; }));
  return first;
}

// Reads one task.
struct TaskReader {
  Task Read() {
    const auto numbers = inputs.Get<ffi::S32>(prefix + "layout", {kAnySize});
    const MlpLayout layout(numbers.typed_data(), numbers.element_count());
    Task task = {};
    task.parameters = ReadParameters("parameters", layout);
    task.mean = ReadParameters("mean", layout);
    task.variance = ReadParameters("variance", layout);
    const Mlp& network = task.parameters.network;
    for (const Parameters& moment : {task.mean, task.variance}) {
      ECPPO_NEED(SameShapes(moment.network, network));
      ECPPO_NEED(!moment.log_std == !task.parameters.log_std);
    }
    if (inputs.Has(prefix + "log_probs")) {
      task.loss = ReadPolicyLoss(task.parameters);
    } else {
      task.loss = ReadValueLoss(task.parameters);
    }
    if (inputs.Has(prefix + "sample_weights")) {
      task.sample_weights = inputs.Floats(prefix + "sample_weights", {samples});
    }
    if (results.Has(prefix + "curvature_mass")) {
      task.curvature = ReadCurvature(layout);
      ECPPO_NEED(network.members == 1 && network.outputs() == 1);
      ECPPO_NEED(SameShapes(task.curvature.sums, network));
    }
    return task;
  }

  float Rate(const char* name) { return *inputs.Floats(prefix + name); }

  In Columns(const char* name) {
    const auto table = inputs.Get<ffi::F32>(prefix + name, {samples, kAnySize});
    ECPPO_NEED(table.element_count() > 0);
    return {table.typed_data(), table.dimensions()[1]};
  }

  Parameters ReadParameters(const char* name, MlpLayout layout) {
    const Mlp network = results.Network(prefix + name, layout);
    const std::string log_std = prefix + name + "/log_std";
    return {network, results.Has(log_std) ? results.Floats(log_std, {network.outputs()}) : nullptr};
  }

  PolicyLoss ReadPolicyLoss(const Parameters& parameters) {
    const int outputs = parameters.network.outputs();
    ECPPO_NEED(parameters.network.members == 1);
    PolicyLoss loss = {};
    if (parameters.log_std) {
      loss.actions = inputs.Floats(prefix + "actions", {samples, outputs});
    } else {
      const auto sizes = inputs.Get<ffi::S32>(prefix + "groups", {kAnySize});
      auto& groups = loss.groups;
      groups.assign(sizes.typed_data(), sizes.typed_data() + sizes.element_count());
      ECPPO_NEED(std::all_of(groups.begin(), groups.end(), [](int32_t size) { return size > 0; }));
      ECPPO_NEED(std::accumulate(groups.begin(), groups.end(), int64_t{0}) == outputs);
      loss.choices = inputs.Ints(prefix + "actions", {samples, sizes.dimensions()[0]});
    }
    if (inputs.Has(prefix + "masks")) {
      loss.allowed = inputs.Get<ffi::PRED>(prefix + "masks", {samples, outputs}).typed_data();
    }
    loss.log_probs = inputs.Floats(prefix + "log_probs", {samples});
    loss.advantages = Columns("advantages");
    loss.draws = inputs.Has(prefix + "draws") ? Columns("draws") : loss.advantages;
    loss.clip = Rate("clip");
    loss.entropy_weight = Rate("entropy_weight");
    loss.phi_low = Rate("phi_low");
    loss.phi_high = Rate("phi_high");
    loss.phi_slope = Rate("phi_slope");
    loss.phi_midpoint = Rate("phi_midpoint");
    return loss;
  }

  ValueLoss ReadValueLoss(const Parameters& parameters) {
    const int members = parameters.network.members;
    ValueLoss loss = {};
    if (inputs.Has(prefix + "actions")) {
      const auto actions = inputs.Get<ffi::S32>(prefix + "actions", {samples});
      loss.actions = Below(parameters.network.outputs(), actions);
    }
    ECPPO_NEED((loss.actions || parameters.network.outputs() == 1) && !parameters.log_std);
    loss.old_values = inputs.Floats(prefix + "old_values", {samples, members});
    loss.advantages = inputs.Floats(prefix + "advantages", {samples, members});
    loss.clip = Rate("clip");
    loss.weight = Rate("weight");
    return loss;
  }

  Curvature ReadCurvature(MlpLayout layout) {
    Curvature curvature = {};
    curvature.sums = results.Network(prefix + "curvature", layout);
    curvature.mass = results.Floats(prefix + "curvature_mass");
    curvature.steps = results.Ints(prefix + "curvature_steps");
    curvature.alpha = Rate("alpha");
    curvature.sigma = Rate("sigma");
    curvature.sigma_floor = Rate("sigma_floor");
    curvature.fixed_sigma = *inputs.Ints(prefix + "fixed_sigma");
    return curvature;
  }

  Inputs& inputs;
  Results& results;
  std::string prefix;
  int64_t samples;
};

std::string PrefixOf(size_t task) { return std::to_string(task) + "/"; }

Adam ReadAdam(Inputs& inputs, Results& results) {
  Adam adam = {};
  adam.learning_rate = *inputs.Floats("learning_rate");
  adam.eps = *inputs.Floats("adam_eps");
  adam.max_norm = *inputs.Floats("max_grad_norm");
  adam.count = results.Ints("adam_count");
  return adam;
}

RowStore ReadStore(Inputs& inputs, int64_t samples, int features) {
  const auto index = inputs.Get<ffi::S32>("store_index", {kAnySize});
  const auto entries = inputs.Get<ffi::S32>("store_entries", {kAnySize});
  ECPPO_NEED(IsStore(index, entries, features) && samples <= Capacity(index));
  return ViewStore(index, entries, features);
}

SharedTorso ReadTorso(Inputs& inputs, Results& results, int64_t samples, int features,
                      int64_t steps) {
  SharedTorso shared = {};
  shared.problem = torso::ReadProblem(inputs, torso::ReadLayers(results, "torso/parameters"));
  shared.mean = torso::ReadLayers(results, "torso/mean");
  shared.variance = torso::ReadLayers(results, "torso/variance");
  ECPPO_NEED(SameShapes(shared.mean, shared.problem.layers));
  ECPPO_NEED(SameShapes(shared.variance, shared.problem.layers));
  ECPPO_NEED(shared.problem.rows == samples && shared.problem.features() == features);
  if (shared.problem.has_memory()) {
    const auto sequences = inputs.Get<ffi::S32>("sequences", {steps, kAnySize});
    shared.sequences = Below(shared.problem.episodes.copies, sequences);
    shared.sequence_count = sequences.dimensions()[1];
  }
  return shared;
}

Problem ReadProblem(Inputs& inputs, Results& results) {
  const int64_t samples = *inputs.Ints("samples");
  std::vector<Task> tasks;
  while (inputs.Has(PrefixOf(tasks.size()) + "layout")) {
    tasks.push_back(TaskReader{inputs, results, PrefixOf(tasks.size()), samples}.Read());
  }
  ECPPO_NEED(!tasks.empty());
  const int features = tasks[0].parameters.network.layers.front().inputs;
  for (const Task& task : tasks) {
    ECPPO_NEED(task.parameters.network.layers.front().inputs == features);
  }
  const auto orders = inputs.Get<ffi::S32>("orders", {kAnySize, kAnySize});
  const int32_t steps = orders.dimensions()[0], size = orders.dimensions()[1];
  using Observations = decltype(Problem::observations);
  return {inputs.Has("store_index")
              ? Observations(ReadStore(inputs, samples, features))
              : Observations(ReadTorso(inputs, results, samples, features, steps)),
          Below(samples, orders),
          steps,
          size,
          tasks,
          ReadAdam(inputs, results),
          *inputs.Floats("kl_limit")};
}

void WriteOutcome(const Problem& problem, const Outcome& outcome, Results& results) {
  *results.Floats("optimizer_steps") = outcome.steps_taken;
  for (size_t task = 0; task < problem.tasks.size(); ++task) {
    const auto write = [&](const char* name, float mean) {
      *results.Floats(PrefixOf(task) + name) = mean;
    };
    const Metrics& means = outcome.of_tasks[task];
    if (std::holds_alternative<ValueLoss>(problem.tasks[task].loss)) {
      write("value_loss", means.loss);
      continue;
    }
    write("policy_loss", means.loss);
    write("uncertainty", means.uncertainty);
    write("clip_scale", means.clip_scale);
    write("clip_fraction", means.clip_fraction);
    write("approx_kl", means.approx_kl);
    write("entropy", means.entropy);
  }
}

void RunUpdate(Inputs& inputs, Results& results) {
  const Problem problem = ReadProblem(inputs, results);
  WriteOutcome(problem, Run(problem), results);
}

void RunAdam(Inputs& in, Results& out) {
  std::vector<AdamArray> arrays;
  for (std::string at; in.Has((at = PrefixOf(arrays.size())) + "gradient");) {
    const auto gradient = in.OfAnyShape<ffi::F32>(at + "gradient");
    const auto alike = [&](const char* name) {
      const auto array = out.OfAnyShape<ffi::F32>(at + name);
      Require(array.element_count() == gradient.element_count(), at + name + " of another shape");
      return array.typed_data();
    };
    arrays.push_back({gradient.typed_data(), alike("parameters"), alike("mean"), alike("variance"),
                      static_cast<int64_t>(gradient.element_count())});
  }
  TakeAdamStep(ReadAdam(in, out), arrays);
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(Update, WithNames<RunUpdate>, BindNamed());
XLA_FFI_DEFINE_HANDLER_SYMBOL(AdamAlone, WithNames<RunAdam>, BindNamed());

}  // namespace ecppo::update
