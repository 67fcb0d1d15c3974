"""Has what all stored formats share: a versioned manifest, written last, that lists checksummed files beside it."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, StringConstraints, ValidationError

from dbert.errors import DamagedError, UserError, one_line
from dbert.storage import Location
from dbert.storage.migrations import MIGRATIONS
from dbert.versioning import current_version, migrate

MANIFEST = "manifest.json"

PlainName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class StoredFile(FrozenModel):
    name: PlainName
    size: int
    sha256: str

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        """Describes a file with this content. `{digest}` in the name is replaced by the start of its checksum."""
        sha256 = hashlib.sha256(content).hexdigest()
        return cls(name=name.format(digest=sha256[:16]), size=len(content), sha256=sha256)

    def read(self, folder: Location) -> bytes:
        file = folder / self.name
        with _missing_is_damage(file):
            content = file.read()
        if len(content) != self.size:
            raise DamagedError(f"{file} is damaged: it has {len(content):,} bytes, and should have {self.size:,}")
        self._check_digest(file, hashlib.sha256(content).hexdigest())
        return content

    def verify(self, folder: Location) -> None:
        """Checks the file's size and checksum without holding it in memory. Raises `DamagedError` if either is off."""
        file = folder / self.name
        check_size(file, self.size)
        with _missing_is_damage(file), file.stream() as stream:
            self._check_digest(file, sha256_of(stream))

    def _check_digest(self, file: Location, sha256: str) -> None:
        if sha256 != self.sha256:
            raise DamagedError(f"{file} is damaged: its checksum is not the one in the manifest beside it")


def sha256_of(stream: io.BufferedReader) -> str:
    return hashlib.file_digest(stream, "sha256").hexdigest()


def check_size(file: Location, listed: int) -> None:
    """Raises `DamagedError` if the file is missing or does not have the listed size. It does not read the file."""
    with _missing_is_damage(file):
        size = file.size()
    if size != listed:
        change = "cut short" if size < listed else "too long"
        raise DamagedError(f"{file} is {change}: it has {size:,} bytes, and should have {listed:,}")


@contextmanager
def _missing_is_damage(file: Location) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DamagedError(f"{file} is missing, though the manifest beside it lists it") from None


class _Header(BaseModel):
    format: str
    version: PositiveInt


class Versioned(FrozenModel):
    """Stores a subclass as a JSON file that names its format and version."""

    FORMAT: ClassVar[str]

    @classmethod
    def read(cls, file: Location) -> Self | None:
        """Returns the file's content, migrated to the current version, or None if the file is absent."""
        if (content := file.read_if_present()) is None:
            return None
        try:
            header = _Header.model_validate_json(content)
            if header.format != cls.FORMAT:
                raise UserError(f"{file} describes a {header.format!r}, not a {cls.FORMAT!r}")
            fields = {key: value for key, value in json.loads(content).items() if key not in _Header.model_fields}
            return cls.model_validate(migrate(MIGRATIONS.get(cls.FORMAT, []), header.version, fields, file))
        except ValidationError as error:
            raise DamagedError(f"{file} is damaged: {one_line(error)}") from error
        except (KeyError, TypeError) as error:  # from a migration
            raise DamagedError(f"{file} is damaged: a field is missing or wrong ({one_line(error)})") from error

    def encode(self) -> bytes:
        header = _Header(format=self.FORMAT, version=current_version(MIGRATIONS.get(self.FORMAT, [])))
        return json.dumps(header.model_dump() | self.model_dump(), indent=1).encode()


class Manifest(Versioned):
    """Lists a folder's files. Readers ignore any file that the manifest does not list."""

    @classmethod
    def find(cls, folder: Location) -> Self | None:
        return cls.read(folder / MANIFEST)

    def publish(self, folder: Location) -> None:
        (folder / MANIFEST).publish(self.encode())
