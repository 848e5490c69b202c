"""Draw the pictures in docs/figures again: python docs/tools/draw.py [NAME.png ...]

Each comes from the code on its own page, or from the example that its page names. Together they take about half an
hour on one core, and odenet.png over an hour more. Its example also downloads MNIST.
"""

import argparse
import contextlib
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pages
from pages import ROOT

FIGURES = ROOT / "docs" / "figures"
DOTS_PER_INCH = 90

GALLERY = sorted(script.stem for script in ROOT.glob("examples/gallery/*.py"))
FROM_PAGES = {
    "README.md": ["co2.png", "law.png"],
    "docs/tutorial.md": ["creek_components.png", "creek_forecast.png", "creek_filled.png"],
    "docs/after-the-fit.md": ["fit.png"],
    "docs/model-structural.md": ["co2_components.png"],
    **{f"docs/gallery/{name}.md": [f"gallery_{name}.png"] for name in GALLERY},
}
FROM_EXAMPLES = {
    "attractor.py": ["attractor.png"],
    "sde.py": ["sde.png"],
    "events.py": ["events.png"],
    "prior.py": ["prior.png"],
    "spirals.py --observed 30 --seeds 0 --models recipe": ["latent_ode.png"],
    "spirals.py --observed 30 --seeds 0 --models defaults": ["spirals.png"],
    "benchmarks/tolerance.py": ["tolerance.png"],
    "benchmarks/adjoint_memory.py": ["adjoint_memory.png"],
    "flows.py": ["planar.png", "moons.png"],
    "mnist.py digits --download --models odenet --out out": ["odenet.png"],
}


def from_page(page, pictures):
    """Keep what each block drew under the name of the picture that follows it. A command draws to its `--plot`."""
    names = {}
    blocks = pages.blocks(ROOT / page)
    languages = {block.language for block in blocks if set(block.pictures) & set(pictures)}
    for block in blocks:
        if block.language not in languages:
            continue  # The README's commands are for a file of the reader's own.
        plt.close("all")
        pages.run(block, names)
        for picture in set(block.pictures) & set(pictures):
            if block.language == "python":
                plt.figure(plt.get_fignums()[-1]).savefig(FIGURES / picture, dpi=DOTS_PER_INCH)
            else:
                words = shlex.split(block.code)
                shutil.copy(words[words.index("--plot") + 1], FIGURES / picture)


def from_example(command, pictures):
    script, *flags = command.split()
    subprocess.run([sys.executable, ROOT / "examples" / script, *flags], check=True)
    for picture in pictures:
        shutil.copy(Path("out") / picture, FIGURES / picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pictures", nargs="*", help="by default all")
    asked = set(parser.parse_args().pictures)
    known = {picture for pictures in (FROM_PAGES | FROM_EXAMPLES).values() for picture in pictures}
    if asked - known:
        parser.error(f"choose among {', '.join(sorted(known))}")
    plt.switch_backend("agg")
    warnings.simplefilter("ignore")
    for draw, sources in ((from_page, FROM_PAGES), (from_example, FROM_EXAMPLES)):
        for source, pictures in sources.items():
            if wanted := [picture for picture in pictures if picture in (asked or known)]:
                print(f"drawing {', '.join(wanted)}", flush=True)
                with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                    draw(source, wanted)
