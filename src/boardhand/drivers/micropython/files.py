"""A board's files, moved by small programs on its REPL.

The programs fit a micro:bit, which has no binascii, os.stat or os.rename. Their names start with
`_bh`, and paths and data reach them only as literals made by `repr`.
"""

import ast
import base64
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from boardhand import cancel
from boardhand.drivers.micropython.repl import MAX_OUTPUT_BYTES, PythonError, Repl
from boardhand.errors import BoardhandError, InvalidArguments, VerifyFailed

MAX_FILE_BYTES = 16 << 20
MAX_PATH_CHARS = 255
STEP_S = 10.0
SLOWEST_BYTES_PER_S = 200

_SUMMARY = (int, int, int)
_HINTS = {
    ("ENOENT", "Errno 2]", "not found"): "List the folder to see what is there.",
    ("ENOSPC", "OSError: 28", "no space", "No space"): "Make room: the new file must fit beside the old one.",
    ("EROFS", "Errno 30]"): "CircuitPython leaves its files to the CIRCUITPY drive: copy the file there.",
}

_SET_UP = """\
import os as _bho,gc as _bhg
try:import binascii as _bhb
except ImportError:_bhb=None
_bhf=_bhs=_bhw=None
_bhg.collect()
print('_bh',(_bhg.mem_free(),hasattr(_bhb,'a2b_base64'),hasattr(_bhb,'crc32'),hasattr(_bho,'rename')))"""

_CRC32 = """\
def _bhs(p):
 n=c=0
 with open(p,'rb') as f:
  while 1:
   d=f.read(512)
   if not d:break
   n+=len(d);c=_bhb.crc32(d,c)
 print('_bh',(n,c>>16,c&65535))"""

_ADLER32 = """\
def _bhs(p):
 n=b=0;a=1
 with open(p,'rb') as f:
  while 1:
   d=f.read(64)
   if not d:break
   n+=len(d)
   for x in d:a=(a+x)%65521;b=(b+a)%65521
 print('_bh',(n,b,a))"""

_MAKE_FOLDER = "try:_bho.mkdir({!r})\nexcept OSError:pass\n"

_RENAME = """\
_bho.rename({staged!r},{path!r})
if hasattr(_bho,'sync'):_bho.sync()
_bhs({path!r})"""

# With no rename, a trial copy shows that there is room before the old file is given up.
_COPY_OVER = """\
def _bhw(p):
 with open({staged!r},'rb') as f,open(p,'wb') as g:
  while 1:
   d=f.read(64)
   if not d:break
   g.write(d)
try:_bhw({trial!r})
finally:_bho.remove({trial!r})
_bhw({path!r});_bho.remove({staged!r});_bhs({path!r})"""

_READ = """\
with open({path!r},'rb') as _bhf:
 while 1:
  _bhw=_bhf.read({chunk_bytes})
  if not _bhw:break
  print('_bh',{answer})"""

_SHORTER_FORM = "(1,_bhb.b2a_base64(_bhw))if len(repr(_bhw))>len(_bhw)*4//3 else(0,_bhw)"

_LIST = """\
for _bhw in _bho.listdir({folder}):
 try:_bhs=_bho.stat({prefix!r}+_bhw)
 except AttributeError:_bhs=[0]*6+[_bho.size(_bhw)]
 except OSError:_bhs=[0]*7
 print('_bh',(_bhw,_bhs[0],_bhs[6]))"""

_FORGET = "del _bho,_bhg,_bhb,_bhf,_bhs,_bhw"


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    is_folder: bool


