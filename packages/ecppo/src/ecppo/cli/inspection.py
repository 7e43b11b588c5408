"""`ecppo plot` and `ecppo info`."""

from dataclasses import dataclass
from pathlib import Path

import jax
import tyro

from ecppo.errors import UsageError
from ecppo.kernels.backend import choose, default_platform
from ecppo.report.run_figures import plot_runs
from ecppo.store.records import RUN_FILE, versions
from ecppo.training.layout import plan_layout, usable_cores


@dataclass(frozen=True)
class _Plot:
    """Compare runs: return, uncertainty and effective clip range."""

    folders: tyro.conf.Positional[list[Path]]
    """Run folders, or a sweep's folder."""
    out: Path = Path("curves.png")
    """The image to write: .png, .pdf or .svg."""


def plot(argv: list[str]) -> int:
    options = tyro.cli(_Plot, args=argv, prog="ecppo plot")
    if not options.folders:
        raise UsageError("name at least one run folder.")
    runs = []
    for folder in options.folders:
        runs += sorted(path.parent for path in folder.glob(f"*/{RUN_FILE}")) or [folder]
    plot_runs(runs, options.out)
    print(f"Wrote {options.out}")
    return 0


def info(argv: list[str]) -> int:
    tyro.cli(lambda: None, args=argv, prog="ecppo info", description="Show what training will use.")
    print("versions:", ", ".join(f"{name} {version}" for name, version in versions().items()))
    devices = ", ".join(f"{device} ({device.device_kind})" for device in jax.local_devices())
    print(f"platform: {default_platform()}; devices: {devices}; cores: {usable_cores()}")
    print("layout:", plan_layout(max(usable_cores(), jax.local_device_count())).reason)
    for op in ("objective", "network"):
        choice = choose(op, "auto")
        print(f"{op}: {'native' if choice.native else 'reference'}, since {choice.reason}")
    if choose("network", "auto").native:
        from ecppo_kernels import _network_cpu  # type: ignore[attr-defined]

        print("instructions:", _network_cpu.instructions())
    return 0
