// The XLA FFI handlers: they check every size, and hand raw buffers to the arithmetic.
// ecppo/kernels/update.py gives the names. Those of a task start with its number.
#include "update/handler.h"

#include <algorithm>
#include <numeric>

#include "update/named.h"
#include "update/update.h"

#define REQUIRE(condition) Inputs::Require(condition, #condition)

namespace ecppo::update {
namespace {

using Inputs = Named<ffi::RemainingArgs>;
using Results = Named<ffi::RemainingRets>;
constexpr int64_t kAny = Inputs::kAnySize;

// Reads one task.
struct TaskReader {
  Task Read() {
    const int32_t activation = *inputs.Ints(prefix + "activation");
    Task task = {};
    task.parameters = ReadParameters("parameters", activation);
    task.mean = ReadParameters("mean", activation);
    task.variance = ReadParameters("variance", activation);
    const Mlp& network = task.parameters.network;
    for (const Parameters& moment : {task.mean, task.variance}) {
      REQUIRE(SameShapes(moment.network, network));
      REQUIRE(!moment.log_std == !task.parameters.log_std);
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
      task.curvature = ReadCurvature(activation);
      REQUIRE(network.members == 1 && network.outputs() == 1);
      REQUIRE(SameShapes(task.curvature.sums, network));
    }
    return task;
  }

  float Rate(const char* name) { return *inputs.Floats(prefix + name); }

  In Columns(const char* name) {
    const auto table = inputs.Get<ffi::F32>(prefix + name, {samples, kAny});
    REQUIRE(table.element_count() > 0);
    return {table.typed_data(), table.dimensions()[1]};
  }

  Parameters ReadParameters(const char* name, int32_t activation) {
    const Mlp network = results.Network(prefix + name, activation);
    const std::string log_std = prefix + name + "/log_std";
    return {network, results.Has(log_std) ? results.Floats(log_std, {network.outputs()}) : nullptr};
  }

  PolicyLoss ReadPolicyLoss(const Parameters& parameters) {
    const int outputs = parameters.network.outputs();
    REQUIRE(parameters.network.members == 1);
    PolicyLoss loss = {};
    if (parameters.log_std) {
      loss.actions = inputs.Floats(prefix + "actions", {samples, outputs});
    } else {
      const auto sizes = inputs.Get<ffi::S32>(prefix + "groups", {kAny});
      auto& groups = loss.groups;
      groups.assign(sizes.typed_data(), sizes.typed_data() + sizes.element_count());
      REQUIRE(std::all_of(groups.begin(), groups.end(), [](int32_t size) { return size > 0; }));
      REQUIRE(std::accumulate(groups.begin(), groups.end(), int64_t{0}) == outputs);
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
    REQUIRE(parameters.network.outputs() == 1 && !parameters.log_std);
    ValueLoss loss = {};
    loss.old_values = inputs.Floats(prefix + "old_values", {samples, members});
    loss.advantages = inputs.Floats(prefix + "advantages", {samples, members});
    loss.clip = Rate("clip");
    loss.weight = Rate("weight");
    return loss;
  }

  Curvature ReadCurvature(int32_t activation) {
    Curvature curvature = {};
    curvature.sums = results.Network(prefix + "curvature", activation);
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

Problem ReadProblem(const Index& index, const Entries& entries, Inputs& inputs, Results& results) {
  const int64_t samples = *inputs.Ints("samples");
  std::vector<Task> tasks;
  while (inputs.Has(PrefixOf(tasks.size()) + "activation")) {
    tasks.push_back(TaskReader{inputs, results, PrefixOf(tasks.size()), samples}.Read());
    REQUIRE(IsStore(index, entries, tasks.back().parameters.network.layers.front().inputs));
  }
  const auto orders = inputs.Get<ffi::S32>("orders", {kAny, kAny});
  REQUIRE(!tasks.empty() && samples <= Capacity(index) && orders.element_count() > 0);
  REQUIRE(std::all_of(orders.typed_data(), orders.typed_data() + orders.element_count(),
                      [&](int32_t row) { return row >= 0 && row < samples; }));
  return {ViewStore(index, entries, tasks[0].parameters.network.layers.front().inputs),
          orders.typed_data(),
          static_cast<int32_t>(orders.dimensions()[0]),
          static_cast<int32_t>(orders.dimensions()[1]),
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

// Results that change in place alias the arguments after the named ones, for their first values.
template <class Body>
ffi::Error WithNames(ffi::RemainingArgs arguments, ffi::RemainingRets returned,
                     std::string_view input_names, std::string_view result_names, Body body) try {
  Inputs inputs(input_names, arguments);
  Results results(result_names, returned);
  body(inputs, results);
  inputs.RequireAllUsed();
  results.RequireAllUsed();
  return ffi::Error::Success();
} catch (const std::invalid_argument& fault) {
  return ffi::Error::InvalidArgument(std::string("ecppo update kernel needs ") + fault.what());
}

ffi::Error RunUpdate(Index index, Entries entries, ffi::RemainingArgs arguments,
                     ffi::RemainingRets returned, std::string_view input_names,
                     std::string_view result_names) {
  return WithNames(arguments, returned, input_names, result_names, [&](auto& in, auto& out) {
    const Problem problem = ReadProblem(index, entries, in, out);
    WriteOutcome(problem, Run(problem), out);
  });
}

ffi::Error RunAdam(ffi::RemainingArgs arguments, ffi::RemainingRets returned,
                   std::string_view input_names, std::string_view result_names) {
  return WithNames(arguments, returned, input_names, result_names, [](Inputs& in, Results& out) {
    std::vector<AdamArray> arrays;
    for (std::string at; in.Has((at = PrefixOf(arrays.size())) + "gradient");) {
      const auto gradient = in.Get<ffi::F32>(at + "gradient", {kAny});
      const int64_t size = gradient.element_count();
      arrays.push_back({gradient.typed_data(), out.Floats(at + "parameters", {size}),
                        out.Floats(at + "mean", {size}), out.Floats(at + "variance", {size}),
                        size});
    }
    TakeAdamStep(ReadAdam(in, out), arrays);
  });
}

template <class Binding>
auto BindNamed(Binding binding) {
  return std::move(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("inputs")
      .template Attr<std::string_view>("results");
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(Update, RunUpdate,
                              BindNamed(ffi::Ffi::Bind().Arg<Index>().Arg<Entries>()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(AdamAlone, RunAdam, BindNamed(ffi::Ffi::Bind()));

}  // namespace ecppo::update
