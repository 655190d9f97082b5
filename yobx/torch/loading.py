"""Loads a .pt2 file."""

from __future__ import annotations

from pathlib import Path
from typing import IO

from torch.export import ExportedProgram
from torch.export.pt2_archive import PT2ArchiveReader
from torch.export.pt2_archive._package import load_pt2

from yobx._errors import ConversionError
from yobx._text import brief, printable
from yobx.torch.vetting import vet


def load(path: Path, trust_code: bool) -> ExportedProgram:
    """Not by `torch.export.load`, which tries an older format, that is all pickles, when this one fails."""
    try:
        with path.open("rb") as file:
            archive = _open_archive(file, path)
            if not trust_code:
                vet(archive, path)
            file.seek(0)
            programs = list(load_pt2(file).exported_programs.values())
    except ConversionError:
        raise
    except Exception as error:
        raise ConversionError(f"PyTorch cannot load {printable(path)}: {brief(error.__cause__ or error)}") from error
    if len(programs) != 1:
        raise ConversionError(f"{printable(path)} holds {len(programs)} exported programs, and a conversion takes one")
    programs[0]._guards_code = []  # Python source, which PyTorch runs when it makes a module of the program.
    return programs[0]


def _open_archive(file: IO[bytes], path: Path) -> PT2ArchiveReader:
    try:
        return PT2ArchiveReader(file)
    except (AssertionError, RuntimeError, ValueError, OSError) as error:
        raise ConversionError(
            f"{printable(path)} is not a whole .pt2 archive, as torch.export.save writes it. For a file of torch.save"
            " or TorchScript, build the module in Python, and pass that to yobx.to_onnx."
        ) from error
