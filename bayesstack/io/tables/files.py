"""Opening a cohort's file, whose extension tells its compression and its format.

``read_sheet`` is the first step of ``read_cohort``. It hands the bytes to that format's reader.
"""

import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import clevercsv
from pyarrow import ArrowException, CompressedInputStream
from pyreadstat import PyreadstatError, ReadstatError
from python_calamine import CalamineError

from bayesstack.errors import InputError, listing
from bayesstack.io.tables.delimited import read_delimited
from bayesstack.io.tables.sheet import Sheet
from bayesstack.io.tables.typed import PACKAGES, read_package, read_parquet
from bayesstack.io.tables.workbook import read_workbook
from bayesstack.limits import check_bytes

_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
# These formats are refused by name, since they would otherwise be read as delimited text.
_NOT_READ = ".rds", ".rdata", ".rda", ".tar", ".tgz", ".7z", ".zst", ".json", ".pdf", ".numbers"
# Any of these errors in reading is reported as a damaged file.
_DAMAGE = (
    ValueError, LookupError, OSError, EOFError, SyntaxError, RuntimeError, zlib.error,
    lzma.LZMAError, zipfile.BadZipFile, ArrowException, CalamineError, clevercsv.Error,
    PyreadstatError, ReadstatError,
)  # fmt: skip


def _unpacked(path: Path, suffix: str) -> Iterator[bytes]:
    """Yield the content of a gzip, bzip2 or xz file, at most 16 MiB at a time.

    Python's ``bz2.open`` and ``lzma.open`` are not used, because they would pass over a damaged
    stream that follows a whole one.
    """
    if suffix != ".xz":
        with CompressedInputStream(str(path), "gzip" if suffix == ".gz" else "bz2") as file:
            yield from iter(lambda: file.read(2**24), b"")
        return
    packed = path.read_bytes()
    while packed := packed.lstrip(b"\0"):
        stream = lzma.LZMADecompressor()
        while not stream.eof:
            if stream.needs_input and not packed:
                raise EOFError("it ends too soon")
            yield stream.decompress(packed, 2**24)
            packed = stream.unused_data


def _content(path: Path) -> tuple[bytes, Path]:
    """Return a file's bytes and name, once any compression is undone."""
    check_bytes(path.stat().st_size)
    if (suffix := path.suffix.lower()) in (".gz", ".bz2", ".xz"):
        content = bytearray()
        for part in _unpacked(path, suffix):
            content += part
            check_bytes(len(content))
        return bytes(content), Path(path.stem)
    if suffix != ".zip":
        return path.read_bytes(), path
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if n[-1] != "/" and Path(n).name[0] != "."]
        if len(names) != 1:
            raise InputError(f"{path.name} holds {listing(names)}. Unpack it, and name one file.")
        check_bytes(archive.getinfo(names[0]).file_size)
        return archive.read(names[0]), Path(names[0])


def read_sheet(
    path: Path,
    required: Sequence[Any],
    unused: Any,
    *,
    encoding: str | None,
    delimiter: str | None,
    sheet: str | None,
) -> Sheet:
    """Return a file's cells, below the header that names the required columns.

    ``unused`` is ``read_cohort``'s ``drop``, and the last three are its arguments by those names.
    """
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    try:
        content, name = _content(path)
        if (suffix := name.suffix.lower()) in _NOT_READ:
            raise InputError(f"{suffix} files are not read. Save it as CSV, xlsx or Parquet.")
        if not content:
            raise InputError("The file is empty.")
        if suffix in _WORKBOOKS:
            return read_workbook(content, required, sheet, unused)
        if suffix in (".parquet", ".pq"):
            return read_parquet(content, required)
        if suffix in PACKAGES:
            return read_package(content, name, path.parent, required, encoding)
        return read_delimited(content, required, encoding, delimiter)
    except (InputError, PermissionError):
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path.name} is damaged, or is not what its extension says: {error}"
        ) from error
