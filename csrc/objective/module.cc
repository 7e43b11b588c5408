#include <pybind11/pybind11.h>

#include "capsule.h"
#include "objective/handler.h"

PYBIND11_MODULE(ECPPO_MODULE_NAME, module) {
  module.def("handlers", [] {
    pybind11::dict handlers;
    handlers[ecppo::objective::kTargetName] = ecppo::Capsule<ecppo::objective::ClippedObjective>();
    return handlers;
  });
}
