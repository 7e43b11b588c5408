"""Compile each agent's whole training program for an H100, on a machine without a GPU.

It shows that XLA accepts the program, how much memory it plans, and that no update waits for the
host. Nothing runs. It needs jax 0.11.2 or later with its CUDA plugin, the CUDA kernel, and a CUDA
toolkit for ptxas.
"""

import os
import sys
import time
from unittest import mock

import tyro

# NVIDIA's published figures for the H100 SXM, as XLA's GpuTargetConfigProto.
H100 = """
gpu_device_info {
  threads_per_block_limit: 1024
  threads_per_warp: 32
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  threads_per_core_limit: 2048
  core_count: 132
  fpus_per_core: 128
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  memory_bandwidth: 3350000000000
  l2_cache_size: 52428800
  clock_rate_ghz: 1.98
  device_memory_size: 85000000000
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 minor: 0 }
}
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
"""


def host_waits(hlo: str) -> list[str]:
    """List the instructions at which the host must wait for the card, to learn what comes next."""
    return [
        line.strip()
        for line in hlo.splitlines()
        if " conditional(" in line
        or (" while(" in line and "known_trip_count" not in line)
        or 'custom_call_target="xla_ffi_python' in line
    ]


def main(env: str | None = None, agents: tuple[str, ...] = (), seeds: int = 20) -> None:
    """Print what each program needs, and exit with 1 if one lacks the kernel or waits for the host.

    Args:
        env: A JAX environment; by default CartPole, or Pendulum for sac.
        agents: By default all.
        seeds: How many are vmapped on the card.
    """
    # Autotuning would run kernels.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_autotune_level=0"
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    from jax.experimental import topologies

    from ecppo import Ppo
    from ecppo.agents.configuration import config_for, make_config
    from ecppo.agents.registry import AGENTS
    from ecppo.config.parts import Parts
    from ecppo.kernels import backend
    from ecppo.training.compilation import Program, environment_for
    from ecppo.training.layout import Group

    jax.devices()  # Loads the plugins.
    try:
        topology = topologies.get_topology_desc("t", "cuda", target_config=H100, topology="1x1x1")
    except (NotImplementedError, RuntimeError) as error:
        sys.exit(f"error: {error}\nInstall jax 0.11.2 or later with `pip install 'jax[cuda13]'`.")
    group = Group(topology.devices[0], range(seeds))
    # Choose ops as on a GPU, but for the kernel's check on first use, which would have to run it.
    with mock.patch.multiple(backend, default_platform=lambda: "cuda", _CHECKED_ON_FIRST_USE=()):
        for agent in agents or AGENTS:
            started = time.perf_counter()
            settings: dict[str, object] = {
                "env": env or ("Pendulum-v1" if agent == "sac" else "CartPole-v1")
            }
            settings |= {"agent": agent, "seeds": seeds, "backend": "native"}
            task = environment_for(make_config(settings), Parts())
            compiled = Program(config_for(settings, task), Parts(), task).executables(group).advance
            assert isinstance(compiled, jax.stages.Compiled)
            hlo = compiled.as_text() or ""
            if issubclass(AGENTS[agent].kind, Ppo) and "ecppo_clipped_objective" not in hlo:
                sys.exit(f"error: the program of {agent} does not call the CUDA kernel.")
            if len(waits := host_waits(hlo)) != 1:  # The one is the loop over a chunk's updates.
                places = "\n".join(line[line.find("metadata=") :][:300] for line in waits)
                sys.exit(f"error: {agent} waits for the host in {len(waits)} places:\n{places}")
            memory = compiled.memory_analysis()
            assert memory is not None
            gigabytes = (memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 1e9
            seconds = time.perf_counter() - started
            print(f"{agent}: compiled in {seconds:.0f} s, and plans {gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