@dataclass(frozen=True)
class _Abilities:
    free_bytes: int
    base64: bool
    crc32: bool
    rename: bool

    @property
    def chunk_bytes(self) -> int:
        """A chunk is in memory several times over: as source text, as a constant, and decoded."""
        return max(64, min(self.free_bytes // 48, 6144))

    @property
    def checksum_program(self) -> str:
        return _CRC32 if self.crc32 else _ADLER32

    def summary(self, data: bytes) -> tuple[int, int, int]:
        """What the checksum program prints for a file that holds `data`."""
        return len(data), *divmod(zlib.crc32(data) if self.crc32 else zlib.adler32(data), 1 << 16)

    def expression(self, data: bytes) -> str:
        decoded = f"_bhb.a2b_base64({base64.b64encode(data)!r})"
        return min(repr(data), decoded, key=len) if self.base64 else repr(data)


class Files:
    def __init__(self, repl: Repl) -> None:
        self._repl = repl

    def put(self, path: str, data: bytes, progress: Callable[[int], None] = lambda _: None) -> None:
        """Write under another name, check that, and only then replace `path`. Makes missing folders."""
        check_file(path, len(data))
        staged = f"{path}.part~"
        with self._working(f"write {path}") as board:
            try:
                self._stage(board, staged, data, progress)
            except BaseException:
                self._tidy(f"try:_bhf.close()\nexcept Exception:pass\n_bho.remove({staged!r})")
                raise
            with cancel.cancel_scope(None):
                self._replace(board, staged, path, data)

    def get(self, path: str) -> bytes:
        check_file(path)
        with self._working(f"read {path}") as board:
            summary = self._ask_one(f"{board.checksum_program}\n_bhs({path!r})", _SUMMARY, timeout_s=120)
            size = summary[0]
            check_file(path, size)
            answer = _SHORTER_FORM if board.base64 else "(0,_bhw)"
            program = _READ.format(path=path, chunk_bytes=board.chunk_bytes, answer=answer)
            answers = self._ask(program, (int, bytes), _time_for(size), max_bytes=5 * size + (1 << 16))
            try:
                data = b"".join(base64.b64decode(each) if coded else each for coded, each in answers)
            except ValueError:
                raise _garbled() from None
            if board.summary(data) != summary:
                raise _garbled()
            return data

    def list(self, folder: str = "") -> list[Entry]:
        """With no folder, the board's current one."""
        _check_path(folder)
        folder = "" if folder == "." else folder
        prefix = folder and folder.rstrip("/") + "/"
        with self._working(f"list {folder or 'its files'}"):
            rows = self._ask(
                _LIST.format(folder=folder and repr(folder), prefix=prefix), (str, int, int), timeout_s=60
            )
        entries = [
            Entry(name, 0 if mode & 0x4000 else size, bool(mode & 0x4000)) for name, mode, size in rows
        ]
        return sorted(entries, key=lambda entry: entry.name)

    def _stage(self, board: _Abilities, staged: str, data: bytes, progress: Callable[[int], None]) -> None:
        folders = [staged[:end] for end, char in enumerate(staged) if char == "/" and end and board.rename]
        self._repl.run("".join(map(_MAKE_FOLDER.format, folders)) + f"_bhf=open({staged!r},'wb')", STEP_S)
        for start in range(0, len(data), board.chunk_bytes):
            chunk = data[start : start + board.chunk_bytes]
            self._repl.run(f"_bhf.write({board.expression(chunk)})", STEP_S)
            progress(len(chunk))
        check = f"_bhf.close()\n{board.checksum_program}\n_bhs({staged!r})"
        if self._ask_one(check, _SUMMARY, _time_for(len(data))) != board.summary(data):
            raise VerifyFailed(
                "The board did not store what was sent. Its old file is unchanged.",
                "Check that it has room, and try again.",
            )

    def _replace(self, board: _Abilities, staged: str, path: str, data: bytes) -> None:
        program = (_RENAME if board.rename else _COPY_OVER).format(
            staged=staged, trial=f"{path}.room~", path=path
        )
        try:
            stored = self._ask_one(program, _SUMMARY, _time_for(len(data)))
        except PythonError:
            self._tidy(f"_bho.remove({staged!r})")
            raise
        if stored != board.summary(data):
            raise VerifyFailed(f"The checked file did not arrive as {path}.", "Put the file again.")

    @contextmanager
    def _working(self, job: str) -> Iterator[_Abilities]:
        try:
            yield _Abilities(*self._ask_one(_SET_UP, (int, bool, bool, bool), STEP_S))
        except PythonError as error:
            cause = error.data["traceback"].strip().rpartition("\n")[2]
            hints = (hint for words, hint in _HINTS.items() if any(word in cause for word in words))
            raise PythonError(
                f"The board could not {job}:\n{error.data['traceback'].rstrip()}",
                next(hints, "Check the path."),
                {"traceback": error.data["traceback"]},
            ) from None
        finally:
            self._tidy(_FORGET)

    def _tidy(self, code: str) -> None:
        with cancel.cancel_scope(None), suppress(BoardhandError):
            self._repl.run(code, STEP_S)

    def _ask_one(self, code: str, shape: tuple[type, ...], timeout_s: float) -> Any:
        for answer in self._ask(code, shape, timeout_s):
            return answer
        raise _garbled()

    def _ask(
        self, code: str, shape: tuple[type, ...], timeout_s: float, max_bytes: int = MAX_OUTPUT_BYTES
    ) -> Sequence[Any]:
        """The tuples that the code printed. Lines from the board's timers and threads are passed over."""
        lines = self._repl.run(code, timeout_s, max_bytes).split("\n")
        with suppress(ValueError, SyntaxError, TypeError):
            answers = [ast.literal_eval(line.partition("_bh ")[2]) for line in lines if "_bh " in line]
            if all(tuple(map(type, answer)) == shape for answer in answers):
                return answers
        raise _garbled()


def check_file(path: str, size: int = 0) -> None:
    _check_path(path)
    if path.rpartition("/")[2] in ("", ".", ".."):
        raise InvalidArguments(f"{path!r} does not name a file.", "Give a path such as lib/sensor.py.")
    if size > MAX_FILE_BYTES:
        raise InvalidArguments(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB.", "Split the file.")


def _check_path(path: str) -> None:
    if len(path) > MAX_PATH_CHARS or "\0" in path:
        raise InvalidArguments(
            f"A path on the board has at most {MAX_PATH_CHARS} characters, and no NUL.", "Correct the path."
        )


def _time_for(size: int) -> float:
    return STEP_S + size / SLOWEST_BYTES_PER_S


def _garbled() -> VerifyFailed:
    return VerifyFailed("The board's answer was damaged on the way.", "Try again; check the cable.")
