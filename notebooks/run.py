"""Execute the notebooks with this interpreter, and rewrite their outputs."""

import argparse
import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode
from PIL import Image

# Appended to each notebook's cell that is tagged "parameters".
QUICK_SIZES = "ROUNDS, RUNS, DRAWS, HEIGHTS = 50, 3, 400, [2]"
# At those sizes, XLA would spend longer optimising a sampler than running it.
QUICK_ENVIRONMENT = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def execute(path: Path, *, quick: bool) -> NotebookNode:
    """The notebook with new outputs, from a fresh kernel in its own folder."""
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if quick and "parameters" in cell.metadata.get("tags", ()):
            cell.source += f"\n{QUICK_SIZES}"
    # With no folders to search, "python3" is this interpreter and not one the user registered.
    specs = KernelSpecManager(kernel_dirs=[])
    kernel = AsyncKernelManager(kernel_spec_manager=specs, transport_encryption="auto")
    client = NotebookClient(notebook, km=kernel, record_timing=False, coalesce_streams=True)
    environment = os.environ | (QUICK_ENVIRONMENT if quick else {})
    environment.pop("MPLBACKEND", None)  # figures are kept only by the kernel's own backend
    return client.execute(cwd=path.parent, env=environment, cleanup_kc=True)


def tidy(notebook: NotebookNode) -> None:
    """Shrink the figures, and move warnings to the terminal, since they hold local paths."""
    for cell in notebook.cells:
        for output in list(cell.get("outputs", ())):
            if output.get("name") == "stderr":
                print(output.text, end="", file=sys.stderr)
                cell.outputs.remove(output)
            elif "image/png" in output.get("data", ()):
                output.data["image/png"] = with_palette(output.data["image/png"])


def with_palette(png: str) -> str:
    """A base64 PNG in 256 colours, which is about a third of the size."""
    image, smaller = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(smaller, "png")
    return base64.b64encode(smaller.getvalue()).decode()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="the default is all of them")
    parser.add_argument("--quick", action="store_true", help="run at reduced size; rewrite nothing")
    options = parser.parse_args()
    for path in options.notebooks:
        if not path.is_file():
            parser.error(f"there is no file {path}")

    failures = 0
    for path in options.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        try:
            notebook = execute(path.resolve(), quick=options.quick)
        except CellExecutionError as error:
            print(f"{path.name} failed\n{error}", file=sys.stderr)
            failures += 1
            continue
        if not options.quick:
            tidy(notebook)
            nbformat.write(notebook, path)
        print(f"{path.name} ran", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
