"""The optimiser is Adam or a user's from optax, after a clip of the gradient's norm."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.errors import UsageError
from ecppo.kernels.adam import AdamState, adam_init, adam_step, native_adam_step
from ecppo.plugins import blame


class OptimizerState(NamedTuple):
    """One of the two is None."""

    adam: AdamState | None
    own: Any

    def _stored_as(self) -> dict[str, Any]:
        return {"adam": self.adam, "optimizer": self.own}


@dataclass(frozen=True)
class Optimizer:
    learning_rate: ArrayLike
    adam_eps: ArrayLike
    max_grad_norm: ArrayLike
    own: Any = None
    """This is the user's optimiser or their function of the learning rate, or None for Adam."""

    def init(self, params: Any) -> OptimizerState:
        if self.own is None:
            return OptimizerState(adam_init(params), None)
        return OptimizerState(None, self._own().init(params))

    def step(
        self, params: Any, gradients: Any, state: OptimizerState, *, native: bool
    ) -> tuple[Any, OptimizerState]:
        if state.adam is not None:
            hyperparameters = self.learning_rate, self.adam_eps, self.max_grad_norm
            step = native_adam_step if native else adam_step
            params, adam = step(params, gradients, state.adam, *hyperparameters)
            return params, OptimizerState(adam, None)
        import optax

        clip = optax.clip_by_global_norm(self.max_grad_norm)
        gradients, _ = clip.update(gradients, clip.init(params))
        changes, own = self._own().update(gradients, state.own, params)
        return optax.apply_updates(params, changes), OptimizerState(None, own)

    def _own(self) -> Any:
        import optax  # Here, since it is slow to import and the kernel does without.

        optimizer = self.own
        if callable(optimizer):
            with blame("optimizer(learning_rate)"):
                optimizer = optimizer(jnp.float32(self.learning_rate))
        if not isinstance(optimizer, optax.GradientTransformation):
            raise UsageError(f"optimizer must be or make an optax optimiser, not {optimizer!r}.")
        return optimizer
