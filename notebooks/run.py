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
from nbformat.v4 import new_code_cell, new_notebook
from PIL import Image

FOLDER = Path(__file__).resolve().parent
# Appended to each notebook's cell that is tagged "parameters".
QUICK_SIZES = "ROUNDS, RUNS, DRAWS, HEIGHTS, WEEKS = 50, 3, 400, [2], [3, 4]"


def execute(notebook: NotebookNode, **variables: str) -> None:
    """Run a notebook in a fresh kernel, with further environment variables."""
    # With no folders to search, "python3" is this interpreter and not one the user registered.
    specs = KernelSpecManager(kernel_dirs=[])
    kernel = AsyncKernelManager(kernel_spec_manager=specs, transport_encryption="auto")
    client = NotebookClient(notebook, km=kernel, record_timing=False, coalesce_streams=True)
    environment = os.environ | variables
    environment.pop("MPLBACKEND", None)  # figures are kept only by the kernel's own backend
    client.execute(cwd=FOLDER, env=environment, cleanup_kc=True)


def reduced(paths: list[Path]) -> NotebookNode:
    """The notebooks at reduced size, joined so that the imports are paid for only once."""
    cells = []
    for path in paths:
        cells.append(new_code_cell("%reset -f"))  # none may rely on another's names
        for cell in nbformat.read(path, as_version=4).cells:
            if cell.cell_type == "code":
                sizes = QUICK_SIZES if "parameters" in cell.metadata.get("tags", ()) else ""
                cells.append(new_code_cell(f"# {path.name}\n{cell.source}\n{sizes}"))
    return new_notebook(cells=cells)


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

    paths = options.notebooks or sorted(FOLDER.glob("*.ipynb"))
    if "PGM_BANDITS_DATA" not in os.environ:
        paths = [x for x in paths if not nbformat.read(x, as_version=4).metadata.get("needs_data")]
        print("Passing over those that need the outside data in PGM_BANDITS_DATA")
    try:
        if options.quick:
            # At these sizes, XLA's optimiser has little to gain.
            execute(reduced(paths), JAX_DISABLE_MOST_OPTIMIZATIONS="1")
            print(f"{len(paths)} ran at reduced size")
        else:
            for path in paths:
                print(path.name, flush=True)
                notebook = nbformat.read(path, as_version=4)
                execute(notebook)
                tidy(notebook)
                nbformat.write(notebook, path)
    except CellExecutionError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
