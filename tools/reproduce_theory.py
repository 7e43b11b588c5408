"""Draw the three figures of the paper's theory section."""

import sys
from pathlib import Path

import tyro

from ebo_theory import figures

FIGURES = {
    "theory-density.png": figures.density_figure,
    "theory-wasserstein.png": figures.wasserstein_figure,
    "theory-model-classes.png": figures.model_class_figure,
}


def main(out: Path = Path("runs/theory"), overwrite: bool = False) -> int:
    """Draw the three figures of the paper's theory section.

    Args:
        out: The folder for the PNG files.
        overwrite: Replace figures that are already there.
    """
    try:
        for path in (out / name for name in FIGURES):
            if path.exists() and not overwrite:
                print(f"error: {path} exists; change --out, or pass --overwrite", file=sys.stderr)
                return 2
        out.mkdir(parents=True, exist_ok=True)
        for name, draw in FIGURES.items():
            draw().savefig(out / name, dpi=120)
            print(out / name)
    except OSError as error:
        print(f"error: {out}: {error.strerror}; give --out a writable folder", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(tyro.cli(main, config=(tyro.conf.FlagCreatePairsOff,)))
